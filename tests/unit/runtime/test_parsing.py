import json
import subprocess

import pytest

from tests.support.peer import build_parse_request
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

REQUEST_TYPES = ["DagFileParseRequest", "TaskHandlerParseRequest"]


def test_dag_fileloc_is_the_file_that_airflow_launches(run, transport):
    transcript = run(SCRIPTS.define_dag_with_empty_task(), build_parse_request(), transport=transport)
    (dag,) = (serialized["data"]["dag"] for serialized in transcript.requests[0]["serialized_dags"])
    assert dag["fileloc"] == "/dags/team/app"
    assert dag["relative_fileloc"] == "team/app"
    assert transcript.code == 0


@pytest.mark.parametrize("request_type", REQUEST_TYPES)
def test_variables_and_connections_can_be_read_during_a_parse(run, request_type):
    source = "print(get_client().get_variable('k'), get_client().get_connection('c').host)"
    replies = {
        "GetVariable": {"type": "VariableResult", "key": "k", "value": "v"},
        "GetConnection": {"type": "ConnectionResult", "conn_id": "c", "conn_type": "http", "host": "h"},
    }
    assert run(source, build_parse_request(request_type), replies).stdout == "v h\n"


@pytest.mark.parametrize("request_type", REQUEST_TYPES)
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("sys.exit(0)", "SystemExit"),
        ("get_client().xcom_push('k', 1)", "xcom_push() works only inside a task"),
        ("get_client().get_dag_run_state('d', 'r')", "cannot be sent while Airflow"),
        ("dag = Dag('d', schedule='61 * * * *')", "is not a cron expression"),
    ],
)
def test_bundle_exception_is_reported_as_an_import_error_in_user_code(run, request_type, source, message):
    transcript = run(source, build_parse_request(request_type))
    (parse_result,) = transcript.requests
    text = parse_result["import_errors"]["team/app"]
    assert message in text
    assert "entry0.py" in text
    assert "src/dagwire" not in text
    assert transcript.code == 0


def test_manifest_lists_native_tasks_and_handlers(script):
    python, *_, entry = script(SCRIPTS.define_dag_and_handler())
    manifest = json.loads(subprocess.check_output([python, entry, "--airflow-metadata"]))
    assert manifest["dags"] == {"d": {"tasks": ["t"]}, "n": {"tasks": ["e"]}}
    assert manifest["airflow_bundle_metadata_version"] == "1.0"
    assert manifest["sdk"]["language"] == "python"
