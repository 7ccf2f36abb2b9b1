import pytest

from harness.runs import Run


@pytest.fixture(scope="module")
def run_by_failing_task(airflow):
    return {task_id: Run.trigger_dag(airflow, "alerting", {"failing_task": task_id}) for task_id in ("extract", "")}


def test_run_state_is_failed_after_the_alert_task_runs(run_by_failing_task):
    run = run_by_failing_task["extract"].wait_until_finished()
    assert "Paging the team" in run.read_log("send_alert")
    assert run.state == "failed"


def test_a_run_with_no_failure_skips_its_alert_and_succeeds(run_by_failing_task):
    run = run_by_failing_task[""].wait_until_finished()
    assert run.get_task_states()["send_alert"] == "skipped"
    assert run.state == "success"
