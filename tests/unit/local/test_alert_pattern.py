import pytest

from dagwire import Bundle, Dag, DagError
from harness.airflow import ROOT
from tests.support.cli import run_dag_as_json


@pytest.mark.parametrize(("failing_task", "expected"), [("load", ("failed", "failed")), ("", ("success", "skipped"))])
def test_recommended_alert_task_preserves_the_run_state(failing_task, expected):
    state, tasks = run_dag_as_json(
        ROOT / "tests/live/runtime/bundles/alerting.py", "--conf", f'{{"failing_task": "{failing_task}"}}'
    )
    assert (state, tasks["send_alert"]["state"]) == expected


def test_dag_callback_error_recommends_an_alert_task_that_raises_fail_task():
    dag = Dag("watched", on_failure_callback=print)
    with pytest.raises(DagError, match=r"trigger_rule='one_failed', that ends in `raise FailTask"):
        Bundle().register(dag)
