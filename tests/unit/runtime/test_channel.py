import subprocess
import time

import pytest

from tests.support.peer import ErrorReply, FakeSupervisor, build_parse_request, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

READ_VARIABLE_SOURCE = SCRIPTS.read_large_variable()


def build_variable_reply(request):
    return {"type": "VariableResult", "key": request["key"], "value": f"value of {request['key']}"}


def test_large_reply_is_reassembled_from_small_chunks(script, transport):
    with FakeSupervisor(script(READ_VARIABLE_SOURCE), transport) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        data = encode_frame(
            supervisor.receive_request()[0], {"type": "VariableResult", "key": "big", "value": "x" * 2_000_000}, None
        )
        for offset in range(8):
            supervisor.send_bytes(data[offset : offset + 1])
            time.sleep(0.01)
        for offset in range(8, len(data), 37):
            supervisor.send_bytes(data[offset : offset + 37])
        assert supervisor.serve_requests().result == 2_000_000


def test_end_of_stream_inside_a_frame_is_an_error(script, transport):
    with FakeSupervisor(script(READ_VARIABLE_SOURCE), transport) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.send_bytes(
            encode_frame(supervisor.receive_request()[0], build_variable_reply({"key": "big"}), None)[:-3]
        )
        supervisor.close()
        transcript = supervisor.wait_for_exit()
    assert transcript.code == 1
    assert "in the middle of a frame" in transcript.text


def test_parse_result_with_20000_tasks_is_sent(run):
    transcript = run(SCRIPTS.define_large_dag(), build_parse_request())
    assert len(transcript.requests[0]["serialized_dags"][0]["data"]["dag"]["tasks"]) == 20_000


def test_xcom_with_1000_nested_lists_is_pushed(run):
    assert run("def run_task(): return [list(range(100))] * 1000").result == [list(range(100))] * 1000


def test_xcom_of_300_mb_is_rejected_before_it_is_sent(run):
    transcript = run('def run_task(ctx: Context): ctx.client.xcom_push("dump", "x" * 300_000_000)')
    assert all(part in transcript.failure for part in ("'dump'", "300,000,000 bytes", "DAGWIRE_MAX_XCOM_BYTES"))
    assert not transcript.xcoms


def test_environment_variable_sets_the_xcom_size_limit(run):
    assert "limit of 10." in run('def run_task(): return "x" * 11', env={"DAGWIRE_MAX_XCOM_BYTES": "10"}).failure


def test_concurrent_sync_and_async_calls_receive_matching_replies(run, transport):
    source = SCRIPTS.interleave_sync_and_async_calls()
    transcript = run(source, answers={"GetVariable": build_variable_reply}, transport=transport)
    assert transcript.result == [[f"value of {prefix}{n}" for n in range(30)] for prefix in "abc"]


def test_sync_call_completes_while_an_event_loop_with_pending_calls_is_paused(run):
    source = SCRIPTS.call_client_with_paused_loop()
    assert run(source, answers={"GetVariable": build_variable_reply}).result == ["value of b", "value of a"]


def test_channel_accepts_replies_out_of_order_and_after_cancellation(script):
    source = SCRIPTS.cancel_client_call()
    with FakeSupervisor(script(source)) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        for request_id, request in reversed([supervisor.receive_request() for _ in range(3)]):
            supervisor.send_bytes(encode_frame(request_id, build_variable_reply(request), None))
        assert supervisor.serve_requests().result == ["value of b", "value of c"]


@pytest.mark.parametrize("call", ["set_variable('k', 'v')", "xcom_push('k', 1)", "get_variable('k', default=1)"])
def test_client_raises_on_http_404_from_the_api_server(run, call):
    error_replies = dict.fromkeys(["PutVariable", "SetXCom", "GetVariable"], ErrorReply(404))
    assert "'status_code': 404" in run(f"def run_task(ctx: Context): ctx.client.{call}", answers=error_replies).failure


def test_process_exits_with_an_error_on_an_unknown_first_frame(run, transport):
    transcript = run(READ_VARIABLE_SOURCE, {"type": "Hello"}, transport=transport)
    assert transcript.code == 1
    assert "'Hello', not one of StartupDetails" in transcript.stderr


def test_waiting_for_the_first_frame_times_out(script, transport):
    python, *_, entry = script(READ_VARIABLE_SOURCE)
    source = SCRIPTS.shorten_first_frame_timeout(entry=entry)
    with FakeSupervisor([python, "-c", source], transport) as supervisor:
        transcript = supervisor.wait_for_exit()
    assert transcript.code == 1
    assert "no first frame came" in transcript.stderr


@pytest.mark.parametrize("action", ["exit(3)", "subprocess.run(['cat'], check=True), 1 / 0", "input()"])
def test_failure_is_reported_when_the_task_uses_stdin_under_fd0(run, action):
    assert run(f"def run_task(): {action}", transport="fd0").state == "failed"


def test_directly_executed_script_can_call_the_client_during_import(script, transport):
    python, *_, entry = script(SCRIPTS.call_client_during_import())
    with FakeSupervisor([python, entry], transport) as supervisor:
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        assert supervisor.serve_requests({"GetVariable": build_variable_reply}).result == "value of k"


def test_script_started_without_a_supervisor_prints_usage(script):
    python, *_, entry = script(READ_VARIABLE_SOURCE)
    process = subprocess.run([python, entry], stdin=subprocess.PIPE, capture_output=True, text=True, check=False)
    assert process.returncode == 2
    assert process.stderr.startswith("usage: entry0.py --comm")


def test_fields_from_a_newer_airflow_are_ignored(run):
    startup_details = build_startup(ti={"new_field": 1}, dag_run={"new_field": {}}, new_field=[1]) | {"new_field": None}
    transcript = run(
        READ_VARIABLE_SOURCE, startup_details, {"GetVariable": build_variable_reply({"key": "big"}) | {"new_field": 2}}
    )
    assert transcript.result == len("value of big")
