from airflow.sdk import DAG, task

decorator = task.dagwire(bundle="bodies")

with DAG("operator_rows"):

    @task(show_return_value_in_logs=False)
    def generate_rows():
        return [{"id": n, "name": f"name {n}", "price": n / 4, "is_new": n % 2 == 0} for n in range(100_000)]

    def echo_rows(rows): ...

    decorator(echo_rows).override(task_id="echo_rows")(generate_rows())
