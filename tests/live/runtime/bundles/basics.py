# /// script
# ///
import json
import logging
import os
import signal
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote, quote_plus

from dagwire import Bundle, Context, Dag, FailTask, SkipTask, TaskHandler, get_client

outcomes_dag = Dag("outcomes", default_args={"retry_delay": timedelta()})


@outcomes_dag.task(task_id="flaky", retries=1)
def fail_first_try(ctx: Context) -> int:
    if ctx.ti.try_number == 1:
        raise RuntimeError("first try")
    return ctx.ti.try_number


@outcomes_dag.task(task_id="killed", retries=1)
def kill_first_try(ctx: Context) -> None:
    if ctx.ti.try_number == 1:
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)


@outcomes_dag.task(task_id="skips")
def skip_task() -> int:
    raise SkipTask("nothing to do")


@outcomes_dag.task(task_id="hopeless", retries=3)
def fail_without_retry() -> None:
    raise FailTask("no use retrying")


@outcomes_dag.task(task_id="slow", execution_timeout=timedelta(seconds=2))
def exceed_timeout() -> None:
    subprocess.run(["sleep", "600"], check=True)


@outcomes_dag.task(task_id="unsendable")
def return_nan() -> object:
    return {"mean": float("nan")}


@outcomes_dag.task(task_id="join", trigger_rule="none_failed")
async def join_results(ran: int | None, skipped: int | None) -> list[int | None]:
    return [ran, skipped]


join_results(fail_first_try().output, skip_task().output)
kill_first_try(), fail_without_retry(), exceed_timeout(), return_nan()

client_dag = Dag("client", description=get_client().get_variable("parse_time", default="unset"))


@client_dag.task(task_id="variables")
def round_trip_variable(ctx: Context) -> list[object]:
    ctx.client.set_variable("round/trip é", {"a": 1})
    results = [ctx.client.get_variable("round/trip é", deserialize_json=True), ctx.client.variable_keys("round")]
    ctx.client.delete_variable("round/trip é")
    return [*results, ctx.client.get_variable("round/trip é", "gone"), ctx.client.get_variable("shadowed")]


@client_dag.task(task_id="xcoms")
async def push_and_pull_xcoms(ctx: Context) -> list[object]:
    results = []
    for index, value in enumerate([None, 0, False, "", []]):
        await ctx.aclient.xcom_push(f"k/{index}", value)
        results.append(await ctx.aclient.xcom_pull("xcoms", f"k/{index}"))
    return results


@client_dag.task(task_id="secrets")
def print_secrets(ctx: Context) -> list[object]:
    print("never asked for", os.environ["AIRFLOW_CONN_ON_WORKER"])
    print(ctx.client.get_variable("private_key"), [ctx.client.get_variable("private_key")])
    try:
        raise ValueError(ctx.client.get_variable("private_key"))
    except ValueError:
        ctx.log.exception("in a traceback")
    stored, local = ctx.client.get_connection("stored"), ctx.client.get_connection("on_worker")
    print("printed", stored.password, stored.extra_dejson["auth"]["token"], stored.extra_dejson["region"])
    ctx.log.info("logged", uri=local.get_uri(), found=[local.password, local.extra_dejson])
    print(ctx.client.get_variable("settings", deserialize_json=True), file=sys.stderr)
    return [stored.port, local.conn_type, ctx.client.get_connection("odd-name").host]


@client_dag.task(task_id="secret_forms")
def print_secret_forms(ctx: Context) -> None:
    for number in range(3):
        connection = ctx.client.get_connection(f"escaped_{number}")
        password, url = str(connection.password), connection.dsn()
        forms = [password, quote(password), quote_plus(password), json.dumps(password), ascii(password.encode())]
        line = " | ".join([*forms, url, quote(url)])
        print("by print", line)
        os.write(2, f"by descriptor {line}\n".encode())
        subprocess.run(["echo", "by child", line], check=True)
        ctx.log.info(f"by record {line}")


@client_dag.task(task_id="logs")
def write_logs(ctx: Context) -> None:
    logging.getLogger("library").warning("by logging")
    warnings.warn("by warnings", stacklevel=1)
    ctx.log.error("by ctx \ud800", msg=1, self=2, target=3, level=4, timestamp=5, mean=float("nan"))
    sys.stdout.buffer.write(b"by print \xff\n")
    assert "airflow" not in sys.modules
    raise ValueError("shown with its frames")


@client_dag.task(task_id="flood")
def flood_log(ctx: Context) -> None:
    for number in range(20_000):
        ctx.log.info("A record", number=number)


round_trip_variable(), push_and_pull_xcoms(), print_secrets(), print_secret_forms(), write_logs(), flood_log()

stopped_dag = Dag("stopped")


@stopped_dag.task(task_id="waits")
def wait_for_cancellation(ctx: Context) -> None:
    child = subprocess.Popen(["sleep", "600"])
    try:
        ctx.client.xcom_push("child", child.pid)
        time.sleep(600)
    finally:
        Path(ctx.params["marker"]).write_text("cleaned up")


wait_for_cancellation()


@dataclass
class PriceRequest:
    start_day: date
    price: Decimal


def echo_values(values: dict) -> dict:
    assert isinstance(values["aware"], datetime) and values["tuple"] == (1, ("a",)) and values["set"] == {1, 2}
    return values


def bind_by_field(request: PriceRequest) -> list[str]:
    return [request.start_day.isoformat(), str(request.price * 2)]


def echo_count(count: int) -> int:
    return count


def log_failure(ctx: Context) -> None:
    ctx.log.info("The callback saw", cause=str(ctx.exception))


bundle = Bundle()
bundle.register(
    TaskHandler("impatient", "slow", lambda: time.sleep(600), execution_timeout=1, on_failure_callback=log_failure)
)
bundle.register(outcomes_dag, client_dag, stopped_dag)
bundle.register(
    TaskHandler("interop", "echo", echo_values),
    TaskHandler("interop", "by_field", bind_by_field),
    TaskHandler("interop", "wrong_type", echo_count),
    TaskHandler("interop", "long_list", lambda: list(range(2000))),
)
if __name__ == "__main__":
    bundle.serve()
