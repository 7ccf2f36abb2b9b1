"""Native tasks that block in the secrets backend, or are killed and orphan a child process."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dagwire import Bundle, Context, Dag

dag = Dag("process_faults")


def record_failure(ctx: Context) -> None:
    colour = ctx.client.get_variable("colour")
    Path(os.environ["AIRFLOW_HOME"], f"failure-{ctx.ti.task_id}").write_text(f"{colour}: {ctx.exception}")


@dag.task(task_id="blocked", execution_timeout=10, on_failure_callback=record_failure)
def block_in_backend(ctx: Context) -> None:
    executor = ThreadPoolExecutor(3)
    for _ in range(3):
        executor.submit(ctx.client.get_variable, "blocking")
    ctx.client.get_variable("blocking", default="fallback")


@dag.task(task_id="orphaning", on_failure_callback=record_failure)
def orphan_child() -> None:
    child = subprocess.Popen(["sleep", "100"], start_new_session=True)
    Path(os.environ["AIRFLOW_HOME"], "orphan").write_text(str(child.pid))
    os.kill(os.getpid(), signal.SIGKILL)


block_in_backend(), orphan_child()
bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
