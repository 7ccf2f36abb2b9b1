import os

from airflow.sdk import DAG, task

elsewhere = task.external_python(
    python=f"{os.environ['AIRFLOW_HOME']}/bare/bin/python", expect_airflow=False, show_return_value_in_logs=False
)

with DAG("external_noop"):

    def noop():
        pass

    elsewhere(noop)()

with DAG("external_rows"):

    @task(show_return_value_in_logs=False)
    def rows():
        return [{"id": n, "name": f"name {n}", "price": n / 4, "is_new": n % 2 == 0} for n in range(100_000)]

    def echo(rows):
        return rows

    elsewhere(echo).override(task_id="echo")(rows())
