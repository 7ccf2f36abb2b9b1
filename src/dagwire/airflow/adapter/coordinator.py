"""Private members of Airflow's `ExecutableCoordinator`.

They are resolved at call time, so that the coordinator still loads, and falls back, on an Airflow that lacks one.
"""

import logging
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from airflow.sdk.coordinators.executable import ExecutableCoordinator

log = logging.getLogger(__name__)


@cache
def check_private_api() -> bool:
    """Return whether this Airflow has every private name that the coordinator needs. Log a warning if not."""
    try:
        from airflow.sdk.coordinators._subprocess import _set_close_on_exec_above_stderr  # noqa: F401
        from airflow.sdk.coordinators.executable.coordinator import _Bundle  # noqa: F401

        import dagwire.airflow.adapter.supervisor  # noqa: F401

        attrgetter("_is_native_dag_file", "_get_scan_roots", "_build_bundle_command")(ExecutableCoordinator)
    except (ImportError, AttributeError) as error:
        log.warning("dagwire's coordinator acts as Airflow's own, since this Airflow lacks what it needs: %s", error)
        return False
    return True


def is_native_task(coordinator: Any, *, dag_rel_path: Any, bundle_info: Any, **_: Any) -> bool:
    return bool(coordinator._is_native_dag_file(str(dag_rel_path), bundle_info.name))


def set_close_on_exec() -> None:
    """Mark every descriptor above stderr as close-on-exec."""
    from airflow.sdk.coordinators._subprocess import _set_close_on_exec_above_stderr

    _set_close_on_exec_above_stderr()


def find_any_executable(root: Path, dag_id: str) -> Path | None:
    """Return the executable of any SDK under `root` that Airflow's coordinator would run for `dag_id`."""
    from airflow.sdk.coordinators.executable.coordinator import _Bundle

    try:
        return Path(_Bundle.find([root], dag_id).path)
    except FileNotFoundError:
        return None


class ExecutableLookupMixin:
    """A mixin that makes an `ExecutableCoordinator` select a stub's executable with `find_executable`."""

    def find_executable(self, root: Path, dag_id: str) -> Path:
        raise NotImplementedError

    def _build_execute_task_command(self: Any, *, what: Any) -> Any:
        if not check_private_api():
            return ExecutableCoordinator._build_execute_task_command(self, what=what)
        return self._build_bundle_command(self.find_executable(Path(self._get_scan_roots()[0]), what.dag_id))
