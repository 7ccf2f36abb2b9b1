"""A declaration whose parameter, `country`, does not match the handler's `region`."""

from airflow.sdk import DAG, task

with DAG("drifted"):

    @task.dagwire(bundle="extras")
    def set_map_label(country: str) -> int: ...

    set_map_label("fr")
