from airflow.sdk import DAG, task

from dagwire import Bundle, Dag, TaskHandler


def serve_old_bundle():
    dag = Dag("old")
    dag.task(lambda: 1, task_id="one")()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def serve_dataframe_bundle(build_sales_frame, is_sales_frame, inspect_polars_frame, build_payload, inspect_payload):
    def swap_frame(frame):
        return is_sales_frame(frame) and build_sales_frame()

    bundle = Bundle()
    bundle.register(TaskHandler("frames", "swap_frame", swap_frame))
    bundle.register(
        *(
            TaskHandler("frames", handler.__name__, handler)
            for handler in (inspect_polars_frame, build_payload, inspect_payload)
        )
    )
    bundle.serve()


def define_dataframe_dag(
    swap_frame, build_sales_frame, is_sales_frame, inspect_polars_frame, build_payload, inspect_payload
):
    with DAG("frames"):
        handler_frame = swap_frame(task(build_sales_frame)())
        task(is_sales_frame)(handler_frame)
        inspect_polars_frame(handler_frame)
        inspect_payload(build_payload())
