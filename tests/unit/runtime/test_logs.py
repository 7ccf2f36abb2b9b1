import json
import select

import pytest

from tests.support.peer import FakeSupervisor, build_parse_request, build_startup, encode_frame
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def dump_masked_values(transcript):
    return json.dumps([request["value"] for request in transcript.get_requests("MaskSecret")])


def test_every_logging_api_preserves_the_level_and_logs_once(run, transport):
    source = SCRIPTS.call_all_logging_apis()
    transcript = run(source, transport=transport)
    levels = {"root info": "info", "lib warning": "warning", "a warned line": "warning", "ctx critical": "critical"}
    levels |= {"bound error": "error", "own structlog": "warning"}
    assert {event: transcript.get_record(event)["level"] for event in levels} == levels
    assert [transcript.get_record("lib warning")["rows"], transcript.get_record("bound error")["batch"]] == [3, 5]
    assert "hidden" not in transcript.text
    assert transcript.stdout == "printed\n"
    assert transport == "fd0" or transcript.stderr == ""


def test_airflow_log_level_settings_are_applied(run):
    source = SCRIPTS.log_in_namespaces()
    env = {"AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING", "AIRFLOW__LOGGING__NAMESPACE_LEVELS": "loud=DEBUG, x=y"}
    assert [record["event"] for record in run(source, env=env).records] == ["loud"]


def test_invalid_text_and_unserializable_values_are_logged(run):
    source = SCRIPTS.log_unserializable_values()
    transcript = run(source)
    record = transcript.get_record("odd \\ud800")
    assert transcript.state == "success"
    assert transcript.stdout == "\ufffd\n\\ud800\n"
    assert [record[name] for name in ("mean", "data", "big", "loop")] == ["nan", r"b'\xff'", str(2**70), ["..."] * 2]


def test_fields_that_would_crash_the_supervisor_are_renamed(run):
    record = run(
        "def run_task(ctx: Context): ctx.log.info('hi', msg=1, self=2, target=3, level=4, timestamp=5)"
    ).get_record("hi")
    assert [record[f"{name}_"] for name in ("msg", "self", "target", "level", "timestamp")] == [1, 2, 3, 4, 5]
    assert record["level"] == "info"
    assert not {"msg", "self", "target"} & record.keys()


def test_log_lines_are_delivered_after_sigkill(run):
    source = SCRIPTS.log_and_crash()
    transcript = run(source)
    assert all(line in transcript.text for line in ("at import", "printed", "logged"))
    assert transcript.outcomes == []


LOG_WRITER_SOURCE = SCRIPTS.define_log_writer()


def get_line_numbers(transcript):
    return [record["n"] for record in transcript.records if "n" in record]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_outcome_waits_for_a_slow_log_reader_unless_the_task_is_stopped(script, is_stopped):
    with FakeSupervisor(script(LOG_WRITER_SOURCE + "run_task = write_log_lines")) as supervisor:
        supervisor.reads_logs.clear()
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.wait_for_output("written")
        assert not select.select([supervisor.comm], [], [], 0.5)[0]
        if is_stopped:
            supervisor.send_sigterm()
            assert select.select([supervisor.comm], [], [], 30)[0]
        supervisor.reads_logs.set()
        assert get_line_numbers(supervisor.serve_requests()) == list(range(8000))


def test_unread_lines_are_delivered_after_exit(script):
    with FakeSupervisor(script(LOG_WRITER_SOURCE + SCRIPTS.write_logs_in_callback())) as supervisor:
        supervisor.reads_logs.clear()
        supervisor.send_bytes(encode_frame(0, build_startup(), None))
        supervisor.send_bytes(encode_frame(supervisor.receive_request()[0], None, None))
        supervisor.process.wait(30)
        supervisor.reads_logs.set()
        assert get_line_numbers(supervisor.wait_for_exit()) == list(range(8000))


def test_traceback_has_the_exception_chain_and_no_locals(run):
    source = SCRIPTS.raise_chained_exception()
    stacks = run(source).get_record("failed")["exception"]
    assert [(stack["exc_type"], stack["frames"][-1]["name"]) for stack in stacks] == [
        ("ValueError", "run_task"),
        ("KeyError", "run_task"),
    ]
    assert "a local" not in json.dumps(stacks)


def test_get_connection_masks_secrets_in_extra(run):
    extra = json.dumps({"region": "north-1", "auth": {"apiToken": "tok/en-123"}})
    connection = {
        "type": "ConnectionResult",
        "conn_id": "c",
        "conn_type": "http",
        "password": "pa55word",
        "extra": extra,
    }
    transcript = run(
        "def run_task(ctx: Context): return repr(ctx.client.get_connection('c'))", answers={"GetConnection": connection}
    )
    masked_values = transcript.get_requests("MaskSecret")[0]["value"]
    assert {"pa55word", "tok/en-123", "tok%2Fen-123"} <= set(masked_values)
    assert "north-1" not in masked_values
    assert transcript.result == "Connection(conn_id='c', conn_type='http', password='***', extra='***')"


@pytest.mark.parametrize("as_json", [True, False])
def test_password_inside_a_json_variable_is_masked(run, as_json):
    env = {"AIRFLOW_VAR_DB": '{"user": "reader", "password": "hunter22"}'}
    transcript = run(f"def run_task(ctx: Context): ctx.client.get_variable('db', deserialize_json={as_json})", env=env)
    assert transcript.get_requests("MaskSecret")[0]["value"] == "hunter22"


def test_secret_is_masked_in_retry_reason_and_import_error(run):
    env = {"AIRFLOW_VAR_API_KEY": "first-line\nsecond-line"}
    raise_statement = "raise ValueError(repr(get_client().get_variable('api_key')))"
    reason = run(f"def run_task(): {raise_statement}", env=env).outcome["retry_reason"]
    assert reason.startswith("ValueError")
    assert "-line" not in reason
    (text,) = run(raise_statement, build_parse_request(), env=env).requests[-1]["import_errors"].values()
    assert text.endswith("ValueError: '***'")


def test_mask_secret_sends_the_value_to_the_supervisor(run):
    assert (
        dump_masked_values(run("def run_task(ctx: Context): ctx.client.mask_secret('opensesame')", build_startup()))
        == '["opensesame"]'
    )


def test_secret_is_masked_in_rendered_fields_map_label_and_serialized_dag(run):
    source = SCRIPTS.render_secret_in_template()
    env = {"AIRFLOW_VAR_API_KEY": "first-line\nsecond-line"}
    task_transcript, parse_transcript = (
        run(source, build_startup(ti={"map_index": 0}), env=env),
        run(source, build_parse_request(), env=env),
    )
    assert task_transcript.get_requests("SetRenderedFields")[0]["rendered_fields"] == {"key": "Bearer ***"}
    assert task_transcript.outcome["rendered_map_index"] == "Bearer ***"
    assert "-line" not in repr(
        [request for request in task_transcript.requests + parse_transcript.requests if request["type"] != "MaskSecret"]
    )
