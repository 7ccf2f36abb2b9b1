"""The purpose of a fork, from the modules on the call stack, since Airflow has no hook for the start of a worker.

Every Airflow process loads this module, so it imports no part of Airflow.
"""

import sys
from collections.abc import Sequence

_SUPERVISOR_MODULE = "airflow.sdk.execution_time.supervisor"
_RUNNER_MODULE = "airflow.sdk.execution_time.task_runner"
# These fork workers that run many tasks, and contain the main loop of such a worker. Celery's pool is billiard's.
_POOL_MODULES = frozenset({"airflow.executors.local_executor", "billiard.pool"})
# This forks a new supervisor for each task.
_EDGE_MODULE = "airflow.providers.edge3.cli.worker"


def is_runner_fork(calling_modules: Sequence[str]) -> bool:
    """Return whether `calling_modules`, innermost first, are those of a supervisor that forks its child."""
    return bool(calling_modules) and calling_modules[0] == _SUPERVISOR_MODULE


def is_worker_fork(calling_modules: Sequence[str]) -> bool:
    """Return whether `calling_modules`, innermost first, are those of a process from which many tasks descend."""
    if _RUNNER_MODULE in calling_modules:  # a task inherits the call stack of its worker
        return False
    if _EDGE_MODULE in calling_modules:
        return _SUPERVISOR_MODULE not in calling_modules
    return not _POOL_MODULES.isdisjoint(calling_modules)


def is_runner_imported() -> bool:
    """Return whether Airflow has imported its supervisor and task runner, and so the deployment's XCom backend."""
    return _SUPERVISOR_MODULE in sys.modules and _RUNNER_MODULE in sys.modules
