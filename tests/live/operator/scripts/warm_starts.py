import os

from airflow.sdk import DAG, task

from dagwire import Bundle, TaskHandler


def serve_build(build_name):
    bundle = Bundle()
    bundle.register(TaskHandler("*", "describe", lambda: [{"parent": os.getppid()}, build_name]))
    bundle.serve()


def define_dag():
    with DAG("rolled_back"):

        @task.dagwire(bundle="rolled_back", handler="describe", task_id="describe")
        def describe_build(): ...

        describe_build()
