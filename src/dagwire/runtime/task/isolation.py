"""The protections that Airflow's supervisor applies to a stock task's process, and not to a coordinator's."""

import os
import sys

from dagwire.runtime.process import libc

BLOCKED_DATABASE_VARIABLES = dict.fromkeys(
    ("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "AIRFLOW__CORE__SQL_ALCHEMY_CONN"), "airflow-db-not-allowed:///"
)


def isolate_task_process(*, is_under_operator: bool = False) -> None:
    """Hide the metadata database's URL from the task, and the task's memory from other processes of its user.

    Call this after the first frame: Airflow's coordinator authenticates the sockets through `/proc/PID/fd`, which it
    cannot read once the process is non-dumpable.
    """
    if not is_under_operator:  # Airflow's runner has set them, and the task's `env_vars` may override them
        os.environ.update(BLOCKED_DATABASE_VARIABLES)
    if sys.platform != "linux":
        return
    try:
        libc.set_dumpable(False)
    except OSError as error:  # Airflow also continues with a warning
        import logging

        logging.getLogger("dagwire").warning("The task's process remains dumpable: %s", error)
