"""Test that `dagwire.clock` returns the real time while freezegun freezes time."""

import importlib
import time
from datetime import UTC, datetime

from freezegun import freeze_time

from dagwire import clock


def test_clock_returns_real_time_when_imported_while_time_is_frozen():
    test_start = datetime.now(UTC)
    with freeze_time("2001-02-03"):
        timestamps = [clock.get_utc_now(), importlib.reload(clock).get_utc_now()]
        start_time = clock.get_monotonic_time()
        time.sleep(0.01)
        assert clock.get_monotonic_time() > start_time
    assert all(type(timestamp) is datetime and test_start <= timestamp <= datetime.now(UTC) for timestamp in timestamps)
