import os
import signal
from datetime import timedelta
from pathlib import Path

from dagwire import Bundle, Context, Dag, TaskHandler, Trigger, get_client

IMPORT_TIME_VALUE = get_client().get_variable("colour", default="unset") if "AIRFLOW_HOME" in os.environ else "unset"


def record_callback(ctx):
    with Path(os.environ["AIRFLOW_HOME"], f"called-{ctx.ti.task_id}").open("a") as file:
        file.write(f"{ctx.ti.try_number}\n")


dag = Dag("native", description=IMPORT_TIME_VALUE)
alert_options = {
    "retries": 1,
    "retry_delay": 0,
    "on_failure_callback": record_callback,
    "on_retry_callback": record_callback,
}


@dag.task(task_id="raises", email="ours@example.invalid", **alert_options)
def raise_error():
    raise ValueError("no rows")


@dag.task(task_id="killed", email=["killed@example.invalid"], **alert_options)
def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


@dag.task(task_id="exits", email="exits@example.invalid", email_on_retry=False, **alert_options)
def exit_process():
    os._exit(3)


@dag.task(task_id="words")
def list_words() -> list[str]:
    return ["a" * 100, "b" * 200]


@dag.task(task_id="length")
def get_length(word: str) -> int:
    return len(word)


@dag.task(task_id="backends")
def read_backends():
    client = get_client()
    client.set_state("mark", "m" * 200)
    return [client.get_variable("colour"), client.get_connection("warehouse").host, len(client.get_state("mark"))]


def read_variable(ctx: Context, event):
    return ctx.client.get_variable("colour")


@dag.task(task_id="waits")
def defer_task(ctx: Context):
    ctx.defer(Trigger.after(timedelta(seconds=0.1)), read_variable)


@dag.branch(task_id="choose")
def choose_branch():
    return "waits"


def measure_words(words: list[str]) -> list[object]:
    return [get_client().get_variable("colour"), *map(len, words)]


raise_error(), kill_process(), exit_process(), read_backends(), get_length.expand(word=list_words())
choose_branch() >> [defer_task(), dag.task(lambda: None, task_id="passed_over")()]
bundle = Bundle()
bundle.register(dag, TaskHandler("stock", "handled", measure_words))
if __name__ == "__main__":
    bundle.serve()
