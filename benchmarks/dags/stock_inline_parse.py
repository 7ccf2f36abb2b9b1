"""A Dag of 200 tasks. The benchmark copies this file to names such as parse_dagwire_0.py, which select a decorator."""

from pathlib import Path

from airflow.sdk import DAG, task

DAG_ID = Path(__file__).stem
decorator = getattr(task, DAG_ID.split("_")[1])

with DAG(DAG_ID):
    for index in range(200):

        @decorator(task_id=f"sum_{index}", requirements=["pandas==3.1.2"])
        def sum_column(row_count):
            import pandas

            return int(pandas.DataFrame({"n": range(row_count)})["n"].sum())

        sum_column(index)
