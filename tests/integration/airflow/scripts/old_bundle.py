from airflow.sdk import DAG

from dagwire.airflow import DagwireOperator


def parse_task(path):
    DagwireOperator(task_id="old", dag=DAG("extras"), bundle=path, op_args=["text"])


def start_process(path):
    from dagwire.airflow.execution.process import OperatorProcess

    OperatorProcess.start_early_process(path, {}, True)
    OperatorProcess.acquire_process(path, {}, True)
