import logging
import sys

from dagwire import Asset, Context, Dag


def log_with_run_id_override():
    def run_task(ctx: Context):
        logging.warning("plain")
        ctx.log.info("overridden", run_id="other")


def query_inlet_events():
    dag, rows = Dag("d"), Asset("rows", "s3://lake/rows")

    @dag.task(outlets=[rows], max_active_tis_per_dag=1)
    def write_rows(ctx: Context, n):
        ctx.outlet_events[rows].extra = {"odd": str(n % 2), "of": ctx.expanded_ti_count}

    @dag.task(inlets=[rows])
    def read_rows(ctx: Context):
        events = ctx.inlet_events
        queries = [
            events[rows],
            events[0].ascending(False).limit(2),
            events.for_asset(name="rows").extra("odd", "1").limit(1),
        ]
        return [events[rows][-1].extra, *([event.source_map_index for event in query] for query in queries)]

    write_rows.expand(n=[0, 1, 2]) >> read_rows()


def block_import(missing_name):
    class BlockingFinder:
        def find_spec(name, *_):
            if name == missing_name:
                raise ModuleNotFoundError(name=name)

    sys.meta_path.insert(0, BlockingFinder)

    def run_task(text):
        return text


def pull_xcom_in_template(value, template):
    dag = Dag("d")
    dag.task(lambda: value, task_id="a")() >> dag.task(lambda text: text, task_id="t")(template)
