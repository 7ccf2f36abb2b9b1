from airflow.sdk import DAG, task
from placeholders import DAG_ID, NUMBERS

with DAG(DAG_ID):
    for number in NUMBERS:

        def list_rows(day: str, limit: int = 3) -> list[int]: ...

        list_rows.__name__ = f"h{number}"
        task.dagwire(list_rows, bundle="app")("2026-01-01")
