"""The stock equivalent of native.py, and the stubs of its handlers beside stock tasks."""

import getpass
import time
from datetime import timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, Variable, task, task_group

ASSET = Asset("deployed")

with DAG("stock", schedule="0 6 1 1 *", params={"n": 1}):
    task(task_id="too_slow", retries=0)(lambda: time.sleep(60))()
    task.sensor(task_id="never", poke_interval=0.5)(lambda: False)()
    task.sensor(task_id="never_fail", poke_interval=0.5, never_fail=True)(lambda: False)()
    ApprovalOperator(
        task_id="approval",
        subject="Well?",
        defaults="Approve",
        execution_timeout=timedelta(seconds=2),
        do_xcom_push=False,
    )
    task(task_id="mapped", retries=0)(lambda n: n).expand(n=[1])
    task(task_id="param")(lambda params: params["n"])()
    task(task_id="retried")(lambda ti: 1 / (ti.try_number - 1))()

    @task_group(group_id="g")
    def process_item(n):
        task(task_id="work")(lambda n: n)(n) >> EmptyOperator(task_id="one_failed", trigger_rule="one_failed")

    process_item.expand(n=task(task_id="items")(lambda: [1, 2])())

with DAG("stock_on_asset", schedule=[ASSET]):
    EmptyOperator(task_id="t")


def make_stub(name):
    return task.stub(queue="dagwire", task_id=f"handler_{name}")


def declare_no_parameters(): ...
def declare_one_parameter(value): ...
def declare_two_parameters(source, target): ...


with DAG("stubs", default_args={"retries": 0, "execution_timeout": None}):
    for name, size in {"small": 1, "large": 500}.items():
        text = task(task_id=f"make_{name}")(lambda size: "x" * size)(size)
        make_stub(name)(declare_one_parameter)(text)
        task(task_id=f"stock_{name}")(lambda value: len(value))(text)

    task(task_id="stock_variable")(lambda: Variable.get("colour"))()
    make_stub("variable")(declare_no_parameters)()

    @task(task_id="stock_state", inlets=[ASSET])
    def write_and_read_state(asset_state_store):
        asset_state_store[ASSET].set("cursor", 7)
        return asset_state_store[ASSET].get("cursor")

    write_and_read_state() >> make_stub("state")(declare_no_parameters)()
    make_stub("swapped")(declare_two_parameters)("from", "to")
    make_stub("mapped")(declare_one_parameter).expand(value=["us"])
    task(task_id="over_long_list")(lambda n: n).expand(n=make_stub("long_list")(declare_no_parameters)())
    make_stub("param")(declare_one_parameter)("{{ params.x }}")

    group_tasks = []
    task_group(group_id="each")(lambda n: group_tasks.append(task(task_id="up")(lambda n: n)(n))).expand(n=[1, 2])
    make_stub("grouped")(declare_one_parameter)(group_tasks[0])

with DAG("user", default_args={"retries": 0}):
    task(task_id="stock")(lambda: getpass.getuser())()
    task.stub(queue="dagwire", task_id="native")(declare_no_parameters)()
