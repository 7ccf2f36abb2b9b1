"""Resolved options: frozen, typed and with defaults applied. The `options` module has the types that authors pass.

Durations are in seconds, and callbacks are tuples.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from msgspec import Struct, field
from msgspec.structs import force_setattr

from dagwire import settings
from dagwire.errors import UnknownOption

if TYPE_CHECKING:
    from dagwire.authoring.assets import AssetLike
    from dagwire.authoring.task_types import RetryRule

_EMAIL_HINT = "Airflow sends no e-mail for a handler. Set it on a @task.dagwire, or use on_failure_callback"
_DAG_CALLBACK_HINT = (
    "Airflow runs no Dag-level callback for a native Dag. Put the callback in default_args, or add an alert "
    "task after all others, with trigger_rule='one_failed', that ends in `raise FailTask(...)`: if it succeeded, "
    "so would the run. For success, add a last task with trigger_rule='none_failed'"
)
# Airflow options that a bundle cannot support, each with a hint for the error message.
UNSUPPORTED_TASK_OPTIONS = {
    "email": _EMAIL_HINT,
    "email_on_failure": _EMAIL_HINT,
    "email_on_retry": _EMAIL_HINT,
    "run_as_user": "only Airflow's own runner can switch user. Use a queue whose workers run as that user",
    "sla": "Airflow 3 has no SLAs. Use execution_timeout, or the Dag's dagrun_timeout",
    "pre_execute": "use on_execute_callback, or call it at the start of the task",
    "post_execute": "use on_success_callback, or call it at the end of the task",
}
UNSUPPORTED_DAG_OPTIONS = {
    "on_failure_callback": _DAG_CALLBACK_HINT,
    "on_success_callback": _DAG_CALLBACK_HINT,
    "sla_miss_callback": "Airflow 3 has no SLAs. Use dagrun_timeout",
    "deadline": "a deadline's callback must be importable by Airflow. Use dagrun_timeout, or a stock Dag",
}
_MUTABLE_TYPES = (list, dict, set)


def validate_and_copy_options(
    options: Mapping[str, Any], valid_names: Collection[str], unsupported_names: Collection[str], owner: str
) -> dict[str, Any]:
    """Reject unknown names in `options` and return a copy, so that the caller cannot mutate the Dag through them."""
    for name in options:
        if name not in valid_names and name not in unsupported_names:
            raise UnknownOption(f"{owner}: {describe_unknown_option(name, valid_names)}")
    return {name: value.copy() if type(value) in _MUTABLE_TYPES else value for name, value in options.items()}


def describe_unknown_option(name: object, valid_names: Collection[str]) -> str:
    import difflib

    matches = difflib.get_close_matches(str(name), valid_names, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"The options are: {', '.join(sorted(valid_names))}"
    return f"unknown option {name!r}. {hint}"


# Options as the author passed them, before defaults are applied.
OptionValues: TypeAlias = dict[str, Any]
Callbacks: TypeAlias = tuple[Callable[[Any], object], ...]
C = TypeVar("C", bound=Struct)

DEFAULT_QUEUE = "dagwire"


def build_settings_field(get_default: Callable[[settings.Settings], Any]) -> Any:
    """Return a Struct field whose default is `get_default` applied to the current deployment settings."""
    return field(default_factory=lambda: get_default(settings.get_settings()))


class RunConfig(Struct, frozen=True, kw_only=True):
    """The options that the task's process applies."""

    execution_timeout: float | None = build_settings_field(
        lambda deployment: deployment.default_task_execution_timeout or None
    )
    multiple_outputs: bool | None = None
    do_xcom_push: bool = True
    params: Mapping[str, Any] = {}
    inlets: Sequence[AssetLike] = ()
    outlets: Sequence[AssetLike] = ()
    retry_policy: Sequence[RetryRule] = ()
    map_index_template: str | None = None
    on_execute_callback: Callbacks = ()
    on_success_callback: Callbacks = ()
    on_failure_callback: Callbacks = ()
    on_retry_callback: Callbacks = ()
    on_skipped_callback: Callbacks = ()


class HandlerConfig(RunConfig, frozen=True, kw_only=True):
    render_templates: bool = True


class TaskConfig(RunConfig, frozen=True, kw_only=True):
    owner: str = build_settings_field(lambda deployment: deployment.default_owner)
    email: str | Sequence[str] | None = None
    email_on_failure: bool = build_settings_field(lambda deployment: deployment.default_email_on_failure)
    email_on_retry: bool = build_settings_field(lambda deployment: deployment.default_email_on_retry)
    queue: str = DEFAULT_QUEUE
    pool: str = "default_pool"
    pool_slots: int = 1
    retries: int = build_settings_field(lambda deployment: deployment.default_task_retries)
    retry_delay: float = build_settings_field(lambda deployment: deployment.default_task_retry_delay)
    retry_exponential_backoff: float | bool = 0
    max_retry_delay: float | None = None
    priority_weight: int = 1
    weight_rule: str = build_settings_field(lambda deployment: deployment.default_task_weight_rule)
    trigger_rule: str = "all_success"
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_depends_on_past: bool = False
    wait_for_past_depends_before_skipping: bool = False
    start_date: datetime | None = None
    end_date: datetime | None = None
    executor: str | None = None
    executor_config: Mapping[str, Any] | None = None
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    task_display_name: str | None = None
    doc_md: str | None = None


class GroupConfig(Struct, frozen=True, kw_only=True):
    prefix_group_id: bool = True
    default_args: OptionValues | None = None
    group_display_name: str = ""
    tooltip: str = ""
    ui_color: str = "CornflowerBlue"
    ui_fgcolor: str = "#000"
    doc_md: str | None = None


class DagConfig(Struct, frozen=True, kw_only=True):
    """The options of a Dag. Airflow fills in those that are None from its own settings."""

    schedule: Any = None
    timezone: str | int = None  # type: ignore[assignment]
    """A zone name or a UTC offset in seconds. Defaults to the zone of `start_date`, then to the deployment's."""
    start_date: datetime | None = None
    end_date: datetime | None = None
    catchup: bool | None = None
    queue: str = DEFAULT_QUEUE
    default_args: OptionValues | None = None
    params: Mapping[str, Any] = {}
    description: str | None = None
    dag_display_name: str | None = None
    doc_md: str | None = None
    tags: Collection[str] = ()
    owner_links: Mapping[str, str] = {}
    max_active_tasks: int | None = None
    max_active_runs: int | None = None
    max_consecutive_failed_dag_runs: int | None = None
    dagrun_timeout: float | None = None
    fail_fast: bool = False
    is_paused_upon_creation: bool | None = None
    allowed_run_types: Collection[str] | None = None
    render_template_as_native_obj: bool = False
    user_defined_macros: Mapping[str, Any] = {}
    user_defined_filters: Mapping[str, Any] = {}
    disable_bundle_versioning: bool | None = None
    rerun_with_latest_version: bool | None = None

    def __post_init__(self) -> None:
        if self.timezone is None:
            force_setattr(self, "timezone", _get_timezone(self.start_date) or settings.get_settings().default_timezone)


def resolve_config(config_type: type[C], options: Mapping[str, Any]) -> C:
    """Build a `config_type` from `options`, ignoring unknown names: `default_args` is shared by all task kinds."""
    names = config_type.__struct_fields__
    return config_type(**{name: _normalize_option(name, value) for name, value in options.items() if name in names})


def to_seconds(duration: timedelta | float) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


def _normalize_option(name: str, value: Any) -> Any:
    if isinstance(value, timedelta) and name != "schedule":
        return value.total_seconds()
    if name.endswith("_callback"):
        return (value,) if callable(value) else tuple(value or ())
    return value


def _get_timezone(timestamp: datetime | None) -> str | int | None:
    if timestamp is None or (offset := timestamp.utcoffset()) is None:
        return None
    name: str | None = getattr(timestamp.tzinfo, "key", None) or getattr(timestamp.tzinfo, "zone", None)
    return name or int(offset.total_seconds()) or "UTC"
