"""The first frame of a task: the task instance, its Dag run and its arguments."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec import Raw, field

from dagwire.protocol.framing import get_nil
from dagwire.protocol.inline import InlineBody
from dagwire.protocol.message import Message, Record
from dagwire.protocol.outcomes import AssetProfile


class TaskInstance(Record, frozen=True):
    """One try of one task. Unless the task is mapped, `map_index` is -1 and `expanded_ti_count` is None."""

    id: str
    dag_id: str
    task_id: str
    run_id: str
    try_number: int
    map_index: int = -1
    queue: str = "default"
    hostname: str | None = None
    context_carrier: dict[str, Any] | None = None
    region_id: str | None = None
    region_index: int | None = None
    start_date: datetime = field(default_factory=lambda: datetime.now(UTC))
    expanded_ti_count: int | None = None

    @property
    def log_url(self) -> str:
        """The page of this try in Airflow's UI, under `[api] base_url`."""
        from urllib.parse import quote

        from dagwire import settings

        base_url = (settings.get_settings().base_url or "http://localhost:8080").rstrip("/")
        page_url = f"{base_url}/dags/{self.dag_id}/runs/{quote(self.run_id)}/tasks/{self.task_id}"
        mapped_suffix = f"/mapped/{self.map_index}" if self.map_index >= 0 else ""
        # Only the region distinguishes a loop's iterations. A task outside any region has the nil UUID.
        has_region = self.region_id and self.region_id.strip("0-")
        index = self.map_index if self.region_index is None else self.region_index
        region_query = f"region_id={self.region_id}&region_index={index}&" if has_region else ""
        return f"{page_url}{mapped_suffix}?{region_query}try_number={self.try_number}"

    if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelt name

        def __getattr__(self, name: str) -> Any:
            hint = f". Write `ctx.client.{name}(...)`" if name in ("xcom_pull", "xcom_push") else ""
            raise AttributeError(f"ctx.ti has no {name!r}{hint}")


class WireTaskInstance(TaskInstance, frozen=True):
    """A TaskInstance as it is sent. Airflow may send nil for an unmapped task's `map_index`, which users see as -1.

    Only dagwire's hosts set `start_date` and `expanded_ti_count` here. Airflow sends them elsewhere in the frame.
    """

    map_index: int | None = -1  # type: ignore[assignment]
    start_date: datetime | None = None  # type: ignore[assignment]


class EventAsset(Record, frozen=True):
    """The asset that an event updates."""

    name: str
    uri: str
    extra: dict[str, Any] | None = None


class AliasName(Record, frozen=True):
    """An alias that an event was sent under."""

    name: str


class AssetEvent(Record, frozen=True):
    """One update of an asset."""

    asset: EventAsset
    timestamp: datetime
    extra: dict[str, Any] | None = None
    source_dag_id: str | None = None
    source_task_id: str | None = None
    source_run_id: str | None = None
    source_map_index: int | None = None
    source_aliases: list[AliasName] = []
    partition_key: str | None = None


class DagRun(Record, frozen=True):
    """One run of a Dag. Asset-triggered runs, and some manual ones, have no logical date."""

    dag_id: str
    run_id: str
    run_after: datetime
    run_type: str = "manual"
    state: str = "running"
    logical_date: datetime | None = None
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    conf: dict[str, Any] | None = None
    clear_number: int = 0
    triggering_user_name: str | None = None
    consumed_asset_events: list[AssetEvent] = []
    partition_key: str | None = None
    partition_date: datetime | None = None
    note: str | None = None
    team_name: str | None = None


class ArgBinding(Record, frozen=True):
    """One argument of a stub: a `literal` value, or the `xcom` that `task_id` returned."""

    name: str
    kind: str
    value: Raw = field(default_factory=get_nil)
    task_id: str | None = None
    from_default: bool = False
    is_rendered: bool = False
    """Whether the value is the output of a template. Only dagwire's hosts set this."""
    text_value: Raw = field(default_factory=get_nil)
    """The value with the text that native rendering turned into other types, or nil. Only the operator sets this."""


class LoopContext(Record, frozen=True):
    index: int
    max_iterations: int
    terminal_task_id: str
    terminal_is_mapped: bool


class TIRunContext(Record, frozen=True):
    dag_run: DagRun
    max_tries: int
    should_retry: bool = False
    arg_bindings: list[ArgBinding] | None = None
    xcom_keys_to_clear: list[str] | None = None
    task_reschedule_count: int | None = 0
    first_task_reschedule_start_date: datetime | None = None
    next_method: str | None = None
    next_kwargs: Raw = field(default_factory=get_nil)
    loop: LoopContext | None = None
    multi_team: bool | None = False
    expanded_ti_count: int | None = None


class StartupDetails(Message, frozen=True):
    ti: WireTaskInstance
    ti_context: TIRunContext
    start_date: datetime | None = None


class OperatorDetails(Record, frozen=True):
    """The task details that `@task.dagwire` sends, and that Airflow does not send for a stub."""

    function: str
    params: Raw
    outlets: list[AssetProfile] = []
    skip_on_exit_code: list[int] = []
    environment: dict[str, str] = {}
    """The environment variables that the task runner has set since it started the process."""
    inlets: list[AssetProfile] = []
    body: InlineBody | None = None
    """The source of an inline task. None for a handler."""
    context_keys: list[str] = []
    """The keys of Airflow's context that `AccessObject` can fetch. An older operator sends none."""
    context_parameter: str | None = None
    """The parameter of an inline task's function that is annotated with dagwire's Context."""
    assumes_airflow: bool = False
    """Whether the corresponding stock operator would pass `params` even to an environment without Airflow."""


class HostDetails(Record, frozen=True):
    """The details that a dagwire host sends.

    `settings` holds Airflow's settings by environment variable name. `relays` is true if the host serves requests
    through the worker's backends.
    """

    settings: dict[str, str]
    relays: bool = False
    operator: OperatorDetails | None = None
    lost: str | None = None
    """How the try's first process exited without an outcome. This process only reports that and runs callbacks."""
    loop_problem: str | None = None
    """The reason that the deployment's XCom backend cannot store a loop's results."""


# The coordinator cannot extend the first frame of a parse, so it passes HostDetails as JSON in this variable.
HOST_VARIABLE = "_DAGWIRE_HOST"


class FirstFrameHeader(Record, frozen=True):
    """The fields that `@task.dagwire` adds to any first frame."""

    host: HostDetails | None = None
