"""Messages for assets, Dag runs, other task instances, state stores and human input."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Raw, field

from dagwire.protocol.framing import get_nil
from dagwire.protocol.message import AwareDatetime, Message, Record, Request, SharedRequest
from dagwire.protocol.outcomes import AssetProfile
from dagwire.protocol.startup import AssetEvent, DagRun

# Assets and their events.


class GetAssetByName(Request, frozen=True):
    name: str


class GetAssetByUri(Request, frozen=True):
    uri: str


class AssetResult(Message, frozen=True):
    name: str
    uri: str
    group: str


class GetAssetEventByAsset(Request, frozen=True):
    name: str | None
    uri: str | None
    after: AwareDatetime | None = None
    before: AwareDatetime | None = None
    limit: int | None = None
    ascending: bool = True


class GetAssetEventByAssetAlias(Request, frozen=True):
    alias_name: str
    after: AwareDatetime | None = None
    before: AwareDatetime | None = None
    limit: int | None = None
    ascending: bool = True


class AssetEventsResult(Message, frozen=True):
    asset_events: list[AssetEvent]


class ValidateInletsAndOutlets(Request, frozen=True):
    ti_id: str


class InactiveAssetsResult(Message, frozen=True):
    inactive_assets: list[AssetProfile] | None = None


# Dag runs and task instances.

TaskStateName: TypeAlias = Literal[
    "removed",
    "scheduled",
    "queued",
    "running",
    "success",
    "restarting",
    "failed",
    "up_for_retry",
    "up_for_reschedule",
    "upstream_failed",
    "skipped",
    "deferred",
    "awaiting_input",
]
"""The state of a task instance."""


class TriggerDagRun(Request, frozen=True):
    dag_id: str
    run_id: str
    conf: dict[str, Raw] | None
    logical_date: AwareDatetime | None
    run_after: AwareDatetime | None = None
    reset_dag_run: bool = False
    note: str | None = None


class GetDag(Request, frozen=True):
    dag_id: str


class DagResult(Message, frozen=True):
    dag_id: str
    is_paused: bool


class GetDagRunState(Request, frozen=True):
    dag_id: str
    run_id: str


class DagRunStateResult(Message, frozen=True):
    state: str


class GetDRCount(Request, frozen=True):
    dag_id: str
    run_ids: list[str] | None = None
    logical_dates: list[AwareDatetime] | None = None
    states: list[str] | None = None


class DRCount(Message, frozen=True):
    count: int


class GetPreviousDagRun(SharedRequest, frozen=True):
    dag_id: str
    logical_date: AwareDatetime
    state: str | None = None


class PreviousDagRunResult(Message, frozen=True):
    dag_run: DagRun | None = None


class GetPrevSuccessfulDagRun(SharedRequest, frozen=True):
    ti_id: str


class PrevSuccessfulDagRunResult(Message, frozen=True):
    data_interval_start: datetime | None = None
    data_interval_end: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None


class UpdateDagRunNote(Request, frozen=True):
    ti_id: str
    note: str | None


class TaskQuery(SharedRequest, frozen=True):
    dag_id: str
    task_ids: list[str] | None = None
    task_group_id: str | None = None
    run_ids: list[str] | None = None
    logical_dates: list[AwareDatetime] | None = None
    map_index: int | None = None


class GetTaskStates(TaskQuery, frozen=True):
    pass


class TaskStatesResult(Message, frozen=True):
    task_states: dict[str, dict[str, str | None]]


class GetTICount(TaskQuery, frozen=True):
    states: list[str] | None = None


class TICount(Message, frozen=True):
    count: int


class GetPreviousTI(SharedRequest, frozen=True):
    dag_id: str
    task_id: str
    logical_date: AwareDatetime | None = None
    map_index: int = -1
    state: TaskStateName | None = None


class PreviousTask(Record, frozen=True):
    """A task instance of an earlier run."""

    dag_id: str
    task_id: str
    run_id: str
    try_number: int
    state: str | None = None
    map_index: int | None = -1
    logical_date: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    duration: float | None = None


class PreviousTIResult(Message, frozen=True):
    task_instance: PreviousTask | None = None


# The state stores of tasks and assets.


class GetTaskStateStore(Request, frozen=True):
    ti_id: str
    key: str


class SetTaskStateStore(Request, frozen=True):
    ti_id: str
    key: str
    value: Raw
    expires_at: AwareDatetime | None


class DeleteTaskStateStore(Request, frozen=True):
    ti_id: str
    key: str


class ClearTaskStateStore(Request, frozen=True):
    ti_id: str


class TaskStateStoreResult(Message, frozen=True):
    value: Raw = field(default_factory=get_nil)


class GetAssetStateStoreByName(Request, frozen=True):
    name: str
    key: str


class SetAssetStateStoreByName(Request, frozen=True):
    name: str
    key: str
    value: Raw


class DeleteAssetStateStoreByName(Request, frozen=True):
    name: str
    key: str


class ClearAssetStateStoreByName(Request, frozen=True):
    name: str


class AssetStateStoreResult(Message, frozen=True):
    value: Raw = field(default_factory=get_nil)


# Human-in-the-loop requests.


class HITLUser(Record, frozen=True):
    id: str
    name: str


class CreateHITLDetailPayload(Request, frozen=True):
    ti_id: str
    options: Annotated[list[str], Meta(min_length=1)]
    subject: str
    body: str | None
    defaults: list[str] | None
    multiple: bool
    params: dict[str, Any]
    assigned_users: list[HITLUser]
