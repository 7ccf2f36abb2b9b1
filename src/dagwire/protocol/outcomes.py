"""The messages that end a task's process, and those that describe the try."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw

from dagwire.protocol.message import AwareDatetime, Record, Request


class Outcome(Request, frozen=True):
    role = "outcome"


class AssetProfile(Record, frozen=True):
    type: str
    name: str | None = None
    uri: str | None = None


class LoopDecisionPayload(Record, frozen=True):
    stop: bool
    reason: str | None = None


class Mail(Record, frozen=True):
    """An e-mail alert for dagwire's coordinator, which removes it before Airflow reads the outcome."""

    to: list[str]
    error: str
    owner: str


class RaisedException(Record, frozen=True):
    """A handler's exception, with secrets masked. Sent only to `@task.dagwire`."""

    classes: list[tuple[str, str]]
    """The module and qualified name of its class and of each base class, in method resolution order."""
    message: str
    args: list[Any] = []
    attributes: dict[str, Any] = {}
    cause: "RaisedException | None" = None
    members: "list[RaisedException]" = []
    """The exceptions of an exception group."""


class SucceedTask(Outcome, frozen=True):
    end_date: AwareDatetime
    task_outlets: list[AssetProfile]
    outlet_events: list[dict[str, Any]]
    rendered_map_index: str | None = None
    loop_decision: LoopDecisionPayload | None = None


class RetryTask(Outcome, frozen=True):
    end_date: AwareDatetime
    rendered_map_index: str | None = None
    retry_reason: str | None = None
    retry_delay_seconds: float | None = None
    mail: Mail | None = None
    exception: RaisedException | None = None


class TaskState(Outcome, frozen=True):
    state: Literal["failed", "skipped"]
    end_date: AwareDatetime
    rendered_map_index: str | None = None
    retry_reason: str | None = None
    loop_decision: LoopDecisionPayload | None = None
    mail: Mail | None = None
    exception: RaisedException | None = None


class RescheduleTask(Outcome, frozen=True):
    reschedule_date: AwareDatetime
    end_date: AwareDatetime


class DeferTask(Outcome, frozen=True):
    classpath: str
    trigger_kwargs: Raw
    next_method: str
    next_kwargs: Raw
    trigger_timeout: float | None = None
    queue: str | None = None
    rendered_map_index: str | None = None


class AwaitInputTask(Outcome, frozen=True):
    next_method: str
    next_kwargs: dict[str, Any]
    timeout: float | None = None
    rendered_map_index: str | None = None


class Returned(Request, frozen=True):
    """A handler's return value. Sent only to `@task.dagwire`, whose operator stores it."""

    value: Raw


class SkipDownstreamTasks(Request, frozen=True):
    tasks: list[str]


class SetExecutionTimeout(Request, frozen=True):
    timeout_seconds: Annotated[float, Meta(gt=0)]


class SetRenderedFields(Request, frozen=True):
    rendered_fields: dict[str, Raw]


class SetRenderedMapIndex(Request, frozen=True):
    rendered_map_index: str
