"""One task for each behaviour of the stock operators. The file is run unchanged, and migrated to dagwire."""

import collections
import copy
import datetime
import decimal
import fractions
import os
import threading
import uuid
from pathlib import Path, PurePosixPath

import pendulum
import shared_module
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import (
    BranchExternalPythonOperator,
    ExternalPythonOperator,
    PythonVirtualenvOperator,
)
from airflow.sdk import DAG, Asset, setup, task, teardown

HOME, PYTHON, INDEX_URL = (os.environ[name] for name in ("AIRFLOW_HOME", "EXTERNAL_PYTHON", "INDEX_URL"))
# Under `dag.test()`, the stock operators do not put the Dag directory on the path.
WITH_DAG_DIRECTORY = {"env_vars": {"PYTHONPATH": f"{HOME}/dags"}}
ISOLATED = {"system_site_packages": False}
WITH_DILL = {"serializer": "dill", "index_urls": None, **ISOLATED}


def record_error(context):
    Path(HOME, f"{context['ti'].task_id}.error").write_text(str(context["exception"]))


DEFAULT_ARGS = {"on_failure_callback": record_error}


def format_arguments(first=None, second=None, third="default", fourth="default"):
    return repr([first, second, third, fourth])


def return_value(value):
    return value


def read_offset(cursor):
    return cursor.offset


def read_string_args():
    return virtualenv_string_args  # noqa: F821


def read_variables():
    import os

    return [os.environ.get(name) for name in ("WORKER_VARIABLE", "TASK_VARIABLE")]


def exit_with_code(code):
    import sys

    sys.exit(code)


def read_base_context(ds, ds_nodash, ts, ts_nodash, ts_nodash_with_tz, task_instance_key_str, run_id, inlets, outlets):
    return [ds, ds_nodash, ts, ts_nodash, ts_nodash_with_tz, task_instance_key_str, run_id[:6], inlets, outlets]


def read_defaulted_context(ts: str = "", ds=None):
    return [ts, ds]


def read_keywords(**kwargs):
    return [kwargs.get("ds", "1970-01-01"), kwargs.get("templates_dict"), kwargs.get("region")]


def list_versions():
    from importlib import metadata

    return sorted(f"{item.name} {item.version}" for item in metadata.distributions() if "dagwire_test" in item.name)


def add_external_task(task_id, function, *arguments, **options):
    return ExternalPythonOperator(
        task_id=task_id, python_callable=function, op_args=arguments, **{"python": PYTHON} | options
    )


def add_virtualenv_task(task_id, function=list_versions, **options):
    return PythonVirtualenvOperator(task_id=task_id, python_callable=function, **{"index_urls": [INDEX_URL]} | options)


def add_branch(task_id, choice):
    """Add the branch `task_id`, which returns `choice`, and two children of which the second follows the first."""
    branch = BranchExternalPythonOperator(
        task_id=task_id, python_callable=return_value, op_args=[choice], python=PYTHON
    )
    first, second = (EmptyOperator(task_id=f"{task_id}_{name}") for name in ("first", "second"))
    branch >> first >> second
    branch >> second


with DAG("calls", default_args=DEFAULT_ARGS, params={"python": PYTHON}) as calls_dag:
    add_external_task("arguments", format_arguments, 0, 1, op_kwargs={"third": True, "unknown": 1})
    add_external_task(
        "standard_types",
        format_arguments,
        {404: "not found", (1, 2): {3}},
        [PurePosixPath("/data"), range(3), datetime.time(5, 6), datetime.datetime(2026, 1, 2), datetime.timedelta(1)],
        [decimal.Decimal("1.10"), fractions.Fraction(1, 3), uuid.UUID(int=1), 1j, 2**70],
        [collections.deque([1]), frozenset([1]), bytearray(b"a")],
    )
    add_external_task("enum", format_arguments, shared_module.Priority.HIGH, **WITH_DAG_DIRECTORY)
    add_external_task("instance", read_offset, shared_module.Cursor(), **WITH_DAG_DIRECTORY)
    add_external_task("return_path", return_value, [PurePosixPath("/data")])
    add_external_task("unpicklable_argument", format_arguments, op_kwargs={"first": threading.Lock()})
    add_external_task("reserved_name", read_defaulted_context, "positional")
    add_external_task("return_none", return_value, None)
    add_external_task("return_false", return_value, False)
    add_external_task("return_tuple", return_value, (1, {"day": datetime.date(2026, 1, 2)}))
    add_external_task("no_xcom", return_value, 1, do_xcom_push=False, show_return_value_in_logs=False)
    add_external_task("string_args", read_string_args, string_args=[" padded ", 1, "two\nlines", "{{ ds }}"])
    add_external_task("base_context", read_base_context)
    add_external_task("defaulted_context", read_defaulted_context)
    add_external_task("keywords", read_keywords, templates_dict={"day": "{{ ds }}"}, op_kwargs={"region": "eu"})
    add_external_task("added_variable", read_variables, env_vars={"TASK_VARIABLE": "set"})
    add_external_task("overridden_variable", read_variables, env_vars={"WORKER_VARIABLE": "overridden"})
    add_external_task("no_inheritance", read_variables, env_vars={"TASK_VARIABLE": "set"}, inherit_env=False)
    add_external_task("exit_unlisted", exit_with_code, 100, skip_on_exit_code=[101])
    add_external_task("exit_listed", exit_with_code, 100, skip_on_exit_code=(100, 101))
    add_external_task("exit_zero_listed", exit_with_code, 0, skip_on_exit_code=0)
    add_external_task("templated_python", return_value, 1, python="{{ params.python }}", expect_airflow=False)
    add_external_task("missing_python", return_value, 1, python="/nonexistent/python")
    add_branch("branch_to_first", "branch_to_first_first")
    add_branch("branch_to_second", "branch_to_second_second")
    add_branch("branch_to_none", None)
    add_branch("branch_to_number", 5)
    add_branch("branch_to_unknown", "unknown")

    @task.external_python(python=PYTHON)
    def ignore_annotations(names: list[str], label: str, rows: list, other: "Undefined" = None) -> int:  # noqa: F821
        return repr([names, label, rows])

    @task.external_python(python=PYTHON, outlets=[Asset("report")], inlets=[Asset("orders")])
    def raise_with_message():
        raise RuntimeError("a custom message")

    @setup
    @task.external_python(python=PYTHON)
    def create_resource():
        return "created"

    @teardown(on_failure_fail_dagrun=True)
    @task.external_python(python=PYTHON)
    def delete_resource():
        return "deleted"

    ignore_annotations(None, 3, (1, 2))
    create_resource() >> raise_with_message() >> delete_resource()

with DAG(
    "native", default_args=DEFAULT_ARGS, render_template_as_native_obj=True, params={"code": "4417"}
) as native_dag:

    @task.external_python(python=PYTHON)
    def format_code(code: str):
        return repr(code)

    format_code("{{ params.code }}")

with DAG("requirements", default_args=DEFAULT_ARGS, params={"tariff_version": "1.0"}) as requirements_dag:

    def read_pendulum_values(moment, logical_date, prev_start_date_success):
        return [moment.timezone_name, logical_date.in_timezone("Asia/Tokyo").hour, prev_start_date_success]

    def is_in_cache_path():
        import sys

        return "custom-cache" in sys.executable

    def import_dill():
        import dill

        return dill.__name__

    def read_major_version():
        import sys

        return sys.version_info.major

    add_virtualenv_task("no_requirements", **ISOLATED)
    add_virtualenv_task("pinned", requirements=["dagwire-test-tariff==1.0"])
    add_virtualenv_task("unpinned", requirements="dagwire-test-invoice", **ISOLATED)
    add_virtualenv_task("range", requirements=["dagwire-test-tariff>0.5,<2"], **ISOLATED)
    add_virtualenv_task("file", requirements="pinned.txt", **ISOLATED)
    add_virtualenv_task("templated_file", requirements="templated.txt", **ISOLATED)
    add_virtualenv_task("install_options", requirements=["dagwire-test-invoice"], pip_install_options=["--no-deps"])
    add_virtualenv_task("invalid_requirement", requirements=["not a requirement!"], **ISOLATED)
    add_virtualenv_task("missing_package", requirements=["dagwire-test-missing"])
    add_virtualenv_task(
        "wrong_password",
        requirements=["dagwire-test-invoice"],
        index_urls=None,
        index_urls_from_connection_ids="wrong_password",
    )
    add_virtualenv_task("major_version", read_major_version, python_version="3")
    add_virtualenv_task("cache_path", is_in_cache_path, venv_cache_path=str(Path(HOME, "custom-cache")))
    add_virtualenv_task("dill", import_dill, **WITH_DILL)
    add_virtualenv_task(
        "pendulum",
        read_pendulum_values,
        op_args=[pendulum.datetime(2026, 1, 2, tz="Europe/Paris")],
        requirements=["pendulum"],
        index_urls=None,
        **ISOLATED,
    )

with DAG("limits", default_args=DEFAULT_ARGS) as limits_dag:

    def call_function(function):
        return function()

    # dill also sends a function's globals, so this one has none.
    add_virtualenv_task("lambda_argument", call_function, op_args=[eval("lambda: 3", {})], **WITH_DILL)


def generate_values():
    yield 1


def construct_operator(function=return_value, **options):
    return PythonVirtualenvOperator(task_id="constructed", python_callable=function, **options)


#: The runner records the result or the exception of each.
CONSTRUCTIONS = {
    "lambda": lambda: construct_operator(lambda: 1),
    "generator": lambda: construct_operator(generate_values),
    "builtin": lambda: construct_operator(print),
    "unknown_serializer": lambda: construct_operator(serializer="unknown"),
    "numeric_python_version": lambda: construct_operator(python_version=3.12),
    "empty_python": lambda: ExternalPythonOperator(task_id="constructed", python_callable=return_value, python=""),
    "deep_copy": lambda: copy.deepcopy(construct_operator(op_args=[1])).op_args,
    "template_fields": lambda: {"op_args", "op_kwargs", "templates_dict", "requirements"}.issubset(
        construct_operator().template_fields
    ),
    "setup_and_teardown": lambda: [
        create_resource.is_setup,
        delete_resource.is_teardown,
        delete_resource.on_failure_fail_dagrun,
    ],
}
