# /// script
# ///
"""Native Dags and handlers, equivalent to stock.py, for an Airflow whose settings are not the default ones."""

import getpass
import time

from dagwire import Asset, Bundle, Context, Dag, TaskHandler

dag = Dag("native", schedule="0 6 1 1 *", params={"n": 1})
dag.task(lambda: time.sleep(60), task_id="too_slow", retries=0)()
dag.sensor(lambda: False, task_id="never", poke_interval=0.5)()
dag.sensor(lambda: False, task_id="never_fail", poke_interval=0.5, never_fail=True)()
dag.approval("approval", subject="Well?", defaults="Approve", execution_timeout=2, do_xcom_push=False)
dag.task(lambda n: n, task_id="mapped", retries=0).expand(n=[1])
group = dag.task_group("g")
work = group.task(lambda n: n, task_id="work")(group.expand(n=dag.task(lambda: [1, 2], task_id="items")()))
work >> group.empty("one_failed", trigger_rule="one_failed")


@dag.task(task_id="param")
def read_param(ctx: Context):
    return ctx.params["n"]


@dag.task(task_id="retried")
def fail_first_try(ctx: Context):
    return 1 / (ctx.ti.try_number - 1)


read_param(), fail_first_try()
on_asset = Dag("native_on_asset", schedule=[Asset("deployed")])
on_asset.empty("t")


def read_variable(ctx: Context):
    return ctx.client.get_variable("colour", default="default")


def read_state(ctx: Context):
    return ctx.client.get_state("cursor", asset=Asset("deployed"))


bundle = Bundle()
bundle.register(dag, on_asset, TaskHandler("user", "native", lambda: getpass.getuser()))
handlers = {
    "small": lambda value: value,
    "large": lambda value: len(value),
    "variable": read_variable,
    "state": read_state,
    "swapped": lambda target, source: [source, target],
    "mapped": lambda region="eu": region,
    "long_list": lambda: list(range(6)),
    "param": lambda value: value,
    "grouped": lambda value: value,
}
bundle.register(*(TaskHandler("stubs", f"handler_{name}", function) for name, function in handlers.items()))
if __name__ == "__main__":
    bundle.serve()
