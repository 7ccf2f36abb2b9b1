"""The stock equivalent of bundles/context.py."""

import json
import logging

from airflow.sdk import DAG, Asset, task, task_group

ASSET = Asset("seen_by_stock")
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


def log_instance(n=None, ti=None, outlet_events=None):
    if n is not None:
        outlet_events[ASSET].extra = {"n": str(n)}
    instance_fields = [ti.log_url, ti.start_date.isoformat(), ti.expanded_ti_count]
    logging.getLogger("shop").warning("Here: %s", json.dumps(instance_fields))
    return "pass" if n is None else n


with DAG("stock_context") as dag:
    task_group(group_id="once")(lambda: task(task_id="inside")(log_instance)()).loop(max_iterations=1)
    [
        task(task_id="one")(lambda: [7])(),
        task(task_id="many", outlets=[ASSET], max_active_tis_per_dag=1)(log_instance).expand(n=[0, 1]),
        task(task_id="lone")(lambda n: n).expand(n=[3]),
        dag.task_group_dict["once"],
    ] >> task(task_id="rendered", inlets=[ASSET])(lambda texts: texts)(TEMPLATES)
