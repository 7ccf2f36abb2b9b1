"""Every option, under Airflow's name. Type checkers and `register` use the same classes."""

import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypedDict

from dagwire.authoring.assets import AssetCondition, AssetLike
from dagwire.authoring.task_types import RetryRule
from dagwire.authoring.timetables import Timetable

Count: TypeAlias = Annotated[int, 0]  # the metadata is the minimum value
Positive: TypeAlias = Annotated[int, 1]
Duration: TypeAlias = Annotated[timedelta | float, 0]  # a number is in seconds
Callbacks: TypeAlias = Callable[[Any], object] | Sequence[Callable[[Any], object]] | None
RunState: TypeAlias = Literal["queued", "running", "success", "failed"]
"""The state of a Dag run."""
RunType: TypeAlias = Literal[
    "backfill", "scheduled", "manual", "operator_triggered", "asset_triggered", "asset_materialization"
]
"""The cause of a Dag run."""
TriggerRule: TypeAlias = Literal[
    "all_success", "all_failed", "all_done", "all_done_min_one_success", "all_done_setup_success", "all_skipped",
    "always",
    "none_failed", "none_failed_min_one_success", "none_skipped",
    "one_done", "one_failed", "one_success",
]  # fmt: skip
"""The condition on upstream states under which a task runs."""
Schedule: TypeAlias = str | timedelta | Timetable | AssetCondition | Sequence[AssetCondition] | Sequence[str] | None
"""Any value that `Dag(schedule=...)` accepts."""


class RunOptions(TypedDict, total=False):
    """The options that the task's process applies."""

    #: The maximum duration of a try. None, or 0 in Airflow's setting, means no limit.
    execution_timeout: Duration | None
    #: Also stores each key of a dict result as an XCom. None does so if the result is annotated as a dict.
    multiple_outputs: bool | None
    #: Stores the result as an XCom.
    do_xcom_push: bool
    #: Values or `Param`s for `ctx.params`, on top of the Dag's. For `approval` and `human_input`, the form's fields.
    params: Mapping[str, Any]
    #: Assets that the task reads. Their past events are in `ctx.inlet_events`.
    inlets: Sequence[AssetLike]
    #: Assets that get an event when the task succeeds.
    outlets: Sequence[AssetLike]
    #: Rules that choose between a retry and a failure. The first that matches the exception applies.
    retry_policy: Sequence[RetryRule]
    #: A Jinja template for a mapped instance's name in the UI.
    map_index_template: str | None
    #: Called before the body.
    on_execute_callback: Callbacks
    #: Called after the task succeeds.
    on_success_callback: Callbacks
    #: Called after the task fails and will not be retried.
    on_failure_callback: Callbacks
    #: Called after a try fails and another will follow.
    on_retry_callback: Callbacks
    #: Called after the task skips itself.
    on_skipped_callback: Callbacks


class HandlerOptions(RunOptions, total=False):
    """The options of a TaskHandler."""

    #: Renders Jinja templates in a stub's literal arguments.
    render_templates: bool


class TaskOptions(RunOptions, total=False):
    """The options that every task of a Dag takes."""

    #: The owner that the UI shows.
    owner: str
    #: The recipients of e-mail alerts. Requires dagwire's coordinator.
    email: str | Sequence[str] | None
    #: Sends an alert to `email` when the task fails.
    email_on_failure: bool
    #: Sends an alert to `email` when the task will be retried.
    email_on_retry: bool
    #: The task's queue, if not its Dag's. Airflow's settings must send that queue to a coordinator.
    queue: str
    #: The pool whose slots the task takes.
    pool: str
    #: The number of pool slots that the task occupies.
    pool_slots: Positive
    #: The maximum number of retries after a failure.
    retries: Count
    #: The delay before a retry.
    retry_delay: Duration
    #: The factor by which `retry_delay` grows with each retry. True is 2, and 0 keeps it constant.
    retry_exponential_backoff: Annotated[float, 0] | bool
    #: The maximum delay before a retry.
    max_retry_delay: Duration | None
    #: Tasks of greater weight are queued first.
    priority_weight: int
    #: Adds the weights of its downstream or upstream tasks to the task's own. `"absolute"` adds none.
    weight_rule: Literal["downstream", "upstream", "absolute"]
    #: The condition on upstream states under which the task runs, by Airflow's name.
    trigger_rule: TriggerRule
    #: Runs only if the same task succeeded or was skipped in the previous run.
    depends_on_past: bool
    #: As `depends_on_past`, and also waits for the task's direct children in the previous run.
    wait_for_downstream: bool
    #: Lets a new task run for the first time in spite of `depends_on_past`.
    ignore_first_depends_on_past: bool
    #: Is skipped only once `depends_on_past` is met.
    wait_for_past_depends_before_skipping: bool
    #: The earliest logical date for which the task runs. None uses the Dag's.
    start_date: datetime | None
    #: The latest logical date for which the task runs. None uses the Dag's.
    end_date: datetime | None
    #: The executor that runs the task. None selects the deployment's first.
    executor: str | None
    #: Settings for that executor. `"pod_override"` is a `V1Pod`, or a dict with the field names of a pod manifest.
    executor_config: Mapping[str, Any] | None
    #: The maximum number of concurrent instances of the task, across all runs.
    max_active_tis_per_dag: Positive | None
    #: The maximum number of concurrent instances of the task in one run.
    max_active_tis_per_dagrun: Positive | None
    #: The name in the UI, instead of the id.
    task_display_name: str | None
    #: Markdown that the UI shows as its documentation.
    doc_md: str | None


class NamedTaskOptions(TaskOptions, total=False):
    """The options of `task` and `branch`: those of every task, and `task_id`."""

    #: The task's id, instead of its function's name.
    task_id: str


class DefaultArgs(TaskOptions, total=False):
    """A Dag's or a group's `default_args`. Each applies to the tasks that have such an option."""

    poke_interval: Duration
    timeout: Duration
    mode: Literal["poke", "reschedule"]
    soft_fail: bool
    deferrable: bool


if TYPE_CHECKING:  # a dict in an unannotated variable has no per-key types, so only `register` can check it
    SharedArgs: TypeAlias = DefaultArgs | dict[str, Any]
else:
    SharedArgs = DefaultArgs


class GroupOptions(TypedDict, total=False):
    """The options of `task_group`."""

    #: Puts the group's id and a dot before the ids of its members.
    prefix_group_id: bool
    #: Options for each task inside it that does not set them itself.
    default_args: SharedArgs | None
    #: The name in the UI, instead of the id.
    group_display_name: str
    #: Text that the UI shows when the pointer is over the group.
    tooltip: str
    #: The group's fill colour in the graph.
    ui_color: str
    #: The colour of its label.
    ui_fgcolor: str
    #: Markdown that the UI shows as its documentation.
    doc_md: str | None


class DagOptions(TypedDict, total=False):
    """The options of a Dag."""

    #: When runs start: a cron expression, an interval, a timetable or assets. None waits for a trigger.
    schedule: Schedule
    #: The zone of the schedule and of naive dates. Unless set, that of `start_date`, or `[core] default_timezone`.
    timezone: str
    #: The earliest date for which a run is scheduled.
    start_date: datetime | None
    #: The latest date for which a run is scheduled.
    end_date: datetime | None
    #: Also schedules the runs missed since `start_date`. Unless set, `[scheduler] catchup_by_default`.
    catchup: bool
    #: The queue of its tasks. Airflow's settings must send that queue to a coordinator.
    queue: str
    #: Options for each task inside it that does not set them itself.
    default_args: SharedArgs | None
    #: Values or `Param`s for `ctx.params` and the trigger form. A run's conf overrides them.
    params: Mapping[str, Any]
    #: One line about the Dag, for the UI.
    description: str | None
    #: The name in the UI, instead of the id.
    dag_display_name: str
    #: Markdown that the UI shows as its documentation.
    doc_md: str | None
    #: Labels by which the UI filters Dags, of up to 100 characters each.
    tags: Collection[str]
    #: A URL or a `mailto:` address for each owner's name.
    owner_links: Mapping[str, str]
    #: The maximum number of concurrent tasks in one run. Unless set, `[core] max_active_tasks_per_dag`.
    max_active_tasks: Positive
    #: The maximum number of active runs. Unless set, `[core] max_active_runs_per_dag`.
    max_active_runs: Count
    #: Pauses the Dag after this many failed runs in a row, or never if 0. Unless set, Airflow's setting applies.
    max_consecutive_failed_dag_runs: Count
    #: The maximum duration of a run, after which it fails.
    dagrun_timeout: Duration | None
    #: Stops a run's other tasks as soon as one fails.
    fail_fast: bool
    #: Whether a new Dag starts paused. None follows `[core] dags_are_paused_at_creation`.
    is_paused_upon_creation: bool | None
    #: The kinds of run that may be created, such as `"scheduled"` or `"manual"`. None allows all.
    allowed_run_types: Collection[RunType] | None
    #: Renders templates to Python values instead of strings.
    render_template_as_native_obj: bool
    #: Additional variables for templates.
    user_defined_macros: Mapping[str, Any]
    #: Additional Jinja filters for templates.
    user_defined_filters: Mapping[str, Any]
    #: Runs always use the latest version of the Dag bundle. Unless set, Airflow's setting applies.
    disable_bundle_versioning: bool
    #: Whether a cleared run uses the Dag's latest version. None leaves it to Airflow.
    rerun_with_latest_version: bool | None


@cache
def get_option_types(options_type: type) -> dict[str, Any]:
    """Return the type hint of each option in the TypedDict `options_type`."""
    return typing.get_type_hints(options_type, include_extras=True)
