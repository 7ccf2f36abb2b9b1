"""Encoding of dates, times and durations as Airflow's envelopes, with extra keys for what those omit."""

import sys
from datetime import date, datetime, time, timedelta
from typing import Any

import msgspec

from dagwire.values.wire_format import FOLD, NANOSECONDS, WALL_CLOCK, EncodingError, build_envelope


def encode_time_value(value: Any, use_envelopes: bool) -> Any:
    if value != value:
        raise EncodingError("is NaT, which JSON cannot hold; send None instead")
    nanoseconds, has_nanosecond_unit = 0, False
    if not isinstance(value, date | timedelta):
        # In such a unit NumPy's value equals no datetime, even if `nanoseconds` is 0.
        has_nanosecond_unit = isinstance(value.item(), int)
        value, nanoseconds = split_numpy_time(value)
    elif type(value) not in (date, datetime, timedelta):
        nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
        value = _convert_to_stdlib_type(value)
    if not use_envelopes:
        if isinstance(value, datetime) and nanoseconds:
            text = value.isoformat(timespec="microseconds")
            return f"{text[:26]}{nanoseconds:03}{text[26:]}"
        return value.isoformat() if isinstance(value, date) else msgspec.to_builtins(value)
    if isinstance(value, datetime):
        data = build_envelope("datetime.datetime", 2, _build_datetime_data(value))
    elif isinstance(value, date):
        data = build_envelope("datetime.date", 2, value.isoformat())
    elif abs(value.days) < timedelta.max.days and timedelta(seconds=value.total_seconds()) == value:
        data = build_envelope("datetime.timedelta", 2, value.total_seconds())
    else:
        raise EncodingError("is a timedelta that Airflow's float of seconds cannot hold exactly; send it as text")
    return data | {NANOSECONDS: nanoseconds} if nanoseconds or has_nanosecond_unit else data


def split_numpy_time(value: Any) -> tuple[date | timedelta, int]:
    """Split `value`, a datetime64 or timedelta64, into a Python value and the remaining nanoseconds."""
    unit, code = sys.modules["numpy"].datetime_data(value.dtype)[0], value.dtype.kind
    if unit in ("ns", "ps", "fs", "as"):
        if (as_nanoseconds := value.astype(f"{code}8[ns]")) == value:
            microseconds, nanoseconds = divmod(int(as_nanoseconds.astype("int64")), 1000)
            duration = timedelta(microseconds=microseconds)
            return duration if code == "m" else datetime(1970, 1, 1) + duration, nanoseconds
    elif isinstance(python_value := value.item(), date | timedelta):
        return python_value, 0
    raise EncodingError(f"is a {value.dtype} that Python's dates and durations cannot hold; send it as a str")


def _convert_to_stdlib_type(value: Any) -> Any:
    """Convert `value`, an instance of a subclass, to a date, datetime or timedelta.

    Subclasses have other arithmetic: pandas treats a naive time as UTC, and pendulum's years are not days.
    """
    try:
        if isinstance(value, datetime):
            day = date(value.year, value.month, value.day)
            time_of_day = time(value.hour, value.minute, value.second, value.microsecond, fold=value.fold)
            return datetime.combine(day, time_of_day, value.tzinfo)
        if isinstance(value, date):
            return date(value.year, value.month, value.day)
        if hasattr(value, "nanoseconds"):
            return timedelta(value.days, value.seconds, value.microseconds)
        return timedelta.__add__(timedelta(), value)
    except (ValueError, OverflowError):
        raise EncodingError("is outside the range of Python's dates and durations; send it as text") from None


def _build_datetime_data(value: datetime) -> dict[str, Any]:
    offset = value.utcoffset()
    zone_name = getattr(value.tzinfo, "key", None)
    zone: list[object] | None = None
    if offset is not None:
        zone_class = "zoneinfo.ZoneInfo" if zone_name else "pendulum.tz.timezone.FixedTimezone"
        zone = [zone_name or int(offset.total_seconds()) or "UTC", zone_class, 1, True]
    try:
        timestamp = value.timestamp()
        restored = datetime.fromtimestamp(timestamp, value.tzinfo)
    except (ValueError, OverflowError, OSError):
        restored = None
    if restored is None or restored.microsecond != value.microsecond:
        raise EncodingError("is a datetime that Airflow's float timestamp cannot hold exactly; send it as text")
    data: dict[str, Any] = {"timestamp": timestamp, "tz": zone and build_envelope("builtins.tuple", 1, zone)}
    # A timestamp gives another hour to a reader in another zone, and for a time in a DST gap.
    if offset is None or (zone_name and restored != value):
        data |= {WALL_CLOCK: value.replace(tzinfo=None).isoformat(), FOLD: value.fold}
    return data
