import os
import pathlib
import subprocess

from airflow.sdk import DAG, task

from dagwire import Bundle, Context, TaskHandler


def serve_bundle():
    def call_client(ctx: Context, times: int):
        marker_directory = pathlib.Path(os.environ["NOTES"])
        try:
            (marker_directory / "began").touch()
            subprocess.Popen(["sleep", "60"])
            client = ctx.client
            result = [
                client.get_variable("colour"),
                client.get_connection("db").password,
                client.xcom_pull("a") * times,
            ]
            client.xcom_push("state", client.get_dag_run_state())
            (marker_directory / "finished").touch()
            return result
        finally:
            print("cleaning up")
            ctx.log.info("cleaning up")
            (marker_directory / "cleaned").touch()

    bundle = Bundle()
    bundle.register(TaskHandler("*", "call_client", call_client))
    bundle.serve()


def define_dag():
    with DAG("swept"):

        @task.dagwire(bundle="swept", task_id="body")
        def call_client(times: int): ...

        call_client(2)
