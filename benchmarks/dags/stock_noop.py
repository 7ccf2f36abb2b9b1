import os

from airflow.sdk import DAG, task


def return_none():
    pass


for dag_id in ("stub", "floor", "typescript"):
    with DAG(dag_id):
        task.stub(queue="dagwire")(return_none).override(task_id="noop")()


def ignore_number(number):
    pass


with DAG("external_100"):
    python = f"{os.environ['AIRFLOW_HOME']}/noop/bin/python"
    task.external_python(python=python, expect_airflow=False)(ignore_number).expand(number=list(range(100)))

with DAG("stock_values"):
    task(task_id="noop")(lambda number: [number])(1)

with DAG("stock_memory"):

    @task(task_id="measure")
    def measure_memory():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) * 1024 / 1e6

    measure_memory()
