"""Tests that sensor, approval and trigger tasks report the same states as the stock operators."""

from datetime import UTC, datetime

import pytest

from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

SLOW_POKE, FALSE_POKE = "lambda: time.sleep(60)", "lambda: False"


@pytest.mark.parametrize(
    ("function", "options", "state"),
    [
        (FALSE_POKE, "timeout=0, never_fail=True", "failed"),
        (FALSE_POKE, "timeout=0, soft_fail=True", "skipped"),
        (FALSE_POKE, "execution_timeout=0.3, soft_fail=True", "retry"),
        (SLOW_POKE, "execution_timeout=0.3, never_fail=True", "skipped"),
        ("lambda: 1 / 0", "never_fail=True", "skipped"),
        ("lambda: 1 / 0", "soft_fail=True", "retry"),
    ],
)
def test_sensor_state_depends_on_the_failure_options(run, function, options, state):
    source = SCRIPTS.define_empty_dag() + f"dag.sensor({function}, task_id='t', {options})()"
    assert run(source, build_startup(should_retry=True)).state == state


@pytest.mark.parametrize(("options", "seconds"), [("", 90), ("response_timeout=5", 5)])
def test_approval_timeout_defaults_to_execution_timeout(run, options, seconds):
    transcript = run(SCRIPTS.define_empty_dag() + f"dag.approval('t', subject='?', execution_timeout=90, {options})")
    assert transcript.outcome["timeout"] == seconds


@pytest.mark.parametrize("date", ["datetime(2026, 1, 2, 9)", "'2026-01-02T09:00'"])
def test_naive_trigger_dates_use_the_dag_timezone(run, date):
    source = f"run_date = {date}\n" + SCRIPTS.define_trigger_with_timezone()
    (request,) = run(source).get_requests("TriggerDagRun")
    assert request["logical_date"] == request["run_after"] == datetime(2026, 1, 2, tzinfo=UTC)
