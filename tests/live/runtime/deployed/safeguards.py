# /// script
# ///
"""Native tasks that depend on a safeguard of Airflow's task runner. stock_safeguards.py has their stock equivalents."""

import ctypes
import os
from pathlib import Path

from dagwire import AirflowError, Bundle, Dag, TaskHandler, get_client

dag = Dag("safeguards", default_args={"retries": 0, "execution_timeout": None})


@dag.task(task_id="isolation")
def report_isolation():
    return [os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"], ctypes.CDLL(None).prctl(3, 0, 0, 0, 0)]


def get_error_status(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except AirflowError as error:
        return error.status_code


def read_unavailable():
    client = get_client()
    return [
        get_error_status(client.get_variable, "unavailable", default="default"),
        get_error_status(client.get_connection, "unavailable"),
        client.get_variable("missing", default="default"),
    ]


def write_state(ctx):
    ctx.client.set_state("from_callback", 1)
    Path(os.environ["AIRFLOW_HOME"], "callback-safeguards").touch()


report_isolation()
dag.task(read_unavailable, task_id="unavailable")()
dag.task(lambda: get_client().get_variable("surrogate"), task_id="surrogate")()
dag.task(lambda: get_client().set_state("from_body", 1), task_id="stateful", on_success_callback=write_state)()
dag.task(lambda text: len(text), task_id="length")(dag.task(lambda: "x" * 500, task_id="large")())
dag.branch(lambda: "chosen", task_id="branch")() >> [dag.empty("chosen"), dag.empty("rejected")]
dag.trigger_dag_run("trigger", trigger_dag_id="triggered", trigger_run_id="safeguards" + "x" * 60, logical_date=None)

looping = Dag("looping", default_args={"retries": 0})
loop = looping.task_group("loop").loop(max_iterations=2)
loop.task(lambda: 1, task_id="step")()
looping.task(lambda: 1, task_id="before")() >> loop

bundle = Bundle()
bundle.register(dag, looping, TaskHandler("*", "operator_unavailable", read_unavailable))
if __name__ == "__main__":
    bundle.serve()
