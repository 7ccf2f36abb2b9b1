import json
import os
import subprocess
import sys
from pathlib import Path

import numpy
import pendulum
from airflow.providers.standard.operators.python import ExternalPythonOperator
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException

from dagwire.airflow import DagwireOperator


def define_and_run_dag():
    max = 10

    def raise_error(kind):
        import os
        import subprocess
        import sys

        actions = {
            "message": lambda: os.stat("/nonexistent"),
            "no_message": lambda: next(iter([])),
            "subprocess": lambda: subprocess.check_call(["false"]),
            "exit": lambda: sys.exit(3),
            "signal": lambda: os.kill(os.getpid(), 9),
        }
        actions[kind]()

    def describe_values(duration, moment, array):
        import io
        import logging

        stream, logger = io.StringIO(), logging.getLogger("orders")
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler(stream))
        if not logging.root.handlers:
            logging.basicConfig(stream=stream, format="root: %(message)s")
        logger.warning("a record")
        return {
            "duration": [duration.months, duration.days],
            "moment": moment.isoformat(),
            "array": array.ravel("K").tolist(),
            "builtin": repr(max),
            "log": stream.getvalue(),
        }

    def read_local_setting():
        import os

        return os.environ["LOCAL_SETTINGS_PID"] == str(os.getpid())

    def record_outcome(context):
        error = context.get("exception")
        classes = AirflowException, subprocess.CalledProcessError
        outcomes[context["ti"].task_id] = {
            "classes": [type(error).__name__, *(isinstance(error, base) for base in classes)],
            "detail": error.returncode if isinstance(error, classes[1]) else [str(error), error.args],
            "is_os_error": isinstance(error, OSError),
        }

    def record_result(context, result):
        outcomes[context["ti"].task_id] = result

    outcomes = {}
    arguments = [
        pendulum.duration(months=1, days=2),
        pendulum.datetime(2026, 10, 25, 2, 30, tz="Europe/Paris", fold=1),
        numpy.asfortranarray([[1, 2], [3, 4]]),
    ]
    default_args = {
        "python": os.environ["PYTHON_WITHOUT_AIRFLOW"],
        "expect_airflow": False,
        "on_failure_callback": record_outcome,
        "post_execute": record_result,
    }
    with DAG("parity", default_args=default_args) as dag:
        for prefix, operator in {"stock": ExternalPythonOperator, "dagwire": DagwireOperator}.items():
            for kind in ("message", "no_message", "subprocess", "exit", "signal"):
                operator(task_id=f"{prefix}_{kind}", python_callable=raise_error, op_args=[kind])
            operator(task_id=f"{prefix}_values", python_callable=describe_values, op_args=arguments)
            operator(task_id=f"{prefix}_local_settings", python_callable=read_local_setting, python=sys.executable)

    if __name__ == "__main__":
        dag.test()
        Path("outcomes.json").write_text(json.dumps(outcomes))


def define_local_settings():
    os.environ["LOCAL_SETTINGS_PID"] = str(os.getpid())
