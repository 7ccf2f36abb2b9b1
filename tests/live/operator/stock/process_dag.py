"""Background work, orphans, exceptions, a blocked backend and a deferral, with stock operators and with dagwire's."""

import os
from datetime import timedelta

import airflow.sdk
import bodies
from airflow.sdk import DAG, Variable, task
from journal import append_entry
from task_decorators import StockDecorators, declare_handler

HOME = os.environ["AIRFLOW_HOME"]
# Airflow 3.1 has no retry policies.
POLICY = {}
if hasattr(airflow.sdk, "ExceptionRetryPolicy"):
    rule = airflow.sdk.RetryRule(exception=ValueError, action=airflow.sdk.RetryAction.FAIL)
    POLICY = {"retry_policy": airflow.sdk.ExceptionRetryPolicy([rule]), "retries": 1}


def record_failure(context):
    error, ti = context["exception"], context["ti"]
    append_entry("failure", ti, type(error).__name__, isinstance(error, ValueError), str(error).partition(",")[0])


def record_file_exists(context):
    append_entry("file", context["ti"], os.path.exists(context["task"].op_args[0]))


def read_blocking_variable():
    return Variable.get("blocking")


for implementation in ("stock", "ours"):
    in_process_decorator = task if implementation == "stock" else declare_handler(bundle="parity")
    with DAG(
        f"process_{implementation}", default_args={"on_failure_callback": record_failure, "retry_delay": timedelta(0)}
    ):
        subprocess_decorator = StockDecorators.default() if implementation == "stock" else in_process_decorator
        write_task = subprocess_decorator(bodies.write_in_background)
        write_task.override(on_success_callback=record_file_exists)(f"{HOME}/written-{implementation}")
        for kind in ("builtin", "subclass"):
            in_process_decorator(bodies.raise_error).override(task_id=kind, **POLICY)(kind)
        in_process_decorator(bodies.inspect_process)()
        decorator = task if implementation == "stock" else declare_handler(bundle="extras")
        decorator(read_blocking_variable).override(execution_timeout=timedelta(seconds=10))()
        if implementation == "ours":  # a stock task does not terminate this child
            in_process_decorator(bodies.orphan_child)(f"{HOME}/orphan")

with DAG("traced"):

    @task.dagwire(task_id="environment", bundle="parity")
    def read_environment(names: list[str]) -> list: ...

    read_environment(["TRACEPARENT"])
    task(task_id="stock")(lambda ti: ti.context_carrier["traceparent"] if ti.context_carrier else None)()
