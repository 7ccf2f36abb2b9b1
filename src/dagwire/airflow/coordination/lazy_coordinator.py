"""Running a task without importing Airflow's `ExecutableCoordinator`.

That import loads all of Airflow's Dag authoring API and takes a tenth of a new pod's time. Running a dagwire bundle
needs none of it.

Airflow uses a coordinator's classpath in two ways. A worker only calls the object. The Dag importers require a
subclass of `ExecutableCoordinator`, and have imported that class before they check. So the classpath resolves to the
real class if its base is imported, and otherwise to a factory.
"""

import sys
from pathlib import PurePath
from typing import Any

_BASE_CLASS_MODULE = "airflow.sdk.coordinators.executable"
_SUPPORTED_OPTIONS = {"task_handler_bundle_name", "task_startup_timeout"}
# Other suffixes may belong to another SDK or to a plugin's importer, which only Airflow can determine.
_IS_NATIVE_BY_SUFFIX = {"": True, ".py": False}


def resolve_coordinator() -> Any:
    """Return the value of `dagwire.airflow.Coordinator`."""
    return _import_coordinator_class() if _BASE_CLASS_MODULE in sys.modules else _CoordinatorFactory()


def _import_coordinator_class() -> Any:
    from dagwire.airflow.coordination.coordinator import Coordinator

    return Coordinator


class _CoordinatorFactory:
    """A proxy for the `Coordinator` class. Subclassing the proxy or reading an attribute imports the class."""

    def __call__(self, **options: Any) -> Any:
        try:
            import dagwire.airflow.adapter.supervisor  # noqa: F401
        except (ImportError, AttributeError):  # the real class logs a warning and falls back to Airflow's behaviour
            return _import_coordinator_class()(**options)
        is_supported = options.keys() <= _SUPPORTED_OPTIONS
        return _LazyCoordinator(options) if is_supported else _import_coordinator_class()(**options)

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (_import_coordinator_class(),)

    def __getattr__(self, name: str) -> Any:
        return getattr(_import_coordinator_class(), name)


class _LazyCoordinator:
    """A proxy that runs dagwire bundles directly, and creates the real coordinator for everything else."""

    _coordinator: Any = None

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def _ensure_coordinator(self) -> Any:
        self._coordinator = self._coordinator or _import_coordinator_class()(**self._options)
        return self._coordinator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ensure_coordinator(), name)

    def execute_task(self, **task_arguments: Any) -> Any:
        from dagwire.airflow.coordination.dispatch import dispatch_task

        if (is_native := _IS_NATIVE_BY_SUFFIX.get(PurePath(task_arguments["dag_rel_path"]).suffix)) is None:
            return self._ensure_coordinator().execute_task(**task_arguments)
        handler_bundle_name = self._options.get("task_handler_bundle_name")
        result = dispatch_task(task_arguments, is_native=is_native, handler_bundle_name=handler_bundle_name)
        return result or self._ensure_coordinator().execute_with_base_class(**task_arguments)
