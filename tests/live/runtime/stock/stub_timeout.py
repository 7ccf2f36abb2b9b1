"""A stub with a timeout that its handler, in bundles/alerting.py, lacks."""

from datetime import timedelta

from airflow.sdk import DAG, task

with DAG("stub_timeout", default_args={"execution_timeout": timedelta(minutes=1)}):

    @task.stub(task_id="report", queue="dagwire")
    def send_report() -> None: ...

    send_report()
