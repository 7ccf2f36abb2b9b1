"""Airflow settings for each coordinator, and checks on the processes of their tasks."""

import psutil

from harness.airflow import AIRFLOW_BIN, DAGWIRE_COORDINATOR_SETTINGS, get_host_bin
from harness.servers import SERVER_PROCESS_NAME

COORDINATORS = ["stock_coordinator", "our_coordinator"]
STOCK_COORDINATOR, DAGWIRE_COORDINATOR = COORDINATORS
# An expression for task source: whether the parent is a fork server. The parent may be killed at any time.
IS_WARM_EXPRESSION = f"(os.popen('cat /proc/%d/comm' % os.getppid()).read().strip() == {SERVER_PROCESS_NAME!r})"


def build_airflow_options(coordinator, settings, bin=None):
    """Return the keyword arguments of `Airflow` for `coordinator`."""
    if coordinator == DAGWIRE_COORDINATOR:
        return {"settings": settings | DAGWIRE_COORDINATOR_SETTINGS, "bin": bin or get_host_bin("3.4.1")}
    return {"settings": settings, "bin": bin or AIRFLOW_BIN}


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
