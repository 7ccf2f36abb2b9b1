"""The stock equivalents of safeguards.py."""

import ctypes
import os
from importlib.util import find_spec
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Variable, task, task_group


def write_state(context):
    context["task_state_store"].set("from_callback", 1)
    Path(os.environ["AIRFLOW_HOME"], "callback-stock_safeguards").touch()


with DAG("stock_safeguards", default_args={"retries": 0, "execution_timeout": None}):

    @task(task_id="isolation")
    def report_isolation():
        return [os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], ctypes.CDLL(None).prctl(3, 0, 0, 0, 0)]

    @task(task_id="stateful", on_success_callback=write_state)
    def write_body_state(task_state_store):
        task_state_store.set("from_body", 1)

    report_isolation(), write_body_state()
    task(task_id="unavailable")(lambda: Variable.get("unavailable", default="default"))()
    task(task_id="large")(lambda: "x" * 500)()
    children = [EmptyOperator(task_id="chosen"), EmptyOperator(task_id="rejected")]
    task.branch(task_id="branch")(lambda: "chosen")() >> children
    TriggerDagRunOperator(
        task_id="trigger", trigger_dag_id="triggered", trigger_run_id="stock_safeguards" + "x" * 60, logical_date=None
    )
    if find_spec("dagwire"):

        @task.dagwire(bundle="safeguards")
        def operator_unavailable(): ...

        operator_unavailable()

with DAG("triggered"):
    EmptyOperator(task_id="empty")

with DAG("stock_looping", default_args={"retries": 0}):
    loop = task_group(group_id="loop")(lambda: task(task_id="step")(lambda: 1)()).loop(max_iterations=2)
    task(task_id="before")(lambda: 1)() >> loop
