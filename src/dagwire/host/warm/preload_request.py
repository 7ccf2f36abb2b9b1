"""What the operator knows about a task that selects the modules of its fork server."""

from typing import NamedTuple


class PreloadRequest(NamedTuple):
    explicit_names: tuple[str, ...] | None = None
    """The task's `preload` option, or None if it is unset."""
    handler_ids: tuple[str, str, str] | None = None
    """For a bundle: the Dag id, the task id and the `handler` option."""
    leading_names: tuple[str, ...] = ()
    """For an inline task: the names that its function imports before any other statement."""
    airflow_paths: tuple[str, ...] = ()
    """For an inline task: the value of `InlineBody.airflow_paths`."""
    log_levels: tuple[str, str] = ("INFO", "")
    """For an inline task: the settings `logging_level` and `namespace_levels`, which apply to a library's import."""
