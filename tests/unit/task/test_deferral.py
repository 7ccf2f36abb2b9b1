"""Tests of deferring a task to the triggerer and resuming the task."""

from datetime import UTC, datetime, timedelta

import pytest

from dagwire import Context, Dag, Trigger
from dagwire.testing import Kit
from tests.support.in_process import add_seconds_to_now, make_recording_callbacks
from tests.support.peer import NOW


def collect_job_result(ctx: Context, event, job: str, day: datetime):
    return [ctx.ti.task_id, event, job, day]


class JobCallbacks:
    @staticmethod
    def collect_event(event):
        return event


def add_deferring_task(dag, trigger, *args, **kwargs):
    def defer_to_trigger(ctx: Context):
        ctx.defer(trigger, *args, **kwargs)

    return dag.task(defer_to_trigger, task_id="t")()


@pytest.mark.parametrize(
    ("method", "argument", "expected_time"),
    [
        ("wait_for", 90, add_seconds_to_now(90)),
        ("wait_for", timedelta(hours=1), add_seconds_to_now(3600)),
        ("wait_until", add_seconds_to_now(5), add_seconds_to_now(5)),
        ("wait_until", datetime(2027, 1, 1, 9), datetime(2027, 1, 1, tzinfo=UTC)),
        ("wait_until", "2027-01-01T09:00", datetime(2027, 1, 1, tzinfo=UTC)),
        ("wait_until", "{{ ds }}T01:00Z", datetime(2026, 1, 1, 1, tzinfo=UTC)),
    ],
)
def test_wait_task_defers_until_the_target_time_and_then_succeeds(task_runner, method, argument, expected_time):
    ref = getattr(Dag("d", timezone="Asia/Tokyo"), method)("t", argument)
    outcome = task_runner(ref).outcome
    assert outcome["classpath"] == "airflow.providers.standard.triggers.temporal.DateTimeTrigger"
    assert outcome["trigger_kwargs"]["moment"]["__data__"]["timestamp"] == expected_time.timestamp()
    assert task_runner(ref, method=outcome["next_method"], event=expected_time).request_types == ["SucceedTask"]


@pytest.mark.parametrize(("timeout", "seconds"), [(None, None), (timedelta(minutes=1), 60)])
@pytest.mark.parametrize(("has_queues", "queue"), [("False", None), ("True", "fast")])
def test_defer_request_contains_classpath_kwargs_timeout_and_queue(
    task_runner, dag, monkeypatch, timeout, seconds, has_queues, queue
):
    monkeypatch.setenv("AIRFLOW__TRIGGERER__QUEUES_ENABLED", has_queues)
    outcome = task_runner(
        add_deferring_task(dag, Trigger("a.B", {"n": 1}, timeout=timeout)), kit=Kit(ti={"queue": "fast"})
    ).outcome
    assert [outcome.get(name) for name in ("classpath", "trigger_kwargs", "trigger_timeout", "queue")] == [
        "a.B",
        {"n": 1},
        seconds,
        queue,
    ]


def test_resume_function_receives_the_event_and_the_saved_arguments(dag):
    kit = Kit()
    assert kit.call(add_deferring_task(dag, Trigger("a.B"), collect_job_result, "job-1", day=NOW)).state == "deferred"
    assert kit.resume({"rows": 2}).value == ["t", {"rows": 2}, "job-1", NOW]


@pytest.mark.parametrize(
    ("resume_arguments", "cause"),
    [((lambda ctx, event: None,), "module level"), ((collect_job_result, "job-1"), "day")],
)
def test_invalid_resume_function_fails_before_deferring(task_runner, dag, resume_arguments, cause):
    task_run = task_runner(add_deferring_task(dag, Trigger("a.B"), *resume_arguments))
    assert task_run.state == "up_for_retry"
    assert cause in task_run.kit.reason


@pytest.mark.parametrize(
    "method", ["missing:collect_job_result", f"{__name__}:missing", f"{__name__}:{add_seconds_to_now.__name__}"]
)
def test_only_a_function_defined_in_the_named_module_is_resumed(task_runner, dag, method):
    task_run = task_runner(add_deferring_task(dag, Trigger("a.B")), method=method, event=1)
    assert task_run.state == "up_for_retry"
    assert "gone from this bundle" in task_run.kit.reason


@pytest.mark.parametrize(
    "saved", [{"error": "Trigger timeout"}, {"error": "Trigger failure", "traceback": ["line 1", "line 2"]}]
)
def test_failed_trigger_consumes_a_retry(task_runner, dag, saved):
    task_run = task_runner(
        dag.wait_for("t", 5, **make_recording_callbacks(callback_events := [])), method="__fail__", saved=saved
    )
    assert task_run.state == "up_for_retry"
    assert callback_events[-1] == "retry"
    assert "\n".join([saved["error"], *saved.get("traceback", ())]) in task_run.text


def test_static_method_is_accepted_as_resume_function(dag):
    kit = Kit()
    kit.call(add_deferring_task(dag, Trigger("a.B"), JobCallbacks.collect_event))
    assert kit.resume("fired").value == "fired"
