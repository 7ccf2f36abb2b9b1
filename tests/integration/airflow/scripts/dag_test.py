import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from airflow.sdk import DAG, task

from dagwire import Bundle, Context, TaskHandler, get_client
from dagwire.airflow import DagwireOperator


def serve_plain_bundle():
    REGION = os.environ.get("REGION")

    @dataclass
    class Pay:
        amount: int

    class Refund(Pay):
        pass

    def double_number(n: int):
        return 2 * n

    def count_rows(rows):
        return len(rows)

    def create_refund():
        return Refund(3)

    def read_params(ctx: Context):
        return dict(ctx.params)

    handlers = {"double": double_number, "refund": create_refund, "reads": read_params, "count": count_rows}
    bundle = Bundle()
    bundle.register(*(TaskHandler("*", name, handler) for name, handler in handlers.items()))
    if REGION:
        bundle.register(TaskHandler("*", "region", lambda: REGION))
    bundle.serve()


def serve_dataframe_bundle(
    pl,
    build_sales_frame,
    is_sales_frame,
    inspect_polars_frame,
    build_id_frame,
    build_payload,
    inspect_payload,
    list_months,
    list_contacts,
    dump_contact,
    get_dtype,
):
    def create_oversized_value():
        return bytes(51_000_000)

    def push_oversized_value():
        get_client().xcom_push("oversized", create_oversized_value())

    def push_ids():
        get_client().xcom_push("ids", build_id_frame())

    def list_ids(frame: pl.DataFrame):
        return frame["id"].to_list()

    handlers = {
        "oversized": create_oversized_value,
        "pushes": push_oversized_value,
        "pushes_ids": push_ids,
        "listed": list_ids,
    }
    for handler in (
        build_sales_frame,
        is_sales_frame,
        inspect_polars_frame,
        build_id_frame,
        build_payload,
        inspect_payload,
        list_months,
        list_contacts,
        dump_contact,
        get_dtype,
    ):
        handlers[handler.__name__] = handler
    bundle = Bundle()
    bundle.register(*(TaskHandler("*", name, handler) for name, handler in handlers.items()))
    bundle.serve()


def define_and_run_dags(build_sales_frame, is_sales_frame):
    results = {}

    def record_result(context):
        ti = context["ti"]
        results[ti.task_id] = str(context.get("exception") or ti.xcom_pull(ti.task_id, map_indexes=ti.map_index))

    def double_number(n: int): ...

    callbacks = {"on_success_callback": record_result, "on_failure_callback": record_result}
    with DAG("rare", default_args=callbacks, params={"odd": float("inf")}) as dag:
        DagwireOperator(
            task_id="xcom_kwargs", bundle="app", handler="double", op_kwargs=task(task_id="up")(lambda: {"n": 1})()
        )
        DagwireOperator.partial(task_id="handlers", bundle="app", op_args=[2]).expand(handler=["double"])
        task.dagwire(double_number, task_id="double", handler="double", default_args={"bundle": "app"}).expand(n=[3])
        DagwireOperator(task_id="count", bundle="app", op_kwargs={"rows": list(range(10_000))})
        DagwireOperator(task_id="region", bundle="app", env_vars={"REGION": "eu"})
        DagwireOperator(task_id="refund", bundle="app")
        DagwireOperator(task_id="reads", bundle="app")

    def add_task(handler, *args, name=None):
        return DagwireOperator(task_id=name or handler, bundle="frames", handler=handler, op_args=args).output

    with DAG("no_pandas", default_args=callbacks) as no_pandas:
        add_task("inspect_polars_frame", add_task("build_sales_frame"))
        add_task("inspect_payload", add_task("build_payload"))
        add_task("oversized")
        add_task("pushes")
        DagwireOperator.partial(task_id="mapped", bundle="frames", handler="is_sales_frame").expand(
            op_args=[[add_task("build_sales_frame", name="more")]]
        )
    with DAG("with_pandas", default_args=callbacks) as with_pandas:
        task(is_sales_frame, task_id="stock_reads")(add_task("build_sales_frame"))
        add_task("is_sales_frame", task(build_sales_frame, task_id="stock")())
        task(task_id="stock_counts")(lambda frame: len(frame.index))(add_task("build_id_frame", name="for_stock"))
        add_task("listed", add_task("pushes_ids")["ids"])
        months = add_task("list_months")
        task(task_id="show")(lambda *values: repr(values))(months, add_task("list_contacts"))
        add_task("get_dtype", months)

        def dump_contact(contact): ...

        task.dagwire(dump_contact, bundle="frames").expand(contact=add_task("list_contacts", name="for_mapping"))
        task(task_id="format_month")(lambda month: str(month)).expand(
            month=add_task("list_months", name="for_stock_mapping")
        )
        shared_frame = add_task("build_id_frame", name="for_both")
        add_task("inspect_polars_frame", shared_frame, name="one")
        task(task_id="other")(lambda frame: None)(shared_frame)

    if __name__ == "__main__":
        dag.test()
        sys.modules.update(pandas=None, pyarrow=None)  # as if they were not installed
        no_pandas.test()
        del sys.modules["pandas"], sys.modules["pyarrow"]
        with_pandas.test()
        Path("results.json").write_text(json.dumps(results))
