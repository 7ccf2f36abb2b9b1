"""Tests of Airflow deployment settings: supported settings are applied, and unsupported ones raise an error."""

import getpass
from datetime import UTC, datetime, timedelta

import msgpack
import pytest

from tests.support.peer import build_error_response, build_parse_request, build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

OBJECT_STORE = {
    "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
    "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": "s3://lake@bucket/xcoms/",
}
CUSTOM_XCOM_BACKEND = {"AIRFLOW__CORE__XCOM_BACKEND": "team.Backend"}
XCOM_THRESHOLD = {"AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "20"}
STATE_OBJECT_STORE = {
    "AIRFLOW__WORKERS__STATE_STORE_BACKEND": "airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend"
}
STATE_THRESHOLD = {"AIRFLOW__COMMON_IO__STATE_STORE_OBJECTSTORAGE_THRESHOLD": "20"}
WORKER_SECRETS = {"AIRFLOW__WORKERS__SECRETS_BACKEND": "team.Vault"}
SHARED_SECRETS = {"AIRFLOW__SECRETS__BACKEND": "team.Vault"}
UPSTREAM_STARTUP = build_startup(arg_bindings=[{"name": "a", "kind": "xcom", "task_id": "up"}])
VARIABLE_REPLIES = {"GetVariable": {"type": "VariableResult", "key": "k", "value": "stored"}}
GET_OWNER_SOURCE = "def run_task(): return os.environ['AIRFLOW_CTX_DAG_OWNER']"


@pytest.mark.parametrize(
    ("text", "env", "owner"),
    [
        ("[operators]\ndefault_owner = 100%% $WHO\n", {}, "100% zoé"),
        ("\ufeff[operators]\r\n# default_owner = x\r\nDefault_Owner: zoé\r\n", {}, "zoé"),
        ("[operators]\ndefault_owner = file\n", {"AIRFLOW__OPERATORS__DEFAULT_OWNER": "variable"}, "variable"),
        ("[operators]\ndefault_owner = file\n", {"DAGWIRE_LOCAL": "run"}, "airflow"),
        ("[operators]\ndefault_owner = file\n", {"AIRFLOW_CONFIG": "/nowhere.cfg"}, "airflow"),
    ],
)
def test_environment_overrides_the_config_file_which_only_workers_read(run, tmp_path, text, env, owner):
    (tmp_path / "airflow.cfg").write_text(text, newline="")
    assert run(GET_OWNER_SOURCE, env={"AIRFLOW_HOME": str(tmp_path), "WHO": "zoé", **env}).result == owner


def test_invalid_setting_fails_only_the_tasks_that_use_it(run):
    env = {"AIRFLOW__SENSORS__DEFAULT_TIMEOUT": "long"}
    assert run(GET_OWNER_SOURCE, env=env).state == "success"
    source = SCRIPTS.define_sensor_task(result=True)
    assert "[sensors] default_timeout is 'long'" in run(source, env=env).failure


def test_default_timeout_settings_apply_to_tasks(run):
    env = {"AIRFLOW__CORE__DEFAULT_TASK_EXECUTION_TIMEOUT": "70", "AIRFLOW__SENSORS__DEFAULT_TIMEOUT": "0"}
    assert run(GET_OWNER_SOURCE, env=env).get_requests("SetExecutionTimeout")[0]["timeout_seconds"] == 70
    assert not run(SCRIPTS.disable_execution_timeout() + GET_OWNER_SOURCE, env=env).get_requests("SetExecutionTimeout")
    assert "not met within 0 s" in run(SCRIPTS.define_sensor_task(result=False), env=env).failure


def test_conf_overrides_params_only_if_the_setting_is_enabled(run):
    source = SCRIPTS.return_params_and_conf()
    conf, env = {"n": 2, "m": 3}, {"AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS": "false"}
    assert run(source, build_startup(dag_run={"conf": conf}), env=env).result == [{"n": 1}, conf]


def test_rendered_fields_are_truncated_to_the_configured_length(run):
    env = {"AIRFLOW__CORE__MAX_TEMPLATED_FIELD_LENGTH": "4"}
    transcript = run("def run_task(a): return a", build_startup(arguments={"a": "{{ ds }}"}), env=env)
    assert transcript.get_requests("SetRenderedFields")[0]["rendered_fields"] == {"a": "2026"}
    assert transcript.result == "2026-03-04"


def test_default_timezone_setting_accepts_system(run):
    env = {"AIRFLOW__CORE__DEFAULT_TIMEZONE": "system", "TZ": "Asia/Tokyo"}
    (parse_result,) = run("dag = Dag('d', schedule='@daily')", build_parse_request(), env=env).requests
    assert parse_result["serialized_dags"][0]["data"]["dag"]["timetable"]["__var"]["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("env", "value", "is_data"),
    [
        (OBJECT_STORE, "s3://bucket/xcoms/d/r/up/1.gz", False),
        (OBJECT_STORE, "s3://lake@bucket/xcoms/d/r/up/1", False),
        (OBJECT_STORE, "s3://bucket/xcoms-of-mine/1", True),
        (OBJECT_STORE, [1, 2], True),
        (CUSTOM_XCOM_BACKEND, [1, 2], False),
        (CUSTOM_XCOM_BACKEND, None, True),
        (CUSTOM_XCOM_BACKEND | {"DAGWIRE_IGNORE_SETTINGS": "other, xcom_backend"}, [1, 2], True),
        ({"AIRFLOW__CORE__XCOM_BACKEND": "airflow.sdk.execution_time.xcom.BaseXCom"}, [1, 2], True),
    ],
)
@pytest.mark.parametrize(
    ("source", "startup_details"),
    [
        ("def run_task(a): print(a)", UPSTREAM_STARTUP),
        ("def run_task(): print(get_client().xcom_pull('up'))", build_startup()),
    ],
)
def test_xcom_backend_reference_is_never_returned_as_data(run, env, value, is_data, source, startup_details):
    transcript = run(source, startup_details, env=env, xcoms={("up", "return_value"): value})
    if is_data:
        assert transcript.stdout == f"{value}\n"
    else:
        assert "was " in transcript.failure
        assert "[core] xcom_backend" in transcript.failure


def test_xcoms_within_a_bundle_do_not_require_the_xcom_backend(run):
    options = {"env": CUSTOM_XCOM_BACKEND, "xcoms": {("up", "return_value"): 4}}
    handler_source = SCRIPTS.register_upstream_handler()
    native_source = SCRIPTS.define_upstream_task()
    assert [run(handler_source, UPSTREAM_STARTUP, **options).stdout, run(native_source, **options).stdout] == [
        "4\n",
        "8\n",
    ]


@pytest.mark.parametrize(
    ("environment", "statement", "setting"),
    [
        (CUSTOM_XCOM_BACKEND, "return 1", "[core] xcom_backend"),
        (CUSTOM_XCOM_BACKEND, "get_client().xcom_push('k', 1)", "[core] xcom_backend"),
        (CUSTOM_XCOM_BACKEND | {"DAGWIRE_IGNORE_SETTINGS": "xcom_backend"}, "return 1", None),
        (OBJECT_STORE, "return 'x' * 10_000", None),
        (OBJECT_STORE | XCOM_THRESHOLD, "return 'x' * 17", None),
        (OBJECT_STORE | XCOM_THRESHOLD, "return 'x' * 18", "[common.io] xcom_objectstorage_threshold"),
        (OBJECT_STORE | XCOM_THRESHOLD, "return 'éèà'", "[common.io] xcom_objectstorage_threshold"),
        (OBJECT_STORE | XCOM_THRESHOLD, "return {'a': 1, 'b': 'x' * 9}", "[common.io] xcom_objectstorage_threshold"),
        (STATE_OBJECT_STORE, "get_client().set_state('k', 1)", "[workers] state_store_backend"),
        (STATE_OBJECT_STORE | STATE_THRESHOLD, "get_client().set_state('k', 1)", None),
    ],
)
def test_write_that_requires_a_custom_backend_is_rejected(run, environment, statement, setting):
    transcript = run(f"def run_task(): {statement}", env=environment)
    write_count = len(transcript.get_requests("SetXCom") + transcript.get_requests("SetTaskStateStore"))
    if setting:
        assert setting in transcript.failure
        assert write_count == 0
    else:
        assert transcript.state == "success"
        assert write_count == 1


def test_branch_and_trigger_tasks_do_not_require_a_custom_backend(run):
    environment = CUSTOM_XCOM_BACKEND | STATE_OBJECT_STORE
    branch_source = SCRIPTS.define_branch_task()
    assert run(branch_source, env=environment).result == "a"
    replies = {
        "GetTaskStateStore": build_error_response("TASK_STORE_NOT_FOUND"),
        "GetDRCount": {"type": "DRCount", "count": 0},
    }
    transcript = run(SCRIPTS.define_trigger_task(), answers=replies, env=environment)
    assert transcript.state == "success", transcript.text


@pytest.mark.parametrize("has_loop", [True, False])
def test_task_of_a_dag_with_a_loop_fails_if_the_host_does_not_support_loops(run, has_loop):
    source = SCRIPTS.define_task_group(has_loop=has_loop)
    transcript = run(source, env={"_DAGWIRE_HOST": '{"settings": {}, "loop_problem": "the backend cannot"}'})
    if has_loop:
        assert "Dag 'd' uses a loop, but the backend cannot" in transcript.failure
        assert not transcript.stdout
    else:
        assert transcript.stdout == "ran\n"


@pytest.mark.parametrize("extra_env", [{}, SHARED_SECRETS | {"AIRFLOW__WORKERS__SECRETS_BACKEND_KWARG__MOUNT": "own"}])
@pytest.mark.parametrize("call", ["get_variable('k', default=1)", "get_connection('k')"])
def test_lookups_fail_when_a_worker_secrets_backend_is_configured(run, call, extra_env):
    transcript = run(
        f"def run_task(): get_client().{call}",
        answers=VARIABLE_REPLIES,
        env=WORKER_SECRETS | extra_env | {"AIRFLOW_CONN_K": "x://h"},
    )
    assert "[workers] secrets_backend is team.Vault" in transcript.failure


@pytest.mark.parametrize(
    ("env", "replies", "expected"),
    [
        (WORKER_SECRETS | SHARED_SECRETS, VARIABLE_REPLIES, "stored"),
        (SHARED_SECRETS | {"AIRFLOW_VAR_K": "own"}, {}, "own"),
        (SHARED_SECRETS | {"AIRFLOW_VAR_K": "stored"}, VARIABLE_REPLIES, "stored"),
        (SHARED_SECRETS | {"AIRFLOW_VAR_K": "own"}, VARIABLE_REPLIES, None),
    ],
)
def test_shared_secrets_backend_is_read_through_the_api_server(run, env, replies, expected):
    transcript = run("def run_task(): return get_client().get_variable('k')", answers=replies, env=env)
    if expected:
        assert transcript.result == expected
    else:
        assert "[secrets] backend" in transcript.failure


def test_identical_connection_in_environment_and_api_is_not_a_conflict(run):
    connection_reply = {
        "type": "ConnectionResult",
        "conn_id": "k",
        "conn_type": "http",
        "host": "h",
        "extra": '{"a":"1"}',
    }
    env = SHARED_SECRETS | {"AIRFLOW_CONN_K": "http://h?a=1"}
    transcript = run(
        "def run_task(): return get_client().get_connection('k').host",
        answers={"GetConnection": connection_reply},
        env=env,
    )
    assert transcript.result == "h"


def test_state_backend_reference_is_never_returned_as_state(run):
    replies = {"GetTaskStateStore": {"type": "TaskStateStoreResult", "value": {"__airflow_state_ref__": "s3://b/k"}}}
    assert (
        "[workers] state_store_backend" in run("def run_task(): get_client().get_state('k')", answers=replies).failure
    )


def test_task_fails_if_default_impersonation_specifies_another_user(run):
    source = "def run_task(): print('ran')"
    transcript = run(source, build_startup(should_retry=True), env={"AIRFLOW__CORE__DEFAULT_IMPERSONATION": "nobody"})
    assert "[core] default_impersonation" in transcript.failure
    assert (transcript.state, transcript.stdout) == ("failed", "")
    assert run(source, env={"AIRFLOW__CORE__DEFAULT_IMPERSONATION": getpass.getuser()}).stdout == "ran\n"


@pytest.mark.parametrize(
    ("retention", "days", "expected"),
    [("timedelta(0)", "30", 0), ("None", "2", 2), ("None", "0", None), ("timedelta.max", "30", None)],
)
def test_state_expiry_is_computed_from_retention(run, retention, days, expected):
    env = {"AIRFLOW__STATE_STORE__DEFAULT_RETENTION_DAYS": days}
    (request,) = run(f"def run_task(): get_client().set_state('k', 1, retention={retention})", env=env).get_requests(
        "SetTaskStateStore"
    )
    expiry = request["expires_at"]
    assert (expiry and round((expiry - datetime.now(UTC)) / timedelta(1))) == expected


def test_retry_reason_contains_only_the_exception_class_or_the_rule_reason(run):
    failing_source = "def run_task(): raise ValueError('the password is hunter22')"
    transcript = run(failing_source)
    assert transcript.outcome["retry_reason"] == "ValueError"
    assert b"hunter22" not in msgpack.packb(transcript.requests, datetime=True)
    rule = "options = dict(retry_policy=[RetryRule(ValueError, reason='bad input')])\n"
    assert run(rule + failing_source).outcome["retry_reason"] == "bad input"
