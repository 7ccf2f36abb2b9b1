"""Tests of the async client in a task body that runs trio."""

import pytest

from tests.support.peer import FakeSupervisor, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

REPLIES = {"GetVariable": lambda request: {"type": "VariableResult", "key": "k", "value": request["key"]}}


@pytest.mark.parametrize("uses_anyio", [False, True])
def test_async_client_supports_concurrent_calls_under_trio(run, uses_anyio):
    source = SCRIPTS.make_concurrent_calls(uses_anyio=uses_anyio)
    transcript = run(source, answers=REPLIES)
    assert transcript.result == {key: key for key in "abc"}
    assert "Warning" not in transcript.text


def test_cancelled_scope_sends_no_further_requests_and_a_late_reply_is_ignored(script):
    source = SCRIPTS.cancel_client_call()
    with FakeSupervisor(script(source)) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        for request_id, request in [supervisor.receive_request(), supervisor.receive_request()]:
            supervisor.send_bytes(encode_frame(request_id, supervisor.handle_request(request, REPLIES), None))
        transcript = supervisor.serve_requests()
    assert transcript.result == "next"
    assert [request["key"] for request in transcript.get_requests("GetVariable")] == ["slow", "next"]


@pytest.mark.parametrize("blocks_loop", [False, True])
def test_timeout_cancels_trio_run_and_cleanup_can_call_the_client(run, blocks_loop):
    source = SCRIPTS.exceed_timeout(blocks_loop=blocks_loop)
    transcript = run(source)
    assert "timed out" in transcript.failure
    assert transcript.xcoms == {"cleaned": True}
