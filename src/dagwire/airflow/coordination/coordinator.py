"""The coordinator that `[sdk] coordinators` can name instead of Airflow's `ExecutableCoordinator`."""

from pathlib import Path
from typing import Any, NoReturn

from airflow.sdk.coordinators.executable import ExecutableCoordinator

from dagwire.airflow.adapter import coordinator as adapter


class Coordinator(adapter.ExecutableLookupMixin, ExecutableCoordinator):
    """A coordinator that starts bundles from fork servers, with the deployment's settings, backends and mailer.

    The options are those of `ExecutableCoordinator`, which runs other languages' executables and older bundles.
    """

    def execute_task(self, **task_arguments: Any) -> Any:
        if adapter.check_private_api():
            from dagwire.airflow.coordination.dispatch import dispatch_task

            is_native, bundle_name = adapter.is_native_task(self, **task_arguments), self.task_handler_bundle_name
            if result := dispatch_task(task_arguments, is_native=is_native, handler_bundle_name=bundle_name):
                return result
        return self.execute_with_base_class(**task_arguments)

    def execute_with_base_class(self, **task_arguments: Any) -> Any:
        return super().execute_task(**task_arguments)

    def parse_dag(self, *, path: Path, **parse_arguments: Any) -> NoReturn:
        if adapter.check_private_api():
            from dagwire.airflow.coordination import dispatch

            if bundle_file := dispatch.open_hostable_bundle(path):
                dispatch.prepare_parse(bundle_file, **parse_arguments)
        raise super().parse_dag(path=path, **parse_arguments)

    def find_executable(self, root: Path, dag_id: str) -> Path:
        """Return the file under `root` that handles `dag_id`. Another SDK's executable may have any file name."""
        from dagwire.airflow.coordination import dispatch

        try:
            return dispatch.BUNDLE_INDEX.find_bundle(root, dag_id)
        except FileNotFoundError:
            if (path := adapter.find_any_executable(root, dag_id)) is None or dispatch.open_bundle(path):
                raise
            return path
