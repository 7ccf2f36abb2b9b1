from airflow.sdk import DAG, task
from placeholders import DAG_ID

with DAG(DAG_ID):

    @task.stub(task_id="noop", queue="dagwire")
    def return_none(): ...

    return_none()
