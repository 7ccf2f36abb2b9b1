"""Inline tasks that use what the stock operators lack."""

import math
import os
import sys
from datetime import timedelta

from airflow.sdk import DAG, task

from dagwire import Context

PYTHON = os.environ["EXTERNAL_PYTHON"]
TAX_RATES = {"eu": 0.25}


def compute_tax(amount, region):
    return math.ceil(amount * TAX_RATES[region])


def divide_by_zero(amount):
    return amount / 0


with DAG("features"):

    @task.dagwire(python=PYTHON, multiple_outputs=True)
    def use_services(ctx: Context, ti, dag_run):
        import logging

        from dagwire import get_client

        connection = get_client().get_connection("warehouse")
        logging.getLogger("orders").warning("a warning record")
        logging.getLogger("orders").error("an error record")
        print("the password is", connection.password)
        ti.xcom_push(key="pushed", value={"row_count": 7})
        return {
            "ctx": [ctx.ti.task_id, ctx.ti.try_number],
            "variable": get_client().get_variable("colour"),
            "connection": [connection.host, connection.port, len(connection.password)],
            "dag_run": [dag_run.run_id, dag_run.conf],
            "tax": compute_tax(10, "eu"),
        }

    @task.dagwire(python=PYTHON)
    async def pull_in_coroutine(**context):
        import asyncio

        await asyncio.sleep(0)
        return context["ti"].xcom_pull(task_ids="use_services", key="pushed")

    @task.dagwire(python=sys.executable)
    def use_hook():
        from airflow.providers.standard.hooks.package_index import PackageIndexHook

        return PackageIndexHook("wrong_password").get_connection_url().partition("@")[0]

    @task.dagwire(python=PYTHON, execution_timeout=timedelta(seconds=8))
    def exceed_timeout():
        import time

        with open(f"{os.environ['AIRFLOW_HOME']}/timeout.pid", "w") as file:
            file.write(str(os.getpid()))
        time.sleep(600)

    @task.dagwire(python=PYTHON)
    def raise_in_helper():
        return divide_by_zero(1)

    @task.dagwire(python=os.environ["PANDAS_PYTHON"])
    def create_frame():
        import pandas

        return pandas.DataFrame({"amount": pandas.array([1, None], dtype="Int32"), "region": ["eu", "us"]})

    @task.dagwire(python=os.environ["PANDAS_PYTHON"])
    def describe_frame(frame):
        return [type(frame).__name__, str(frame["amount"].dtype), list(frame["region"])]

    @task.dagwire(python=PYTHON)
    def use_context_objects(ti, macros):
        ti.xcom_push("pair", (1, 2))
        return [repr(ti.xcom_pull(key="pair")), macros.ds_add("2024-01-02", 1)]

    use_context_objects()
    use_services() >> [pull_in_coroutine(), exceed_timeout(), raise_in_helper()]
    use_hook()
    describe_frame(create_frame())
