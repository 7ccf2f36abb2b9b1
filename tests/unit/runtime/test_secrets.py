"""Tests that masking replaces only leaf values, even if a secret equals a key or an identifier."""

import json

import pytest

from dagwire.runtime.ipc.recording import is_recorded_match
from dagwire.testing import Kit
from tests.support.cli import run_cli, run_dag_as_json
from tests.support.peer import build_parse_request, build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

RESERVED_IDENTIFIERS = [
    "postgres",
    "value",
    "xcomref",
    "return_value",
    "success",
    "operator",
    "dict",
    "taskgroup",
    "manual",
]
IDENTIFIER_SECRETS_ENV = {
    f"AIRFLOW_CONN_C{n}": f"http://u:{identifier}@h" for n, identifier in enumerate(RESERVED_IDENTIFIERS)
}
IDENTIFIER_SECRETS_ENV["AIRFLOW__LOGGING__MIN_LENGTH_MASKED_SECRET"] = "4"
MAPPED_DAG_SOURCE = SCRIPTS.define_mapped_dag()


def get_serialized_dag(transcript):
    (parse_result,) = transcript.get_requests("DagFileParsingResult")
    assert not parse_result.get("import_errors")
    return parse_result["serialized_dags"][0]["data"]


def test_secrets_equal_to_identifiers_do_not_alter_the_serialized_dag_or_the_run(run, script):
    assert get_serialized_dag(
        run(MAPPED_DAG_SOURCE, build_parse_request(), env=IDENTIFIER_SECRETS_ENV)
    ) == get_serialized_dag(run(MAPPED_DAG_SOURCE, build_parse_request()))
    state, tasks = run_dag_as_json(script(MAPPED_DAG_SOURCE)[-1], env=IDENTIFIER_SECRETS_ENV)
    assert state == "success"
    assert {"list_postgres_tables", "copy[1]", "pairs[1]"} <= tasks.keys()
    assert tasks["use"]["return_value"] == {"value": "***"}


def test_secret_is_masked_in_display_only_dag_fields(run):
    source = SCRIPTS.set_display_fields_to_secret()
    text = json.dumps(get_serialized_dag(run(source, build_parse_request(), env={"AIRFLOW_VAR_API_KEY": "hunter22"})))
    assert "hunter22" not in text
    assert "***" in text


def test_airflow_masking_settings_apply_to_logs_and_rendered_fields(run):
    source = SCRIPTS.raise_error_with_secret()
    env = {"AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES": "pin", "AIRFLOW__LOGGING__MIN_LENGTH_MASKED_SECRET": "3"}
    replies = {"GetVariable": {"type": "VariableResult", "key": "door_pin", "value": "zq7x"}}
    transcript = run(source, build_startup(), replies, env=env | {"AIRFLOW_CONN_DB": "http://h?pin=zq8x"})
    assert transcript.get_requests("SetRenderedFields")[0]["rendered_fields"] == {"text": "*** ***"}
    assert transcript.state == "failed"
    assert "zq7x" not in repr(transcript.records)
    assert "zq8x" not in repr(transcript.records)


def test_password_is_masked_when_masking_by_name_is_disabled(run):
    source = SCRIPTS.read_secrets()
    env = {"AIRFLOW__CORE__HIDE_SENSITIVE_VAR_CONN_FIELDS": "False", "AIRFLOW_CONN_E": "http://u:from-env@h"}
    replies = {
        "GetConnection": {"type": "ConnectionResult", "conn_id": "c", "conn_type": "http", "password": "hunter22"},
        "GetVariable": {"type": "VariableResult", "key": "token", "value": "in-clear"},
    }
    transcript = run(source, answers=replies, env=env)
    assert [request["value"] for request in transcript.get_requests("MaskSecret")] == ["from-env", "hunter22"]


@pytest.mark.parametrize("password", ["value", "return_value", "manual", "SetXCom", "postgres"])
def test_recording_replays_when_the_password_equals_an_identifier(script, tmp_path, password):
    source = SCRIPTS.read_connection_extra()
    entry = script(source)[-1]
    connection = f"postgres=postgres://u:{password}@h?pwd=hunter22"
    run_cli("run", entry, "--conn", connection, "--record", tmp_path / "r")
    (recording,) = (tmp_path / "r").glob("postgres.read_postgres.*")
    assert '"password": "***"' in recording.read_text()
    assert "hunter22" not in recording.read_text()
    Kit().replay(recording, entry)


def test_masked_part_of_a_recorded_request_matches_any_text():
    recorded = {"value": ["list_***_tables", "***", 1]}
    assert is_recorded_match(recorded, {"value": ["list_postgres_tables", 54321, 1]})
    assert is_recorded_match('{"db":"***"}', '{"db": "postgres"}')
    assert not is_recorded_match(recorded, {"value": ["drop_postgres_tables", "x", 1]})
    assert not is_recorded_match(recorded, {"value": ["list_postgres_tables", "x", 2]})
