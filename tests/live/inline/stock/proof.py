"""A Dag that uses every form of the stock operators. It is deployed unchanged, and migrated to dagwire."""

import os
import sys
from datetime import time, timedelta
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import (
    BranchExternalPythonOperator,
    BranchPythonVirtualenvOperator,
    ExternalPythonOperator,
    PythonVirtualenvOperator,
)
from airflow.sdk import DAG, task

PYTHON = os.environ["EXTERNAL_PYTHON"]
PRIVATE_INDEX = {"index_urls_from_connection_ids": ["private_index"], "system_site_packages": False}


def read_tariff(prefix, ts: str = ""):
    import dagwire_test_tariff

    return [prefix, dagwire_test_tariff.VERSION, ts, virtualenv_string_args]  # noqa: F821


def read_keywords(**kwargs):
    return [kwargs.get("ds", "1970-01-01"), kwargs.get("templates_dict")]


def choose_task(task_id):
    return task_id


with DAG(Path(__file__).stem, params={"tariff_version": "1.0"}):

    @task.virtualenv(requirements=["dagwire-test-invoice"], multiple_outputs=True, **PRIVATE_INDEX)
    def extract_orders():
        import sys

        import dagwire_test_tariff

        return {"amounts": [3, 4], "tariff": dagwire_test_tariff.VERSION, "python": "{}.{}".format(*sys.version_info)}

    @task.virtualenv(
        requirements=["dagwire-test-tariff==1.0"], python_version=os.environ["OTHER_PYTHON_VERSION"], **PRIVATE_INDEX
    )
    def use_other_python(amounts):
        import sys

        import dagwire_test_tariff

        print(amounts, dagwire_test_tariff.VERSION)
        return [amount * sys.version_info.minor for amount in amounts]

    @task.external_python(python=PYTHON)
    def add_fee(amount, fee):
        return amount + fee

    @task.external_python(python=PYTHON, env_vars={"PYTHONPATH": f"{os.environ['AIRFLOW_HOME']}/libraries"})
    def import_modules():
        import subprocess
        import sys

        try:
            import explicit_module
            import shared_module
        except ImportError:
            return "fallback"
        code = "import explicit_module, shared_module; print(explicit_module.ORIGIN, shared_module.ORIGIN)"
        child_output = subprocess.check_output([sys.executable, "-c", code], text=True)
        return [explicit_module.ORIGIN, shared_module.ORIGIN, child_output]

    @task.external_python(python=PYTHON)
    def format_literals(*values):
        return repr(values)

    @task.external_python(python=PYTHON)
    def read_process_state():
        import os

        return [os.getcwd(), os.environ["PATH"], os.environ["PYTHONPATH"]]

    @task.external_python(python=sys.executable)
    def use_airflow(logical_date, dag_run, macros, params):
        from airflow.configuration import conf

        return [
            conf.get("myteam", "schema", fallback="staging"),
            logical_date.in_timezone("Asia/Tokyo").hour,
            dag_run.conf,
            macros.ds_add("2026-03-04", 3),
            params["tariff_version"],
        ]

    @task.external_python(python=PYTHON, retries=1, retry_delay=timedelta(seconds=1))
    def fail_first_try(try_number):
        if try_number == "1":
            raise ConnectionError("the first try fails")
        return try_number

    @task.external_python(python=PYTHON)
    def raise_error():
        raise ValueError("the input is invalid")

    @task.external_python(python=PYTHON, skip_on_exit_code=0)
    def skip_on_return():
        return "discarded"

    @task.branch_virtualenv(requirements=["dagwire-test-invoice"], **PRIVATE_INDEX)
    def branch_in_virtualenv():
        return "first_taken"

    @task.branch_external_python(python=PYTHON)
    def branch_in_external_python():
        return ["second_taken"]

    add_fee.partial(fee=1).expand(amount=use_other_python(extract_orders()["amounts"]))
    import_modules()
    format_literals({404: "not found"}, range(3), time(5, 6), (1, 2), b"\xff")
    read_process_state()
    use_airflow()
    fail_first_try("{{ ti.try_number }}")
    raise_error() >> EmptyOperator(task_id="after_error")
    skip_on_return()
    PythonVirtualenvOperator(
        task_id="classic_virtualenv",
        python_callable=read_tariff,
        op_args=["{{ ds_nodash }}"],
        string_args=["a", 1],
        requirements="templated.txt",
        **PRIVATE_INDEX,
    )
    ExternalPythonOperator(
        task_id="classic_external", python=PYTHON, python_callable=read_keywords, templates_dict={"day": "{{ ds }}"}
    )
    branches = {
        "first": branch_in_virtualenv(),
        "second": branch_in_external_python(),
        "third": BranchPythonVirtualenvOperator(
            task_id="classic_branch_virtualenv", python_callable=choose_task, op_args=["third_taken"], **PRIVATE_INDEX
        ),
        "fourth": BranchExternalPythonOperator(
            task_id="classic_branch_external", python_callable=choose_task, op_args=["fourth_taken"], python=PYTHON
        ),
    }
    for name, branch in branches.items():
        branch >> [EmptyOperator(task_id=f"{name}_taken"), EmptyOperator(task_id=f"{name}_skipped")]
