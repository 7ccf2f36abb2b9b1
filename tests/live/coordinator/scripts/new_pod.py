import os
import sys

from airflow.sdk import DAG, task

from dagwire import Bundle, Dag, TaskHandler


def serve_native_dag():
    dag = Dag("native")

    @dag.task(task_id="where")
    def get_environment_name(year: str):
        return [year, sys.prefix.split("/")[-3].partition(".")[0]]

    get_environment_name("{{ macros.datetime(2026, 1, 1).year }}")
    parent_dag = Dag("parent")
    parent_dag.task(lambda: os.getppid(), task_id="t")()
    bundle = Bundle()
    bundle.register(dag, parent_dag)
    bundle.serve()


def serve_handler():
    bundle = Bundle()
    bundle.register(TaskHandler("stub", "t", lambda: 7))
    bundle.serve()


def define_stub_dags():
    for dag_id, task_id in {"stub": "t", "unhandled": "t", "floor": "noop"}.items():
        with DAG(dag_id):

            @task.stub(queue="dagwire", task_id=task_id)
            def run_stub(): ...

            run_stub()
