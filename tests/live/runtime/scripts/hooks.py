def define_operator_dag():
    from airflow.sdk import DAG, task

    with DAG("hooks_by_operator"):

        @task.dagwire(task_id="query", bundle="hooks", handler="query")
        def run_query(): ...
        @task.dagwire(task_id="skip", bundle="hooks", handler="skip")
        def skip_task(): ...

        run_query()
        skip_task()
