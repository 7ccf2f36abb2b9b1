"""Tests of the runtime and `Kit` while freezegun freezes time."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pandas as pd
import pendulum
import pytest
from msgspec import msgpack

from dagwire.protocol.message import encode_request
from dagwire.protocol.outcomes import TaskState
from tests.support.peer import NOW
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

pytestmark = pytest.mark.waits

PARAMETRIZE_FREEZE_PHASE = pytest.mark.parametrize("freezes_at_import", [True, False], ids=["import", "body"])


@pytest.mark.parametrize("timestamp", [pendulum.instance(NOW).in_timezone("Asia/Tokyo"), pd.Timestamp(NOW)])
def test_request_encodes_a_datetime_subclass(timestamp):
    assert msgpack.decode(encode_request(TaskState("failed", timestamp)))["end_date"] == NOW


@PARAMETRIZE_FREEZE_PHASE
@pytest.mark.parametrize("is_async", [False, True])
def test_log_client_and_outcome_use_the_real_time(run, freezes_at_import, is_async):
    source = SCRIPTS.log_and_call_client(freezes_at_import=freezes_at_import, is_async=is_async)
    previous_run = {
        "dag_id": "d",
        "run_id": "r",
        "run_type": "manual",
        "state": "success",
        "run_after": NOW.isoformat(),
    }
    replies = {
        "GetPreviousDagRun": {"type": "PreviousDagRunResult", "dag_run": previous_run},
        "GetDRCount": {"type": "DRCount", "count": 1},
    }
    transcript = run(source, answers=replies)
    assert transcript.result == str(NOW)
    assert transcript.get_requests("GetDRCount")[0]["logical_dates"] == [datetime(2001, 2, 3, tzinfo=UTC)]
    log_times = [datetime.fromisoformat(transcript.get_record(text)["timestamp"]) for text in ("frozen", "by logging")]
    assert all(
        datetime.now(UTC) - timestamp < timedelta(hours=1) for timestamp in [transcript.outcome["end_date"], *log_times]
    )


@PARAMETRIZE_FREEZE_PHASE
@pytest.mark.parametrize("is_async", [False, True])
def test_timeout_fires_and_kills_a_child_that_ignores_sigterm(run, freezes_at_import, is_async):
    source = SCRIPTS.exceed_timeout(freezes_at_import=freezes_at_import, is_async=is_async)
    transcript = run(source)
    assert "timed out" in transcript.failure
    assert (transcript.code, transcript.survivors) == (0, [])


@pytest.mark.parametrize("imports", ["import dagwire.testing\n", ""], ids=["imported before", "imported while frozen"])
def test_kit_calls_a_task_while_time_is_frozen(imports):
    source = imports + SCRIPTS.call_task_with_kit()
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert process.stdout == "in 2001\nin 2001\n", process.stderr
