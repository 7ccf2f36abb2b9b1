"""The stock equivalent of large.py."""

from airflow.sdk import DAG, TaskGroup, task

SIZE = 10


def return_one(value: int | None = None) -> int:
    return 1


def build_dag(size):
    with DAG(f"stock_large_{size}") as dag:
        gate = task.short_circuit(task_id="gate")(lambda: False)()
        task(task_id="noop")(lambda: None)() >> gate
        groups = []
        for number in range(size):
            if number % 100 == 0:
                groups.append(TaskGroup(f"g{number}"))
            if number % 10 == 0:
                previous = None
            with groups[-1]:
                previous = task(task_id=f"t{number}", retries=2)(return_one)(previous)
        gate >> groups
    return dag


dag = build_dag(SIZE)
