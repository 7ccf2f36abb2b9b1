"""A Dag file that runs each function as `@task.external_python` and as `@task.dagwire`, and prints the outcomes."""

import json
import os
import sys

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, TaskGroup, task

PYTHON = os.path.realpath(sys.executable)


def exit_process(code):
    import sys

    sys.exit(code)


def exit_immediately(code):
    import os

    os._exit(code)


def kill_process(signal_number):
    import os

    os.kill(os.getpid(), signal_number)


def raise_error(message):
    raise ValueError(message)


def return_argument(value):
    return value


def build_record(value) -> dict:
    return {"key": value}


# The function, its argument, and `skip_on_exit_code`.
CASES = {
    "exit_skipped": (exit_process, 100, 100),
    "exit_wrapped": (exit_process, 356, [100]),
    "exit_failed": (exit_process, 3, 1),
    "exit_message": (exit_process, "no rows", 1),
    "exit_zero": (exit_process, 0, None),
    "exit_zero_skipped": (exit_process, 0, 0),
    "immediate_skipped": (exit_immediately, 7, range(5, 9)),
    "immediate_failed": (exit_immediately, 7, None),
    "signal_skipped": (kill_process, 9, -9),
    "signal_failed": (kill_process, 9, None),
    "error_skipped": (raise_error, "no rows", 1),
    "return_skipped": (return_argument, 1, 0),
    "record": (build_record, "report.txt", None),
}

with DAG("outcomes") as dag:
    for group_id, decorator, branch_decorator in [
        ("stock", task.external_python, task.branch_external_python),
        ("dagwire", task.dagwire, task.branch_dagwire),
    ]:
        with TaskGroup(group_id, default_args={"expect_airflow": False}):
            outputs = {
                name: decorator(python=PYTHON, task_id=name, skip_on_exit_code=skip_codes)(function)(argument)
                for name, (function, argument, skip_codes) in CASES.items()
            }
            decorator(python=PYTHON, task_id="record_reader")(return_argument)(outputs["record"]["key"])
            branch = branch_decorator(python=PYTHON, task_id="branch")(return_argument)([f"{group_id}.selected"])
            branch >> [EmptyOperator(task_id="selected"), EmptyOperator(task_id="unselected")]

if __name__ == "__main__":
    print(json.dumps({ti.task_id: ti.state for ti in dag.test().get_task_instances()}))
