"""Timetables, for schedules that a cron string or a timedelta cannot express."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import UNSET

from dagwire.authoring.assets import AssetAll, AssetCondition
from dagwire.errors import InvalidValue
from dagwire.values.masking import format_excerpt

CRON_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
}


class Timetable:
    """The base class of Cron, Delta, Events and AssetOrTime."""


class Cron(Timetable):
    """A schedule of one or more cron `expressions`, in `timezone` or else the Dag's.

    With `data_intervals`, a run covers the time between two ticks and starts at the second. Otherwise a run starts at a
    tick and covers the `interval` before it.
    """

    def __init__(
        self,
        *expressions: str,
        timezone: str | None = None,
        data_intervals: bool = False,
        interval: timedelta = timedelta(),
        run_immediately: bool | timedelta = False,
    ) -> None:
        self.expressions = [CRON_PRESETS.get(cron, cron) if isinstance(cron, str) else cron for cron in expressions]
        self.timezone = timezone
        self.data_intervals = data_intervals
        self.interval = interval
        self.run_immediately = run_immediately


class Delta(Timetable):
    """A schedule with one run every `delta`. With `data_intervals`, a run covers the `delta` before its start."""

    def __init__(self, delta: timedelta, *, data_intervals: bool = False) -> None:
        self.delta = delta
        self.data_intervals = data_intervals


class Events(Timetable):
    """A schedule with one run at each of `dates`."""

    def __init__(
        self, dates: Iterable[datetime], *, restrict_to_events: bool = False, description: str | None = None
    ) -> None:
        self.dates = list(dates)
        self.restrict_to_events = restrict_to_events
        self.description = description


class AssetOrTime(Timetable):
    """A schedule with a run whenever `assets` are updated, and also at the times of `timetable`."""

    def __init__(
        self, *, assets: AssetCondition | Sequence[AssetCondition], timetable: str | timedelta | Timetable
    ) -> None:
        self.assets = assets if isinstance(assets, AssetCondition) else AssetAll(*assets)
        self.timetable = normalize_schedule(timetable)


def normalize_schedule(schedule: Any, *, data_intervals: bool = False) -> Any:
    """Convert `schedule` to a Timetable, an AssetCondition, "@once", "@continuous" or None."""
    if isinstance(schedule, timedelta):
        return Delta(schedule, data_intervals=data_intervals)
    if isinstance(schedule, str):
        return schedule if schedule in ("@once", "@continuous") else Cron(schedule, data_intervals=data_intervals)
    if isinstance(schedule, Sequence):
        return Cron(*schedule) if all(isinstance(item, str) for item in schedule) else AssetAll(*schedule)
    return schedule


def make_aware(timestamp: datetime, zone: str | int = "UTC") -> datetime:
    """Interpret a naive `timestamp` in `zone`, so that no Dag depends on the machine's local time zone."""
    if timestamp.tzinfo:
        return timestamp
    if zone == "UTC" or isinstance(zone, int):
        return timestamp.replace(tzinfo=UTC) - timedelta(seconds=zone if isinstance(zone, int) else 0)
    from zoneinfo import ZoneInfo

    return timestamp.replace(tzinfo=ZoneInfo(zone))


def parse_datetime_option(value: object, name: str, zone: str | int = "UTC") -> datetime | None:
    """Parse `value`, the date option `name` of a built-in task. A rendered template supplies it as a string."""
    if value is UNSET or value is None:
        return None
    try:
        return make_aware(value if isinstance(value, datetime) else datetime.fromisoformat(str(value)), zone)
    except ValueError:
        raise InvalidValue(f"{name} must be a datetime or ISO 8601 text, not {format_excerpt(value, 80)}") from None
