"""The system clock, unaffected by time mocking in a task or its test.

freezegun replaces `datetime`, `time.time` and `time.monotonic` in every module, possibly before this one is imported.
It does not patch `clock_gettime` or bound methods.
"""

import time
from datetime import UTC, datetime

from dagwire.protocol.message import get_builtin_datetime_class

_from_timestamp = get_builtin_datetime_class().fromtimestamp


def get_utc_now() -> datetime:
    """Return the current time as a built-in `datetime` in UTC."""
    return _from_timestamp(time.clock_gettime(time.CLOCK_REALTIME), UTC)


def get_monotonic_time() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)
