from datetime import timedelta

from airflow.sdk import DAG, Variable, task

with DAG("stock"):

    @task(task_id="raises", email="stock@example.invalid", retries=1, retry_delay=0)
    def raise_error():
        raise ValueError("no rows")

    @task(task_id="words")
    def list_words():
        return ["a" * 100, "b" * 200]

    @task.stub(task_id="handled", queue="dagwire")
    def measure_words(words: list[str]): ...

    raise_error(), measure_words(list_words())

with DAG("blocked_stock"):
    task(task_id="blocked", execution_timeout=timedelta(seconds=10))(lambda: Variable.get("blocking"))()

with DAG("floor"):

    @task.stub(task_id="noop", queue="dagwire")
    def run_foreign_task(): ...

    run_foreign_task()
