"""`@task.dagwire` on one live Airflow per version: parity with `@task.external_python`, and additional features."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from dagwire.runtime.process.orphans import read_live_stat_fields
from harness.airflow import wait_until
from harness.pythons import ensure_other_python
from harness.runs import Run, get_import_errors, wait_for_dag
from tests.live.operator.deployment import LOGICAL_DATE, is_in_backend, resolve_xcom

IMPLEMENTATIONS = ("stock", "ours")


@pytest.fixture(scope="module")
def finished_run(airflow):
    """A function that returns the finished run for a Dag id. All runs start concurrently."""
    dag_ids = ("stops", "extras", "parity_stock", "parity_ours", "process_stock", "process_ours")
    runs_by_dag_id = {dag_id: Run.trigger_dag(airflow, dag_id, {"size": 3}, LOGICAL_DATE) for dag_id in dag_ids}
    runs_by_dag_id["traced"] = Run.trigger_dag(airflow, "traced", {"airflow/trace_sampled": True})
    stops_run = runs_by_dag_id["stops"]
    for task_id in ("marked_failed", "runner_killed"):
        wait_until(f"{task_id} to write its pids", (airflow.home / f"lingering/{task_id}/pids").exists, 90)
    airflow.api.send_request("PATCH", f"{stops_run.path}/taskInstances/marked_failed", {"new_state": "failed"})
    ((_, runner_pid),) = airflow.read_journal("runner", stops_run)["runner_killed"]
    os.kill(runner_pid, signal.SIGKILL)
    return lambda dag_id: runs_by_dag_id[dag_id].wait_until_finished()


@pytest.fixture(scope="module")
def parity_runs(finished_run):
    return [finished_run(f"parity_{implementation}") for implementation in IMPLEMENTATIONS]


@pytest.fixture(scope="module")
def extras_run(finished_run):
    return finished_run("extras")


def read_xcom_values(run):
    return {name: resolve_xcom(stored) for name, stored in run.get_xcoms().items()}


def get_result(run, task_id):
    assert run.get_task_states()[task_id] == "success", run.read_log(task_id)
    return resolve_xcom(run.get_xcom(task_id))


def wait_for_equal_results(read_result, pair):
    """Wait until `read_result` is equal for both items of `pair`. Airflow reports some results after a run ends."""
    stock_result, dagwire_result = pair
    try:
        wait_until("equal results", lambda: read_result(dagwire_result) == read_result(stock_result), 15)
    except TimeoutError:
        assert read_result(dagwire_result) == read_result(stock_result)
    return read_result(dagwire_result)


def test_each_implementation_uses_its_operator_class(parity_runs):
    operators = [
        {instance["operator_name"] for instance in run.get_task_instances()} - {"EmptyOperator"} for run in parity_runs
    ]
    assert operators == [
        {"@task.external_python", "@task.branch_external_python"},
        {"@task.dagwire", "@task.branch_dagwire"},
    ]


def test_task_states_match_external_python(parity_runs):
    states = wait_for_equal_results(Run.get_task_states, parity_runs)
    assert {name: state for name, state in states.items() if state != "success"} == {
        "killed": "failed",
        "after_killed": "upstream_failed",
        "slow": "failed",
        "leave": "skipped",
        "not_taken": "skipped",
    }


def test_try_numbers_and_map_labels_match_external_python(parity_runs):
    def read_result(run):
        return {
            (instance["task_id"], instance["rendered_map_index"]): instance["try_number"]
            for instance in run.get_task_instances()
        }

    tries = wait_for_equal_results(read_result, parity_runs)
    assert [tries[name] for name in (("flaky", None), ("killed", None), ("score", "in us"))] == [2, 2, 1]


def test_xcoms_match_external_python(parity_runs):
    xcom_values = wait_for_equal_results(read_xcom_values, parity_runs)
    expected = {
        "gather": ["eu:50", "us:50"],
        "add[1]": 7,
        "group.echo[1]": 12,
        "nested": {"sizes": [7, 0], "deep": {"regions": ["eu", "us"]}},
        "templated": ["TEAL", "2026-03-07"],
        "from_context": ["2026-03-04", 3, LOGICAL_DATE, {"day": "20260304"}],
        "inherited": ["yes", "too"],
        "isolated": ["yes", None],
        "user": "nobody",
        "flaky": "try 2",
        "setup": None,
        "teardown": "tidy",
    }
    assert {name: xcom_values.get((name, "return_value")) for name in expected} == expected
    assert xcom_values["plan", "size"] == 7
    assert xcom_values["dated", "return_value"][0]["__data__"] == "2026-01-03"
    assert all(is_in_backend(run.get_xcom("bulky")) for run in parity_runs)


def test_callback_calls_match_external_python(airflow, parity_runs):
    calls = wait_for_equal_results(lambda run: airflow.read_journal("callback", run), parity_runs)
    assert calls["killed"] == [(1, "execute", False), (1, "retry", True), (2, "execute", False), (2, "failure", True)]
    assert [calls[name][-1][1] for name in ("flaky", "slow", "leave")] == ["success", "failure", "skipped"]


def test_notifier_calls_match_external_python(airflow, parity_runs):
    assert wait_for_equal_results(lambda run: airflow.read_journal("notifier", run), parity_runs) == {
        "killed": [(2, "killed failed on 2026-03-04")],
        "slow": [(1, "slow failed on 2026-03-04")],
    }


def test_listener_events_match_external_python(airflow, parity_runs):
    calls = wait_for_equal_results(lambda run: airflow.read_journal("listener", run), parity_runs)
    assert calls["flaky"] == [(1, "running"), (1, "failed"), (2, "running"), (2, "success")]


def test_emails_match_external_python(airflow, parity_runs):
    subjects = wait_for_equal_results(
        lambda implementation: airflow.mailbox.list_subjects(f"{implementation}@example.invalid"), IMPLEMENTATIONS
    )
    assert subjects == ["flaky, try 1", "killed, try 1", "killed, try 2", "slow, try 1"]


def test_asset_events_match_external_python(airflow, parity_runs):
    assert [airflow.list_asset_events(run) for run in parity_runs] == [
        [("bulky", f"rows_{implementation}", {})] for implementation in IMPLEMENTATIONS
    ]


def test_context_and_client_use_the_configured_backends(airflow, extras_run):
    assert get_result(extras_run, "look_around") == {
        "ti": ["extras", "look_around", 1, -1, 2],
        "run": [extras_run.run_id, LOGICAL_DATE, {"size": 3}],
        "params": {"size": 3, "kept": "default"},
        "variables": ["teal", "by the bundle", "none"],
        "connection": ["db.invalid", 5432, True],
        "xcoms": ["x" * 500, "y" * 500, "s" * 500],
        "states": {"produce": "success"},
    }
    assert is_in_backend(extras_run.get_xcom("produce", "long"))
    assert airflow.api.get_resource("/variables/written")["value"] == "by the bundle"


def test_log_url_start_date_and_inlets_match_a_stock_task(airflow, extras_run):
    (record,) = (entry for entry in extras_run.read_log_records("about") if entry["event"] == "About")
    assert record["same"] == [True, True]
    assert record["events"] == [{"rows": 2}]
    assert record["count"] == (1 if airflow.version >= (3, 4) else None)
    assert [record[name] for name in ("dag_id", "task_id", "try_number", "map_index")] == ["extras", "about", 1, 0]


def test_state_store_uses_its_backend_or_reports_the_required_version(airflow, extras_run):
    if airflow.version >= (3, 3):
        assert get_result(extras_run, "remember") == "z" * 500
        assert any("z" * 500 in file.read_text() for file in (airflow.home / "state").rglob("*") if file.is_file())
    else:
        assert extras_run.get_task_states()["remember"] == "failed"
        assert "Airflow 3.3" in extras_run.read_log("remember")


def test_set_dag_run_note_succeeds_or_reports_the_required_version(airflow, extras_run):
    if airflow.version >= (3, 4):
        assert airflow.api.get_resource(extras_run.path)["note"] == "from the bundle"
    else:
        assert extras_run.get_task_states()["write_note"] == "failed"
        assert "Airflow 3.4" in extras_run.read_log("write_note")


def test_log_records_preserve_levels_and_fields(extras_run):
    records = [entry for entry in extras_run.read_log_records("speak") if entry["event"].startswith("said at")]
    assert [(entry["event"], entry["level"]) for entry in records] == [
        (f"said at {level}", level) for level in ("info", "warning", "error")
    ]
    assert records[0]["rows"] == 2
    assert records[1]["logger"] == "shop"


def test_secrets_are_masked(extras_run):
    log = extras_run.read_log("speak")
    assert "printed ***" in log
    assert "logged *** and ***" in log
    assert not [secret for secret in ("w4rehouse-pass", "k3y-from-backend", "h4nd-masked") if secret in log]


def test_arguments_are_converted_to_their_annotated_types(extras_run):
    assert get_result(extras_run, "typed") == [4, "Order", 3]


def test_skip_task_and_fail_task_set_the_state_without_a_retry(extras_run):
    final_states = {
        instance["task_id"]: (instance["state"], instance["try_number"]) for instance in extras_run.get_task_instances()
    }
    assert final_states["skip"] == ("skipped", 1)
    assert final_states["give_up"] == ("failed", 1)
    assert "nothing to do today" in extras_run.read_log("skip")
    assert "no retry would help" in extras_run.read_log("give_up")


def test_deferred_handler_resumes_in_a_new_process(extras_run):
    assert get_result(extras_run, "wait") == ["datetime", True]


def test_callback_after_a_deferral_receives_untruncated_arguments(airflow, extras_run):
    assert wait_until("the callback", lambda: airflow.read_journal("rows", extras_run), 30) == {"wait": [(1, 5000)]}


@pytest.fixture(scope="module")
def process_runs(finished_run):
    return [finished_run(f"process_{implementation}") for implementation in IMPLEMENTATIONS]


def get_last_entries(airflow, kind, task_id, runs):
    return [wait_until(kind, lambda run=run: airflow.read_journal(kind, run).get(task_id), 30)[-1] for run in runs]


def test_background_thread_finishes_before_the_success_callback(airflow, process_runs):
    assert get_last_entries(airflow, "file", "write_in_background", process_runs) == [(1, True)] * 2


@pytest.mark.parametrize(
    ("task_id", "name", "message"), [("builtin", "ValueError", "bad value"), ("subclass", "RowError", "bad row 3")]
)
def test_retry_policy_and_callbacks_receive_the_handler_exception(airflow, process_runs, task_id, name, message):
    assert get_last_entries(airflow, "failure", task_id, process_runs) == [(1, name, True, message)] * 2


def test_the_timeout_interrupts_a_blocked_secrets_backend(airflow, process_runs):
    stock_result, dagwire_result = get_last_entries(airflow, "failure", "read_blocking_variable", process_runs)
    assert dagwire_result == stock_result == (1, "AirflowTaskTimeout", False, "Timeout")
    assert (
        process_runs[1].get_xcom("read_blocking_variable", "cleanup") == "done"
    )  # the relay accepted a request after the timeout


def test_orphan_of_a_killed_bundle_process_is_terminated(airflow, process_runs):
    pid = int((airflow.home / "orphan").read_text())
    assert not read_live_stat_fields(pid)
    assert f"sleep (pid {pid})" in process_runs[1].read_log("orphan_child")


def test_fork_preserves_the_signal_mask_and_untraced_task_has_no_traceparent(process_runs):
    assert [get_result(run, "inspect_process") for run in process_runs] == [[True, None]] * 2


def test_a_traced_task_has_its_traceparent(airflow, finished_run):
    (dagwire_result,), stock_result = (
        get_result(finished_run("traced"), "environment"),
        get_result(finished_run("traced"), "stock"),
    )
    if airflow.version >= (3, 4):
        assert dagwire_result.split("-")[1] == stock_result.split("-")[1]
        assert dagwire_result.endswith("-01")
    else:  # older Airflow ignores the run's conf, so tracing is disabled
        assert dagwire_result is None


def test_handler_sets_its_asset_event_extra(airflow, extras_run):
    assert airflow.list_asset_events(extras_run) == [("produce", "report", {"rows": 2})]


def test_handler_sets_the_map_label_of_its_instance(extras_run):
    labels = {
        instance["map_index"]: instance["rendered_map_index"]
        for instance in extras_run.get_task_instances()
        if instance["task_id"] == "label"
    }
    assert labels == {0: "in eu", 1: "in us"}


def test_task_handler_takes_precedence_over_a_wildcard_handler(extras_run):
    assert get_result(extras_run, "particular") == "for this task alone"


def test_one_dag_runs_bundles_for_two_python_versions(extras_run):
    assert get_result(extras_run, "version") == ensure_other_python()[0] != get_result(extras_run, "usual_version")


@pytest.mark.parametrize("task_id", ["timed_out", "marked_failed", "runner_killed"])
def test_stopped_handler_runs_its_finally_block_and_its_processes_exit(airflow, finished_run, task_id):
    def has_exited(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert finished_run("stops").get_task_states()[task_id] == "failed"
    directory = airflow.home / "lingering" / task_id
    pids = json.loads((directory / "pids").read_text())
    wait_until("the handler and its child to exit", lambda: all(map(has_exited, pids)), 30)
    assert (directory / "finally").exists()


def test_signature_mismatch_is_the_only_import_error(airflow, extras_run):
    errors = wait_until("an import error", lambda: get_import_errors(airflow), 60)
    assert list(errors) == ["drifted_dag.py"]
    assert "country" in errors["drifted_dag.py"]
    assert "region" in errors["drifted_dag.py"]


def test_declarations_are_requested_once_per_build(airflow, extras_run):
    previous_dag = airflow.api.get_resource("/dags/extras")
    airflow.api.send_request("PUT", f"/parseDagFile/{previous_dag['file_token']}")
    wait_until(
        "a second parse",
        lambda: airflow.api.get_resource("/dags/extras")["last_parsed_time"] != previous_dag["last_parsed_time"],
    )
    # Once for the first parse, and once for the bundle's one task.
    assert (airflow.home / "launches").read_text().splitlines() == ["in a separate process"] * 2


@pytest.mark.long
def test_dag_test_command_and_method_produce_equal_results(airflow, parity_runs, extras_run):
    # Sequential, because each command writes directly to the SQLite file.
    for implementation in IMPLEMENTATIONS:
        wait_for_dag(airflow, f"manual_{implementation}")
        airflow.run_command("dags", "test", f"manual_{implementation}", "2026-03-04")
    script = [airflow.bin / "python", airflow.dags / "manual_dag.py"]
    subprocess.run(script, env=airflow.environment, cwd=airflow.home, check=True)

    def read_result(implementation):
        dag_id = f"manual_{implementation}"
        dag_runs = airflow.api.fetch_all_pages(f"/dags/{dag_id}/dagRuns", "dag_runs")
        runs = [Run(airflow, dag_id, dag_run["dag_run_id"]) for dag_run in dag_runs]
        return [
            (run.state, run.get_task_states(), read_xcom_values(run), airflow.read_journal("callback", run))
            for run in runs
        ]

    command_result, method_result = wait_for_equal_results(read_result, IMPLEMENTATIONS)
    state, _, xcom_values, callbacks = command_result
    assert method_result == command_result
    assert state == "success"
    assert xcom_values["gather", "return_value"] == ["eu:50", "us:50"]
    assert callbacks["gather"] == [(1, "success")]
