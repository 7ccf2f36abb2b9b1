"""Small value types that task code uses: results, retry rules and triggers."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self, TypedDict

import msgspec

from dagwire import clock
from dagwire.errors import InvalidValue


class PokeReturnValue(msgspec.Struct, frozen=True):
    """The result of a sensor's function, with an `xcom_value` for downstream tasks."""

    is_done: bool
    xcom_value: Any = None

    def __bool__(self) -> bool:
        return bool(self.is_done)


class LoopDecision(msgspec.Struct, frozen=True):
    """The result of an `until` function, with a `reason` that Airflow shows."""

    stop: bool
    reason: str | None = None


class HumanResponse(TypedDict):
    """The result of `approval` and `human_input`: the chosen options, the form's values, the time and the user."""

    chosen_options: list[str]
    params_input: dict[str, Any]
    responded_at: datetime
    responded_by_user: dict[str, str] | None


class RetryRule(msgspec.Struct, frozen=True):
    """One rule of a `retry_policy`. The first rule whose `exception` matches applies.

    The action "retry" uses one of the task's `retries`, after `retry_delay` if that is set. "fail" uses none.
    """

    exception: type[BaseException] | tuple[type[BaseException], ...]
    action: Literal["retry", "fail"] = "retry"
    retry_delay: timedelta | None = None
    reason: str | None = None


TIME_TRIGGER = "airflow.providers.standard.triggers.temporal.DateTimeTrigger"


class Trigger:
    """A trigger class that Airflow's triggerer can import, and the keyword arguments to build it with."""

    def __init__(
        self, classpath: str, kwargs: Mapping[str, Any] | None = None, *, timeout: timedelta | None = None
    ) -> None:
        if not isinstance(classpath, str) or not all(part.isidentifier() for part in classpath.split(".")):
            raise InvalidValue(f"a trigger's classpath is like 'package.module.Class', not {classpath!r}")
        self.classpath = classpath
        self.kwargs = dict(kwargs or {})
        self.timeout = timeout

    @classmethod
    def at(cls, moment: datetime, *, timeout: timedelta | None = None) -> Self:
        """Return a trigger that fires at `moment`. Its event is that datetime."""
        if moment.tzinfo is None:
            raise InvalidValue(f"Trigger.at() needs a datetime with a time zone, not {moment}")
        return cls(TIME_TRIGGER, {"moment": moment.astimezone(UTC)}, timeout=timeout)

    @classmethod
    def after(cls, duration: timedelta, *, timeout: timedelta | None = None) -> Self:
        """Return a trigger that fires after `duration`."""
        return cls.at(clock.get_utc_now() + duration, timeout=timeout)
