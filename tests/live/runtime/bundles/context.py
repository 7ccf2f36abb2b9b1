# /// script
# dependencies = ["babel", "pyyaml"]
# ///
"""The task instance data that alerts and templates can read. stock/context.py is the stock equivalent."""

import json
import logging

from dagwire import Asset, Bundle, Context, Dag

ASSET = Asset("seen_by_ours")
TEMPLATES = [
    "{{ ti.xcom_pull('one') }} {{ ti.xcom_pull('one', None, 'return_value') }} {{ ti.xcom_pull() }}",
    "{{ ti.xcom_pull('many') }} {{ ti.xcom_pull('lone') }} {{ ti.xcom_pull(['one', 'many', 'absent']) }}",
    "{{ ti.xcom_pull('many', map_indexes=1) }} {{ ti.xcom_pull('many', map_indexes=[1, 5], default='no') }}",
    "{{ ti.xcom_pull(['one', 'many'], map_indexes=None) }} {{ ti.xcom_pull('absent', default='no') }}",
    "{{ ti.xcom_pull('once.inside') | list }} {{ ti.xcom_pull('one', include_prior_dates=True) }}",
    "{{ macros.yaml.dump({'b': (1, 'é'), 'a': None}) }} {{ macros.yaml.dump('a') }} {{ macros.yaml.safe_load('[no]') }}",
    "{{ macros.ds_format_locale(ds, '%Y-%m-%d', 'EEEE d MMMM', 'fr_FR') }} {{ macros.ds_format_locale(ds, '%Y-%m-%d', 'MMM') }}",
    "{{ inlet_events[inlets[0]][-1].extra }} {{ inlet_events[0].ascending(False).limit(1)[0].source_map_index }}",
    "{{ inlet_events[0].extra('n', '0') | length }} {{ inlet_events[0].before('2020-01-01T00:00:00Z') | length }}",
    "{{ ti.expanded_ti_count }} {{ ti.start_date >= dag_run.start_date }} {{ ti.log_url.split('/')[-1] }}",
]
dag = Dag("ours_context")


def log_instance(ctx: Context, n=None):
    if n is not None:
        ctx.outlet_events[ASSET].extra = {"n": str(n)}
    ti = ctx.ti
    instance_fields = [ti.log_url, ti.start_date.isoformat(), ti.expanded_ti_count]
    logging.getLogger("shop").warning("Here: %s", json.dumps(instance_fields))
    return "pass" if n is None else n


[
    dag.task(lambda: [7], task_id="one")(),
    dag.task(log_instance, task_id="many", outlets=[ASSET], max_active_tis_per_dag=1).expand(n=[0, 1]),
    dag.task(lambda n: n, task_id="lone").expand(n=[3]),
    (once := dag.task_group("once").loop(max_iterations=1)),
] >> dag.task(lambda texts: texts, task_id="rendered", inlets=[ASSET])(TEMPLATES)
once.task(log_instance, task_id="inside")()

bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
