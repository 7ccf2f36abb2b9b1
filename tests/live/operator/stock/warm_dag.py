"""Inline tasks that report how their process started."""

import os

from airflow.sdk import DAG, chain, task
from journal import append_entry


def describe_process(params):
    import os
    import time

    import numpy

    if path := params.get("pid_path"):
        with open(f"{path}.new", "w") as file:
            file.write(f"{os.getpid()} {os.getppid()}")
        os.rename(f"{path}.new", path)
        time.sleep(600)
    values = {
        "sum": float(numpy.linspace(0, 1, 7).sum()),
        "user": os.environ.get("USER"),
        "variable": os.environ["ON_WORKER"],
        "directory": os.getcwd(),
    }
    return [{"parent": os.getppid(), "random": numpy.random.random()}, values]


def record_runner(context):
    append_entry("runner", context["ti"], os.getpid())


describe_task = task.dagwire(describe_process, task_id="describe", python=os.environ["NUMPY_PYTHON"])

with DAG("warm", params={"pid_path": ""}):
    describe_task.override(on_execute_callback=record_runner)()

with DAG("warm_other_user"):
    describe_task.override(run_as_user="nobody")()

with DAG("warm_manual", is_paused_upon_creation=True):
    chain(*(describe_task.override(task_id=f"describe_{index}")() for index in range(3)))
