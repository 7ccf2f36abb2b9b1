"""pendulum's types as constructor arguments.

Their `__reduce_ex__` drops `fold` and a duration's years and months, and needs pendulum in the receiver.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from importlib import import_module
from typing import Any

_DATE_FIELDS = ("year", "month", "day")
_TIME_FIELDS = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_FIELDS_BY_CLASS_NAME = {"DateTime": _DATE_FIELDS + _TIME_FIELDS, "Date": _DATE_FIELDS, "Time": _TIME_FIELDS}


def get_constructor_call(value: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the name and keyword arguments of the pendulum function that rebuilds `value`, or None."""
    class_name = type(value).__name__
    if fields := _FIELDS_BY_CLASS_NAME.get(class_name):
        return class_name, {name: getattr(value, name) for name in fields}
    if class_name == "Timezone" and value.name:
        return "timezone", {"name": value.name}
    if class_name == "FixedTimezone":
        return class_name, {"offset": value.offset, "name": value.name}
    if class_name in ("Interval", "Period"):  # the names in pendulum 3 and 2
        return "interval", dict(zip(("start", "end", "absolute"), value.__reduce__()[1], strict=True))
    if class_name == "Duration":
        remainder = timedelta.__add__(timedelta(), value) - _build_timedelta(value.years, value.months)
        arguments = {name: getattr(remainder, name) for name in ("days", "seconds", "microseconds")}
        return class_name, arguments | {"years": value.years, "months": value.months}
    return None


def apply_pickle_losses(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor `arguments` as `pickle` keeps them: without `fold`, and with years and months as days."""
    if "months" in arguments:
        days = arguments["days"] + _build_timedelta(arguments["years"], arguments["months"]).days
        return arguments | {"years": 0, "months": 0, "days": days}
    return arguments | {"fold": 0} if "fold" in arguments else arguments


def build_pendulum_value(constructor_name: str, arguments: dict[str, Any]) -> Any:
    """Call pendulum's `constructor_name` with `arguments`. Without pendulum, build the standard library's type."""
    build_standard_value = _STANDARD_CONSTRUCTORS[constructor_name]
    try:
        import pendulum
    except ModuleNotFoundError:
        return build_standard_value(**arguments)
    if constructor_name == "FixedTimezone":  # pendulum 2 does not export it
        return import_module("pendulum.tz.timezone").FixedTimezone(**arguments)
    if constructor_name == "interval" and not hasattr(pendulum, "interval"):
        constructor_name = "period"  # the name in pendulum 2
    return getattr(pendulum, constructor_name)(**arguments)


def _build_timedelta(years: int, months: int, **arguments: int) -> timedelta:
    return timedelta(days=365 * years + 30 * months) + timedelta(**arguments)


def _build_named_timezone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return UTC if name == "UTC" else ZoneInfo(name)


def _subtract_endpoints(start: Any, end: Any, absolute: bool) -> timedelta:
    if getattr(start, "tzinfo", None):  # within one time zone, `datetime` would subtract wall-clock times
        start, end = start.astimezone(UTC), end.astimezone(UTC)
    duration: timedelta = end - start
    return abs(duration) if absolute else duration


_STANDARD_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "DateTime": datetime,
    "Date": date,
    "Time": time,
    "timezone": _build_named_timezone,
    "FixedTimezone": lambda offset, name: timezone(timedelta(seconds=offset), name),
    "interval": _subtract_endpoints,
    "Duration": _build_timedelta,
}
