"""Handlers that use features which `external_python` lacks."""

import json
import logging
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from dagwire import Asset, Bundle, Context, FailTask, SkipTask, TaskHandler, Trigger


@dataclass
class Order:
    id: int
    day: date


def produce_xcoms(ctx: Context) -> str:
    ctx.client.xcom_push("long", "y" * 500)
    ctx.outlet_events[Asset("report")].extra = {"rows": 2}
    return "x" * 500


def inspect_context(ctx: Context) -> dict:
    client = ctx.client
    client.set_variable("written", "by the bundle")
    warehouse = client.get_connection("warehouse")
    return {
        "ti": [ctx.ti.dag_id, ctx.ti.task_id, ctx.ti.try_number, ctx.ti.map_index, ctx.max_tries],
        "run": [ctx.dag_run.run_id, ctx.dag_run.logical_date.isoformat(), ctx.dag_run.conf],
        "params": dict(ctx.params),
        "variables": [client.get_variable(key, default="none") for key in ("colour", "written", "absent")],
        "connection": [warehouse.host, warehouse.port, warehouse.password == "w4rehouse-pass"],
        "xcoms": [client.xcom_pull("produce"), client.xcom_pull("produce", "long"), client.xcom_pull("stock")],
        "states": client.get_task_states(["produce"]),
    }


def log_task_details(ctx: Context, n: int, link: str, start: str) -> None:
    events = [event.extra for event in ctx.inlet_events[0]]
    matches = [ctx.ti.log_url == link, str(ctx.ti.start_date) == start]
    ctx.log.info("About", same=matches, events=events, count=ctx.expanded_ti_count)


def store_state(ctx: Context) -> str:
    if ctx.ti.try_number == 1:
        ctx.client.set_state("cursor", "z" * 500)
        raise ValueError("once more")
    return ctx.client.get_state("cursor")


def write_logs(ctx: Context) -> None:
    ctx.client.mask_secret("h4nd-masked")
    ctx.log.debug("said at debug")
    ctx.log.info("said at info", rows=2)
    logging.getLogger("shop").warning("said at warning")
    ctx.log.error("said at error")
    print("printed", ctx.client.get_connection("warehouse").password)
    ctx.log.info(f"logged {ctx.client.get_variable('api_key')} and h4nd-masked")


def convert_arguments(count: int, order: Order) -> list:
    return [count + 1, type(order).__name__, order.day.isoweekday()]


def skip_task() -> None:
    raise SkipTask("nothing to do today")


def fail_task() -> None:
    raise FailTask("no retry would help")


def defer_task(ctx: Context, rows: list) -> list:
    # Airflow 3.1 fails any task whose trigger fires before a busy scheduler has seen its first process end.
    ctx.defer(Trigger.after(timedelta(seconds=20)), resume_task, first_pid=os.getpid())


def resume_task(ctx: Context, event, first_pid: int) -> list:
    return [type(event).__name__.lower(), first_pid != os.getpid()]


def read_blocking_variable(ctx: Context) -> str:
    try:
        return ctx.client.get_variable("blocking", default="fallback")
    finally:
        ctx.client.xcom_push("cleanup", "done")


def set_map_label(ctx: Context, region: str) -> int:
    ctx.map_label = f"in {region}"
    return ctx.ti.map_index


def write_note(ctx: Context) -> None:
    ctx.client.set_dag_run_note("from the bundle")


def get_python_version() -> str:
    return "{}.{}".format(*sys.version_info)


def sleep_with_child(ctx: Context) -> None:
    directory = Path(os.environ["AIRFLOW_HOME"], "lingering", ctx.ti.task_id)
    directory.mkdir(parents=True)
    child = subprocess.Popen(["sleep", "300"])
    try:
        (directory / "new").write_text(json.dumps([os.getpid(), child.pid]))
        (directory / "new").rename(directory / "pids")
        time.sleep(300)
    finally:
        (directory / "finally").touch()


bundle = Bundle()
for handler in (
    produce_xcoms,
    inspect_context,
    store_state,
    write_logs,
    convert_arguments,
    skip_task,
    fail_task,
    defer_task,
    set_map_label,
    write_note,
    get_python_version,
    sleep_with_child,
):
    bundle.register(TaskHandler("*", handler.__name__, handler))
bundle.register(TaskHandler("*", "log_task_details", log_task_details))
bundle.register(TaskHandler("*", "read_blocking_variable", read_blocking_variable))
bundle.register(TaskHandler("*", "get_handler_scope", lambda: "for any Dag"))
bundle.register(TaskHandler("extras", "particular", lambda: "for this task alone"))
if __name__ == "__main__":
    bundle.serve()
