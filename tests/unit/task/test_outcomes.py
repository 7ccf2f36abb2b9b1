"""Tests of final task states, callbacks and retry policies."""

import asyncio
import os
from datetime import timedelta
from functools import partial

import pytest

from dagwire import (
    Asset,
    Context,
    Dag,
    FailTask,
    InvalidValue,
    Param,
    RetryRule,
    SkipTask,
    TaskCancelled,
    TaskHandler,
    Trigger,
    get_current_context,
    settings,
)
from dagwire.testing import Kit
from tests.support.in_process import SECRET, make_kit_with_secret, make_recording_callbacks, make_task_body
from tests.support.peer import NOW, ErrorReply

CALLBACK_BY_STATE = {"success": "success", "up_for_retry": "retry", "failed": "failure", "skipped": "skipped"}


def make_exception_group(*errors):
    return ExceptionGroup("several", errors)


@pytest.mark.parametrize("is_handler", [False, True])
@pytest.mark.parametrize(
    ("body_result", "has_retry", "state"),
    [
        (1, True, "success"),
        (None, False, "success"),
        (ValueError(), True, "up_for_retry"),
        (ValueError(), False, "failed"),
        (SystemExit(0), True, "up_for_retry"),
        (SystemExit(3), False, "failed"),
        (asyncio.CancelledError(), True, "up_for_retry"),
        (FailTask(), True, "failed"),
        (SkipTask(), True, "skipped"),
        (SkipTask("why"), False, "skipped"),
        (make_exception_group(SkipTask(), SkipTask()), True, "skipped"),
        (make_exception_group(make_exception_group(SkipTask())), True, "skipped"),
        (make_exception_group(SkipTask(), ValueError()), True, "up_for_retry"),
        (make_exception_group(ValueError(), FailTask()), True, "failed"),
    ],
)
def test_each_outcome_has_the_expected_state_and_callback(task_runner, dag, is_handler, body_result, has_retry, state):
    options = make_recording_callbacks(callback_events := [])
    target = (
        TaskHandler("d", "t", make_task_body(body_result), **options)
        if is_handler
        else dag.task(make_task_body(body_result), **options)()
    )
    task_run = task_runner(target, should_retry=has_retry)
    assert task_run.state == state
    assert callback_events == ["execute", CALLBACK_BY_STATE[state]]
    assert task_run.outcome["end_date"] == NOW


TASK_KINDS = {
    "empty": (lambda dag, **options: dag.empty("t", **options), "success"),
    "branch": (lambda dag, **options: dag.branch(make_task_body(None), **options)(), "success"),
    "short circuit": (lambda dag, **options: dag.short_circuit(make_task_body(False), **options)(), "success"),
    "sensor": (lambda dag, **options: dag.sensor(make_task_body(False, True), **options)(), "success"),
    "rescheduled": (
        lambda dag, **options: dag.sensor(make_task_body(False), mode="reschedule", **options)(),
        "up_for_reschedule",
    ),
    "trigger": (lambda dag, **options: dag.trigger_dag_run("t", trigger_dag_id="o", **options), "success"),
    "wait": (lambda dag, **options: dag.wait_for("t", 5, **options), "deferred"),
    "approval": (lambda dag, **options: dag.approval("t", subject="?", **options), "awaiting_input"),
    "human input": (lambda dag, **options: dag.human_input("t", subject="?", **options), "awaiting_input"),
}


@pytest.mark.parametrize("kind", TASK_KINDS)
def test_every_task_kind_runs_its_callbacks_and_suspension_runs_no_final_callback(task_runner, dag, kind):
    add_task, state = TASK_KINDS[kind]
    assert task_runner(add_task(dag, **make_recording_callbacks(callback_events := []))).state == state
    assert callback_events == (["execute", "success"] if state == "success" else ["execute"])


@pytest.mark.parametrize(
    ("body_result", "outcome"),
    [(1, "SucceedTask"), (ValueError(), "RetryTask"), (FailTask(), "TaskState"), (SkipTask(), "TaskState")],
)
def test_callback_runs_after_the_outcome_and_receives_the_exception(task_runner, dag, body_result, outcome):
    exceptions = []

    def record_exception(ctx):
        exceptions.append(ctx.exception)
        ctx.client.get_variable("after", default=None)

    options = {f"on_{name}_callback": record_exception for name in CALLBACK_BY_STATE.values()}
    assert task_runner(dag.task(make_task_body(body_result), **options)()).request_types[-2:] == [
        outcome,
        "GetVariable",
    ]
    assert exceptions == [None if body_result == 1 else body_result]


@pytest.mark.parametrize("error", [ValueError("broken"), SkipTask("broken"), SystemExit("broken")])
@pytest.mark.parametrize("option", ["on_execute_callback", "on_success_callback"])
def test_failing_callback_is_logged_and_later_callbacks_run(task_runner, dag, option, error):
    callback_events = []

    async def record_task_id(ctx):
        callback_events.append(ctx.ti.task_id)

    task_run = task_runner(
        dag.task(make_task_body(1), **{option: [lambda ctx: make_task_body(error)(), record_task_id]})()
    )
    assert task_run.result == 1
    assert callback_events == ["t"]
    (record,) = (log_record for log_record in task_run.kit.logs if log_record.level == "error")
    assert option in record.event
    assert "broken" in record.event


RETRY_POLICY = [
    RetryRule(KeyError, "fail", reason="no such key"),
    RetryRule((LookupError, OSError), retry_delay=timedelta(seconds=7), reason="flaky"),
    RetryRule(ZeroDivisionError, retry_delay=timedelta(0)),
    RetryRule((FailTask, SkipTask)),
]


@pytest.mark.parametrize(
    ("error", "has_retry", "state", "delay", "reason"),
    [
        (KeyError(), True, "failed", None, "no such key"),
        (IndexError(), True, "up_for_retry", 7, "flaky"),
        (make_exception_group(ConnectionError()), True, "up_for_retry", 7, "flaky"),
        (ConnectionError(), False, "failed", None, "flaky"),
        (ZeroDivisionError(), True, "up_for_retry", 0, "ZeroDivisionError"),
        (ValueError("odd"), True, "up_for_retry", None, "ValueError: odd"),
        (FailTask(), True, "failed", None, "FailTask"),
        (SkipTask(), True, "skipped", None, None),
    ],
)
def test_first_matching_retry_rule_applies(task_runner, dag, error, has_retry, state, delay, reason):
    task_run = task_runner(
        dag.task(make_task_body(error), retry_policy=RETRY_POLICY, **make_recording_callbacks(callback_events := []))(),
        should_retry=has_retry,
    )
    assert task_run.state == state
    assert task_run.outcome.get("retry_delay_seconds") == delay
    assert task_run.outcome.get("retry_reason") == reason
    assert callback_events == ["execute", CALLBACK_BY_STATE[state]]


@pytest.mark.parametrize("outcome_type", [None, ValueError, FailTask, SkipTask, Trigger])
def test_map_label_and_retry_reason_are_masked_and_truncated(task_runner, dag, outcome_type):
    def set_map_label_and_raise(ctx: Context):
        ctx.map_label = text = f"{ctx.client.get_variable('api_key')}\0\ud800" + "x" * 600
        if outcome_type is Trigger:
            ctx.defer(Trigger.at(NOW))
        if outcome_type:
            raise outcome_type(text)

    outcome = task_runner(dag.task(set_map_label_and_raise, task_id="t")(), kit=make_kit_with_secret()).outcome
    assert outcome["rendered_map_index"] == "***?" + "x" * 246
    if outcome_type in (ValueError, FailTask):
        assert outcome["retry_reason"] == f"{outcome_type.__name__}: ***?".ljust(500, "x")
    assert SECRET not in str(outcome)


@pytest.mark.parametrize(("error", "level"), [(ValueError("the cause"), "error"), (SkipTask("the cause"), "info")])
def test_exception_that_ended_a_task_is_logged(task_runner, dag, error, level):
    assert [
        log_record.level
        for log_record in task_runner(dag.task(make_task_body(error))()).kit.logs
        if "the cause" in log_record.event
    ] == [level]


def test_final_callback_is_not_run_if_airflow_rejects_the_outcome(task_runner, dag):
    task_run = task_runner(
        dag.task(make_task_body(1), **make_recording_callbacks(callback_events := []))(),
        {"SucceedTask": ErrorReply(500)},
    )
    assert task_run.request_types[-1] == "SucceedTask"
    assert callback_events == ["execute"]
    assert "could not be reported" in task_run.text


@pytest.mark.parametrize("result_after_cancel", [None, SkipTask(), asyncio.CancelledError()])
def test_cancelled_task_neither_succeeds_nor_skips(task_runner, dag, result_after_cancel):
    def cancel_task():
        kit.cancel()
        make_task_body(result_after_cancel)()

    kit = Kit()
    task_run = task_runner(dag.task(cancel_task, task_id="t")(), kit=kit)
    assert task_run.state == "up_for_retry"
    assert task_run.kit.reason == "TaskCancelled: the test cancelled the task"


@pytest.mark.parametrize(
    ("kind", "options", "state"),
    [
        ("task", {}, "up_for_retry"),
        ("sensor", {}, "up_for_retry"),
        ("sensor", {"silent_fail": True}, "up_for_retry"),
        ("sensor", {"soft_fail": True}, "skipped"),
        ("sensor", {"never_fail": True}, "skipped"),
    ],
)
def test_state_after_an_execution_timeout_depends_on_the_task_options(dag, kind, options, state):
    async def sleep_past_timeout():
        await asyncio.sleep(5)
        return True

    assert (
        Kit().call(getattr(dag, kind)(sleep_past_timeout, task_id="t", execution_timeout=0.05, **options)()).state
        == state
    )


@pytest.mark.parametrize(("timeout", "expected_seconds"), [(None, []), (timedelta(minutes=2), [120])])
def test_execution_timeout_is_sent_to_airflow(task_runner, dag, timeout, expected_seconds):
    task_run = task_runner(dag.task(make_task_body(1), execution_timeout=timeout)())
    assert [request["timeout_seconds"] for request in task_run.get_requests("SetExecutionTimeout")] == expected_seconds


@pytest.mark.parametrize(
    ("conf", "overrides", "params"),
    [({}, "True", {"a": 1, "b": 3}), ({"b": 4}, "True", {"a": 1, "b": 4}), ({"b": 4}, "False", {"a": 1, "b": 3})],
)
def test_conf_overrides_task_params_which_override_dag_params(task_runner, monkeypatch, conf, overrides, params):
    def get_params(ctx: Context):
        return dict(ctx.params)

    monkeypatch.setenv("AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS", overrides)
    assert (
        task_runner(
            Dag("d", params={"a": 1, "b": 2}).task(get_params, task_id="t", params={"b": 3})(), kit=Kit(conf=conf)
        ).result
        == params
    )


def test_invalid_params_fail_a_task_that_never_reads_them(task_runner, dag):
    task_run = task_runner(
        dag.task(make_task_body(1), params={"n": Param(1, type="integer")})(), kit=Kit(conf={"n": "one"})
    )
    assert task_run.state == "up_for_retry"
    assert task_run.xcoms == {}


@pytest.mark.parametrize("option", ["inlets", "outlets"])
def test_inactive_asset_fails_the_task_before_its_body(task_runner, dag, option):
    inactive = {"type": "InactiveAssetsResult", "inactive_assets": [{"type": "Asset", "name": "a", "uri": "a"}]}
    task_run = task_runner(
        dag.task(make_task_body(1), **{option: [Asset("a")]})(), {"ValidateInletsAndOutlets": inactive}
    )
    assert task_run.state == "failed"
    assert task_run.xcoms == {}


def test_success_reports_the_outlets_and_their_events(task_runner, dag):
    def set_outlet_extra(ctx: Context):
        ctx.outlet_events[Asset("a")].extra = {"rows": 2}

    outcome = task_runner(dag.task(set_outlet_extra, task_id="t", outlets=[Asset("a")])()).outcome
    assert outcome["task_outlets"] == [{"type": "Asset", "name": "a", "uri": "a"}]
    assert [event["extra"] for event in outcome["outlet_events"]] == [{"rows": 2}]


def test_airflow_ctx_variables_identify_the_try(task_runner, dag):
    def get_context_variables():
        return {
            name.removeprefix("AIRFLOW_CTX_"): os.environ[name]
            for name in os.environ
            if name.startswith("AIRFLOW_CTX_")
        }

    kit = Kit(logical_date=NOW, dag_run={"run_id": "r", "team_name": "blue"})
    assert task_runner(dag.task(get_context_variables, task_id="t", owner="ada")(), kit=kit).result == {
        "DAG_ID": "d", "TASK_ID": "t", "TRY_NUMBER": "1", "DAG_RUN_ID": "r", "DAG_OWNER": "ada", "LOGICAL_DATE": NOW.isoformat(), "TEAM_NAME": "blue",
    }  # fmt: skip


def test_current_context_and_traceparent_are_available_without_parameters(task_runner, dag, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", "the worker's")
    ref = dag.task(lambda: [get_current_context().ti.task_id, os.environ["TRACEPARENT"]], task_id="t")()
    assert task_runner(ref, kit=Kit(ti={"context_carrier": {"traceparent": "00-ab-cd-01"}})).result == [
        "t",
        "00-ab-cd-01",
    ]


@pytest.mark.parametrize(
    ("error", "reason"),
    [(ValueError(SECRET), "ValueError"), (make_exception_group(KeyError(), OSError()), "ExceptionGroup")],
)
def test_retry_reason_on_a_worker_contains_only_the_exception_type(
    task_runner, dag, monkeypatch, tmp_path, error, reason
):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.setattr(settings, "Settings", partial(settings.Settings, is_local=False))
    assert task_runner(dag.task(make_task_body(error))()).outcome["retry_reason"] == reason


def test_cancellation_during_the_execute_callback_prevents_the_body_from_running(task_runner, dag):
    task_run = task_runner(
        dag.task(make_task_body(1), on_execute_callback=lambda ctx: make_task_body(TaskCancelled())())()
    )
    assert task_run.request_types == ["RetryTask"]


@pytest.mark.parametrize(
    ("body_result", "state"),
    [(1, "success"), (ValueError(), "up_for_retry"), (FailTask(), "failed"), (SkipTask(), "skipped")],
)
def test_cancellation_during_a_final_callback_does_not_change_the_outcome(task_runner, dag, body_result, state):
    option = f"on_{CALLBACK_BY_STATE[state]}_callback"
    task_run = task_runner(
        dag.task(make_task_body(body_result), **{option: lambda ctx: make_task_body(TaskCancelled())()})()
    )
    assert task_run.state == state
    assert task_run.kit.logs[-1].event.startswith(f"{option} failed")


def test_task_fails_if_the_success_message_cannot_be_sent(task_runner, dag):
    failing_replies = {"SucceedTask": lambda request: make_task_body(InvalidValue("unfit"))()}
    task_run = task_runner(
        dag.task(make_task_body(None), **make_recording_callbacks(callback_events := []))(), failing_replies
    )
    assert task_run.kit.state == "up_for_retry"
    assert task_run.kit.reason == "InvalidValue: unfit"
    assert callback_events == ["execute", "retry"]


@pytest.mark.parametrize(
    ("function", "has_hint"),
    [
        (lambda **kwargs: kwargs["ti"], True),
        (lambda **kwargs: kwargs["mine"], False),
        (lambda: {}["ti"], False),
        (lambda **kwargs: make_task_body(ValueError("ti"))(), False),
    ],
)
def test_context_lookup_in_kwargs_fails_with_a_hint(task_runner, dag, function, has_hint):
    assert ("**kwargs" in task_runner(dag.task(function, task_id="t")()).kit.reason) == has_hint


def test_map_label_is_rendered_for_a_task_without_parameters(task_runner):
    handler = TaskHandler("d", "t", make_task_body(None), map_index_template="on {{ ds }}")
    assert task_runner(handler, kit=Kit(ti={"map_index": 0})).outcome["rendered_map_index"] == "on 2026-01-01"


def test_retry_rule_does_not_replace_the_reason_of_fail_task(task_runner, dag):
    task_run = task_runner(
        dag.task(make_task_body(FailTask("mine")), retry_policy=[RetryRule(Exception, reason="flaky")])()
    )
    assert task_run.state == "failed"
    assert task_run.kit.reason == "FailTask: mine"


def test_generator_callback_is_reported_as_not_run(task_runner, dag):
    task_run = task_runner(dag.task(make_task_body(1), on_success_callback=lambda ctx: (yield))())
    assert task_run.state == "success"
    assert "on_success_callback gave a generator" in task_run.text


def test_template_renders_the_default_queue(task_runner, dag):
    assert task_runner(dag.task(lambda text: text, task_id="t")("{{ task.queue }}")).kit.value == "dagwire"
