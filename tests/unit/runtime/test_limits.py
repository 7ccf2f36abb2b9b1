"""Tests that values above a size limit are rejected with a reason, in a process limited to 1 GB of memory."""

import pytest

from tests.support.peer import FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

LIMIT_MEMORY = SCRIPTS.limit_memory()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("'x' * 300_000_000", "takes at least 300,000,000 bytes"),
        ("['x' * 1_000_000] * 100_000", "takes at least 100,000,000,000 bytes"),
        ("range(10**12)", "more than 8,388,608 items"),
        ("[[[0] * 1000] * 1000] * 1000", "more than 8,388,608 items"),
        ("(x := []).append(x) or x", "or contains itself"),
    ],
)
def test_oversized_value_is_rejected(run, expression, message):
    transcript = run(LIMIT_MEMORY + f"def run_task(): return {expression}")
    assert message in transcript.failure
    assert not transcript.xcoms


def encode_xcom_reply(value):
    body = b"\x93\x01\x83\xa4type\xaaXComResult\xa3key\xa1k\xa5value" + value + b"\xc0"
    return len(body).to_bytes(4, "big") + body


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xff\xff\xff",
        encode_xcom_reply(b"\xdd\xff\xff\xff\xff"),
        encode_xcom_reply(b"\xdb\x7f\xff\xff\xff"),
        encode_xcom_reply(b"\x91" * 200_000 + b"\x01"),
    ],
    ids=["frame length", "array length", "string length", "nesting"],
)
def test_malformed_reply_is_rejected(script, data):
    with FakeSupervisor(script(f"{LIMIT_MEMORY}def run_task(ctx: Context): ctx.client.xcom_pull('up')")) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.receive_request()
        supervisor.send_bytes(data)
        transcript = supervisor.serve_requests()
    assert transcript.code == 1
    assert "the peer " in transcript.text
    assert "MemoryError" not in transcript.text


@pytest.mark.parametrize("value", ["'x' * 2**26", "[[0] * 1024] * 2048"])
def test_value_that_would_time_out_the_api_is_rejected_unless_the_limit_is_raised(run, value):
    transcript = run(f"def run_task(): return {value}")
    assert "storage_path()" in transcript.failure
    assert not transcript.xcoms
    assert run(f"def run_task(): return {value}", env={"DAGWIRE_MAX_XCOM_BYTES": "70000000"}).state == "success"


def test_result_with_100_000_records_is_stored(run):
    transcript = run("def run_task(): return [dict.fromkeys('abcdefghijkl', n) for n in range(100_000)]")
    assert len(transcript.result) == 100_000


def test_api_timeout_is_reported_as_a_timeout(run):
    detail = {"status_code": None, "message": "timed out", "exception_type": "ReadTimeout"}
    replies = {"SetXCom": {"type": "ErrorResponse", "error": "API_SERVER_ERROR", "detail": detail}}
    transcript = run("def run_task(): return 1", answers=replies)
    assert "SetXCom timed out" in transcript.failure
    assert "refused" not in transcript.failure


def test_task_maps_over_an_array_of_any_dtype(run):
    source = SCRIPTS.map_over_array()
    assert run(source).result == [1, 1]
