"""Fault injection at each frame of each recorded fixture, on each transport, for `def` and `async def` tasks."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.fixtures import BUNDLE_COMMAND, FIXTURE_NAMES, load_fixture, receive_recorded_request
from tests.support.peer import TRANSPORTS, FakeSupervisor, build_error_response, build_startup, encode_frame

pytestmark = pytest.mark.waits

FAULTS = {
    "close": lambda supervisor, request_id, data: supervisor.close(),
    "truncated frame": lambda supervisor, request_id, data: (
        supervisor.send_bytes(data[: len(data) // 2]),
        supervisor.close(),
    ),
    "invalid frame": lambda supervisor, request_id, data: supervisor.send_bytes(
        b"\x00\x00\x10\x00HTTP/1.1 502 Bad Gateway\r\n"
    ),
    "unknown id": lambda supervisor, request_id, data: supervisor.send_bytes(
        encode_frame(request_id + 1000, None, None)
    ),
    "error reply": lambda supervisor, request_id, data: supervisor.send_bytes(
        encode_frame(request_id, None, build_error_response("API_SERVER_ERROR", status_code=500))
    ),
    "SIGTERM": lambda supervisor, request_id, data: (
        supervisor.send_sigterm(),
        time.sleep(0.05),
        supervisor.send_bytes(data),
    ),
}


def inject_fault_and_assert_outcome(name, fault, frame_index, transport, async_bodies):
    """Inject `fault` at `frame_index`, where 0 is the first frame and N is the reply to the Nth request."""
    fixture = load_fixture(name)
    replies = [(fixture["first"], None)] + [(exchange["body"], exchange["error"]) for exchange in fixture["exchanges"]]
    with FakeSupervisor(BUNDLE_COMMAND, transport, {"ASYNC_BODIES": async_bodies}) as supervisor:
        for index, reply in enumerate(replies[: frame_index + 1]):
            request_id = receive_recorded_request(supervisor)[0] if index else 0
            if index < frame_index:
                supervisor.send_bytes(encode_frame(request_id, *reply))
        had_succeeded = bool(supervisor.transcript.get_requests("SucceedTask"))
        FAULTS[fault](supervisor, request_id, encode_frame(request_id, *reply))
        transcript = supervisor.serve_requests()  # raises unless the process exits without being killed
    case = name, fault, frame_index, transport, async_bodies, transcript.text
    terminal_requests = transcript.outcomes + [
        request for request in transcript.requests if request["type"].endswith("ParsingResult")
    ]
    assert len(terminal_requests) <= 1, case
    assert transcript.survivors == [], case
    assert bool(transcript.get_requests("SucceedTask")) == had_succeeded, case
    assert "finished" in transcript.stdout or not had_succeeded, case
    assert terminal_requests or transcript.code != 0, case
    assert "still running" not in transcript.text, case
    assert "Traceback" not in transcript.stderr, case


@pytest.fixture(scope="module")
def delayed_reply_future():
    """Future of a task run whose reply is delayed by 61 seconds, executed concurrently with the other tests."""

    def run_task_with_delayed_reply():
        with FakeSupervisor(BUNDLE_COMMAND) as supervisor:
            supervisor.send_bytes(
                encode_frame(0, build_startup("scale", dag_id="recorded_stub", arguments={"numbers": [1]}), None)
            )
            request_id, request = supervisor.receive_request()
            time.sleep(61)
            supervisor.send_bytes(encode_frame(request_id, supervisor.handle_request(request, {}), None))
            return supervisor.serve_requests()

    with ThreadPoolExecutor(1) as executor:
        yield executor.submit(run_task_with_delayed_reply)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_fault_at_any_frame_terminates_the_process_without_false_success(name, fault, delayed_reply_future):
    cases = list(
        itertools.product(range(len(load_fixture(name)["exchanges"]) + 1), [*TRANSPORTS, "warm"], ["", "async"])
    )
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda case: inject_fault_and_assert_outcome(name, fault, *case), cases))


def test_reply_delayed_by_a_minute_is_accepted(delayed_reply_future):
    assert delayed_reply_future.result().result == {"total": 2}
