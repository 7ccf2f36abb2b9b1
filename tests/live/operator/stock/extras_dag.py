"""The stock Dag for the bundles `extras` and `other_python`."""

import os
from datetime import timedelta

from airflow.sdk import DAG, Asset, task
from journal import append_entry

EXTRAS_OPTIONS = {"bundle": "extras", "retry_delay": timedelta(seconds=1)}

with DAG("extras", params={"size": 1, "kept": "default"}):

    @task(task_id="stock")
    def produce_stock_xcom():
        return "s" * 500

    @task.dagwire(task_id="produce", **EXTRAS_OPTIONS, outlets=[Asset("report")])
    def produce_xcoms() -> str: ...

    @task.dagwire(task_id="look_around", **EXTRAS_OPTIONS, retries=2, multiple_outputs=False)
    def inspect_context() -> dict: ...

    @task.dagwire(task_id="remember", **EXTRAS_OPTIONS, retries=1)
    def store_state() -> str: ...

    @task.dagwire(task_id="speak", **EXTRAS_OPTIONS)
    def write_logs() -> None: ...

    @task.dagwire(task_id="typed", **EXTRAS_OPTIONS)
    def convert_arguments(count: int, order) -> list: ...

    @task.dagwire(task_id="skip", **EXTRAS_OPTIONS)
    def skip_task() -> None: ...

    @task.dagwire(task_id="give_up", **EXTRAS_OPTIONS, retries=3)
    def fail_task() -> None: ...

    def record_row_count(context):
        append_entry("rows", context["ti"], len(context["task"].op_args[0]))

    @task.dagwire(task_id="wait", **EXTRAS_OPTIONS, on_success_callback=record_row_count)
    def defer_task(rows: list) -> list: ...

    @task.dagwire(task_id="label", **EXTRAS_OPTIONS)
    def set_map_label(region: str) -> int: ...

    @task.dagwire(**EXTRAS_OPTIONS)
    def write_note() -> None: ...

    @task.dagwire(task_id="particular", **EXTRAS_OPTIONS)
    def get_handler_scope(): ...

    @task.dagwire(task_id="version", bundle="other_python")
    def get_python_version() -> str: ...

    @task.dagwire(task_id="about", **EXTRAS_OPTIONS, inlets=[Asset("report")])
    def log_task_details(n: int, link: str, start: str) -> None: ...

    producer = produce_xcoms()
    producer >> log_task_details.partial(link="{{ ti.log_url }}", start="{{ ti.start_date }}").expand(n=[0])
    [producer, produce_stock_xcom()] >> inspect_context()
    defer_task([0] * 5000)
    convert_arguments("{{ params.size }}", {"id": 1, "day": "{{ ds }}"})
    get_python_version.override(task_id="usual_version", bundle="extras")()
    set_map_label.expand(region=["eu", "us"])
    for declaration in (
        store_state,
        write_logs,
        skip_task,
        fail_task,
        write_note,
        get_handler_scope,
        get_python_version,
    ):
        declaration()

with DAG("stops", default_args={"priority_weight": 100}):  # the test waits for these to start

    @task.dagwire(
        **EXTRAS_OPTIONS, on_execute_callback=lambda context: append_entry("runner", context["ti"], os.getpid())
    )
    def sleep_with_child() -> None: ...

    sleep_with_child.override(task_id="timed_out", execution_timeout=timedelta(seconds=15))()
    sleep_with_child.override(task_id="marked_failed")()
    sleep_with_child.override(task_id="runner_killed")()
