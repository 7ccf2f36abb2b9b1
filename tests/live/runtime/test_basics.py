import json

import psutil

from harness.airflow import wait_until
from harness.runs import Run, get_import_errors

RUNS = {dag_id: {} for dag_id in ("outcomes", "client", "interop", "unloadable", "impatient")}


def prepare_airflow(airflow):
    extra = json.dumps({"auth": {"token": "st0red-token"}, "region": "north-1"})
    connection = {"connection_id": "stored", "conn_type": "http", "password": "st0red-pass", "port": 1234}
    airflow.api.send_request("POST", "/connections", connection | {"extra": extra})
    for number in range(3):
        connection = {"connection_id": f"escaped_{number}", "conn_type": "postgres", "host": "db", "login": "etl"}
        airflow.api.send_request("POST", "/connections", connection | {"password": f'f0rm/ "é{number}'})
    for key, value in {
        "shadowed": "from the database",
        "private_key": "l1ne-one\nl1ne-two",
        "settings": '{"password": "js0n-pass"}',
    }.items():
        airflow.api.send_request("POST", "/variables", {"key": key, "value": value})


def test_airflow_records_each_task_outcome(finished_run):
    run = finished_run("outcomes")
    assert {task["task_id"]: (task["state"], task["try_number"]) for task in run.get_task_instances()} == {
        "flaky": ("success", 2),
        "killed": ("success", 2),
        "skips": ("skipped", 1),
        "hopeless": ("failed", 1),
        "slow": ("failed", 1),
        "unsendable": ("failed", 1),
        "join": ("success", 1),
    }
    assert run.get_xcom("join") == [2, None]
    assert "last words" in run.read_log("killed")
    assert "timed out" in run.read_log("slow")
    assert "the return value['mean'] is nan" in run.read_log("unsendable")


def test_variables_and_xcoms_round_trip(finished_run):
    assert finished_run("client").get_xcom("variables") == [{"a": 1}, ["round/trip é"], "gone", "from the worker"]
    assert repr(finished_run("client").get_xcom("xcoms")) == "[None, 0, False, '', []]"


def test_secrets_from_every_source_are_masked(finished_run):
    run = finished_run("client")
    log = run.read_log("secrets")
    assert run.get_xcom("secrets") == [1234, "postgres", "odd"]
    assert "printed *** *** north-1" in log
    assert "reader:***@db" in log
    assert not any(secret in log for secret in ("st0red", "w0rker", "js0n", "l1ne"))


def test_every_form_of_a_password_is_masked_in_every_stream(finished_run):
    events = [record["event"] for record in finished_run("client").read_log_records("secret_forms")]
    masked_line = """*** | *** | *** | "***" | b'***' | postgresql://etl:***@db | postgresql%3A//etl%3A***%40db"""
    expected = [f"by {source} {masked_line}" for source in ("child", "descriptor", "print", "record") for _ in range(3)]
    assert sorted(event for event in events if event.startswith("by ")) == expected


def test_logs_preserve_levels_and_tracebacks(finished_run):
    records = finished_run("client").read_log_records("logs")
    levels = {
        source: [record["level"] for record in records if f"by {source}" in record["event"]]
        for source in ("logging", "warnings", "ctx", "print")
    }
    assert levels == {"logging": ["warning"], "warnings": ["warning"], "ctx": ["error"], "print": ["info"]}
    (detail,) = (record["error_detail"] for record in records if "error_detail" in record)
    assert detail[0]["exc_value"] == "shown with its frames"
    assert detail[0]["frames"][-1]["name"] == "write_logs"


def test_high_volume_log_records_are_all_stored_in_order(finished_run):
    def get_complete_numbers():
        numbers = [
            record["number"] for record in finished_run("client").read_log_records("flood") if "number" in record
        ]
        return numbers if numbers[-1] == 19_999 else None

    assert wait_until("the last record", get_complete_numbers, 60) == list(range(20_000))


def test_values_pass_between_stock_tasks_and_handlers(finished_run):
    run = finished_run("interop")
    succeeded = ["produce", "echo", "check", "by_field", "each[0]", "each[1]", "long_list"]
    assert run.get_task_states() == dict.fromkeys(succeeded, "success") | {
        "wrong_type": "failed",
        "no_handler": "failed",
    }
    assert [run.get_xcom("each", map_index=index) for index in (0, 1)] == ["<2026-01-02>", "<2.50>"]
    assert run.get_xcom("long_list") == list(range(2000))
    assert "argument 'count' of echo_count() does not fit int" in run.read_log("wrong_type")
    assert "It has: echo, by_field" in run.read_log("no_handler")


def test_handler_timeout_and_callbacks_apply_to_a_stub_task(finished_run):
    (callback_record,) = (
        record for record in finished_run("impatient").read_log_records("slow") if record["event"] == "The callback saw"
    )
    assert finished_run("impatient").state == "failed"
    assert "timed out" in callback_record["cause"]


def test_a_module_that_raises_fails_the_task(finished_run):
    assert finished_run("unloadable").state == "failed"
    assert "only on the worker" in finished_run("unloadable").read_log("stub")


def test_invalid_dag_causes_an_import_error(airflow):
    error = wait_until("the import error", lambda: get_import_errors(airflow).get("import_failure"))
    assert "import_failure.py:" in error
    assert "Dag 'import_failure': '0 0 30 2 *' is not a cron expression" in error


def test_api_returns_the_dag_source_and_client_is_available_during_parsing(finished_run, airflow):
    assert "def fail_first_try(ctx: Context)" in airflow.api.get_resource("/dagSources/outcomes")["content"]
    assert airflow.api.get_resource("/dags/client")["description"] == "unset"


def test_task_marked_failed_runs_its_finally_block_and_its_child_exits(airflow, tmp_path):
    run = Run.trigger_dag(airflow, "stopped", {"marker": str(tmp_path / "marker")})
    child = psutil.Process(wait_until("the child", lambda: run.get_xcom("waits", "child")))
    airflow.api.send_request("PATCH", f"{run.path}/taskInstances/waits", {"new_state": "failed"})
    wait_until("the cleanup", (tmp_path / "marker").exists)
    wait_until("the child's exit", lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert run.wait_until_finished().get_task_states() == {"waits": "failed"}
