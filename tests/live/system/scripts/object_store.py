import os
import time
from pathlib import Path

from airflow.sdk import DAG, task

from dagwire import Bundle, Dag, TaskHandler


def define_report(build_name):
    def report_build():
        return [build_name, Path(__file__).with_name("weights.bin").stat().st_size]


def serve_native_dag(build_name, report_build):
    dag = Dag("model")
    dag.task(report_build, task_id=build_name)()

    @dag.task(task_id="hold")
    def wait_for_release():
        home = Path(os.environ["AIRFLOW_HOME"])
        (home / "holding").touch()
        while (home / "hold").exists():
            time.sleep(0.1)
        return report_build()

    wait_for_release()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def serve_handlers(report_build):
    bundle = Bundle()
    bundle.register(TaskHandler("sales", "report", report_build), TaskHandler("crowd", "report", report_build))
    bundle.serve()


def define_stubs():
    @task.stub(queue="dagwire", task_id="report")
    def report_build(): ...

    with DAG("sales"):
        report_build()

    @task.stub(queue="dagwire", task_id="report")
    def report_mapped_build(number: int): ...

    with DAG("crowd"):
        report_mapped_build.expand(number=list(range(16)))
