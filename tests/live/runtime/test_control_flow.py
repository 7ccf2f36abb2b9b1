import pytest

from harness.airflow import wait_until
from harness.runs import Run
from tests.support.coordinators import STOCK_COORDINATOR

pytestmark = pytest.mark.long_under(STOCK_COORDINATOR)

RUNS = {
    name: {} for name in ("triggers", "branching", "gates", "cleanup", "lenient_teardown", "strict_teardown", "grouped")
}
STATE_CHARACTERS = {"success": "+", "skipped": "-", "failed": "F", "upstream_failed": "U"}


def format_states(run, group, names):
    """Return one character for the state of each task of `group` in the space-separated `names`."""
    states = run.get_task_states()
    return "".join(STATE_CHARACTERS[states[f"{group}.{name}"]] for name in names.split())


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("by_id", "++---+"),
        ("by_ref", "+++--+"),
        ("by_group", "+--++-"),
        ("by_group_id", "+--++-"),
        ("nothing", "+-----"),
        ("typo", "FUUUUU"),
    ],
)
def test_a_branch_runs_the_chosen_tasks_and_does_not_skip_the_join(finished_run, group, expected):
    assert format_states(finished_run("branching"), group, "pick a b inner.root inner.leaf join") == expected


def test_a_branch_reports_an_unknown_task_id_and_does_not_skip_its_only_child(finished_run):
    assert "the branch chose 'aa'" in finished_run("branching").read_log("typo.pick")
    assert finished_run("branching").get_task_states()["only_child"] == "success"


def test_ui_graph_includes_edge_labels(finished_run, airflow):
    edges = airflow.api.get_resource("/ui/structure/structure_data", dag_id="branching")["edges"]
    labels = {edge["target_id"]: edge["label"] for edge in edges if edge["source_id"] == "by_id.pick"}
    assert {"by_id.a": "first", "by_id.inner.upstream_join_id": "several"}.items() <= labels.items()


def test_a_cleared_task_is_skipped_again(finished_run):
    run = finished_run("branching")
    assert run.clear_tasks("by_group.a") == ["by_group.a"]
    assert run.wait_until_finished().get_task_states()["by_group.a"] == "skipped"


@pytest.mark.parametrize(("group", "expected"), [("open", "+++++"), ("far", "+-+--"), ("near", "+-+-+")])
def test_a_short_circuit_skips_downstream_tasks_except_teardowns(finished_run, group, expected):
    assert format_states(finished_run("gates"), group, "gate work teardown child grandchild") == expected


@pytest.mark.parametrize(
    ("group", "expected"), [("sound", "+++++"), ("broken_work", "++F++"), ("broken_setup", "FUUUU")]
)
def test_a_teardown_runs_when_its_setup_succeeded(finished_run, group, expected):
    assert format_states(finished_run("cleanup"), group, "outer inner work stop_inner stop_outer") == expected


def test_failed_teardown_fails_the_run_only_with_on_failure_fail_dagrun(finished_run):
    assert [finished_run(f"{kind}_teardown").state for kind in ("lenient", "strict")] == ["success", "failed"]


def test_clearing_a_task_clears_its_setups_and_teardowns(finished_run):
    run = finished_run("cleanup")
    task_ids = [f"sound.{name}" for name in ("inner", "outer", "stop_inner", "stop_outer", "work")]
    assert run.clear_tasks("sound.work", include_downstream=True) == task_ids
    tries = {
        instance["task_id"]: (instance["try_number"], instance["state"])
        for instance in run.wait_until_finished().get_task_instances()
    }
    assert [tries[task_id] for task_id in task_ids] == [(2, "success")] * 5


def test_edges_pass_through_an_empty_group_and_include_a_task_added_later(finished_run):
    tasks = {instance["task_id"]: instance for instance in finished_run("grouped").get_task_instances()}
    assert (
        tasks["a"]["end_date"] < tasks["b"]["start_date"] < tasks["late.added"]["start_date"] < tasks["end"]["end_date"]
    )
    assert tasks["end"]["state"] == "success"
    assert tasks["end"]["pid"] is None


def test_each_trigger_dag_run_option_ends_in_the_same_state_as_airflows_operator(finished_run):
    run = finished_run("triggers")
    succeeded = ["rows", "first", "resets", "dated", "defers", "accepts_failure", "rejoins"]
    failed = ["clashes", "unknown", "defers_to_failure"]
    assert run.get_task_states() == dict.fromkeys(succeeded, "success") | dict.fromkeys(failed, "failed") | {
        "skips": "skipped"
    }
    assert run.wait_for_task("clashes", "failed")["try_number"] == 1


def test_triggered_run_has_the_specified_id_conf_dates_and_note(finished_run, airflow):
    run = finished_run("triggers")
    target = Run(airflow, "target", f"for_{run.run_id}")
    details = airflow.api.get_resource(target.path)
    assert details["note"] == "a note"
    assert details["run_after"] == "2026-01-01T00:00:00Z"
    assert details["logical_date"] is None
    assert target.get_xcom("receive") == {"rows": 7}
    assert target.wait_for_task("receive", "success")["try_number"] == 2
    assert airflow.api.get_resource(f"/dags/target/dagRuns/{run.get_xcom('dated', 'trigger_run_id')}")["logical_date"]


def test_deferrable_trigger_dag_run_resumes_in_a_new_process(finished_run):
    events = [record["event"] for record in finished_run("triggers").read_log_records("defers")]
    assert sum(event.startswith("dagwire 0.") for event in events) == 2
    assert any(event.endswith("DagStateTrigger") for event in events)


def test_retry_reattaches_to_the_previously_triggered_run(finished_run):
    run = finished_run("triggers")
    tries, run_id = run.wait_for_task("rejoins", "success")["try_number"], run.get_xcom("rejoins", "trigger_run_id")
    assert tries > 1
    assert f"Rejoined run {run_id}" in run.read_log("rejoins", tries)
    assert sum("Started run" in run.read_log("rejoins", number + 1) for number in range(tries)) == 1


def test_ui_link_and_dependency_graph_include_the_triggered_dag(finished_run, airflow):
    run = finished_run("triggers")
    links = airflow.api.get_resource(f"{run.path}/taskInstances/first/links")["extra_links"]
    assert links == {"Triggered DAG": f"{airflow.url}/dags/target/runs/for_{run.run_id}"}
    edges = airflow.api.get_resource("/ui/dependencies", node_id="dag:triggers")["edges"]
    assert {"source_id": "trigger:triggers:target:first", "target_id": "dag:target"} in edges


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("once", ["01T00"]),
        ("zoned", ["01T00", "02T00", "03T00"]),
        ("crons", ["01T06", "02T07"]),
        ("delta", ["01T00", "03T00"]),
        ("intervals", ["02T12", "03T12"]),
        ("delta_intervals", ["02T06", "03T12"]),
        ("dates", ["02T03"]),
    ],
)
def test_the_scheduler_starts_runs_at_the_scheduled_times(airflow, name, expected):
    def get_run_times():
        response = airflow.api.find_resource(f"/dags/schedule_{name}/dagRuns", state="success") or {"dag_runs": []}
        return len(response["dag_runs"]) >= len(expected) and sorted(
            run["run_after"][8:13] for run in response["dag_runs"]
        )

    assert wait_until("the scheduled runs", get_run_times, 90) == expected


def test_a_continuous_dag_runs_repeatedly(finished_run, airflow):
    airflow.api.send_request("PATCH", "/dags/schedule_continuous", {"is_paused": False})
    wait_until(
        "two runs",
        lambda: airflow.api.get_resource("/dags/schedule_continuous/dagRuns", state="success")["total_entries"] > 1,
    )
    airflow.api.send_request("PATCH", "/dags/schedule_continuous", {"is_paused": True})
