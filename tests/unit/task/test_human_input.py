"""Tests of approval and human input tasks."""

from datetime import timedelta

import pytest

from dagwire import Param
from tests.support.in_process import SECRET, add_downstream_tasks, make_kit_with_secret, make_recording_callbacks
from tests.support.peer import NOW

USER = {"id": "1", "name": "Ada"}
FORM_PARAMS = {"budget": Param(100, type="integer", description="In euros"), "why": Param(type="string")}


def build_response(*chosen_options, **params_input):
    return {
        "chosen_options": list(chosen_options),
        "params_input": params_input,
        "responded_at": NOW,
        "responded_by_user": USER,
    }


def build_event(*chosen_options, **params_input):
    return build_response(*chosen_options, **params_input) | {"timedout": False}


@pytest.mark.parametrize(
    ("kind", "options", "expected_fields"),
    [
        ("approval", {}, {"options": ["Approve", "Reject"], "subject": "Ship 2026-01-01?", "body": None, "defaults": None, "multiple": False, "params": {}, "assigned_users": []}),
        ("approval", {"defaults": "Reject", "body": "On {{ ds }}", "assigned_users": [USER]}, {"defaults": ["Reject"], "body": "On 2026-01-01", "assigned_users": [USER]}),
        ("human_input", {}, {"options": ["OK"], "multiple": False}),
        ("human_input", {"options": ["eu", "us"], "multiple": True, "defaults": ["eu", "us"]}, {"options": ["eu", "us"], "multiple": True, "defaults": ["eu", "us"]}),
        ("human_input", {"params": FORM_PARAMS}, {"params": {
            "budget": {"value": 100, "description": "In euros", "schema": {"type": "integer"}, "source": "task"},
            "why": {"value": None, "description": None, "schema": {"type": "string"}, "source": "task"},
        }}),
    ],
)  # fmt: skip
def test_input_request_contains_the_rendered_options(task_runner, dag, kind, options, expected_fields):
    task_run = task_runner(getattr(dag, kind)("t", subject="Ship {{ ds }}?", **options))
    assert task_run.request_types[-2:] == ["CreateHITLDetailPayload", "AwaitInputTask"]
    assert {name: task_run.requests[-2][name] for name in expected_fields} == expected_fields


def test_secrets_in_an_input_request_are_masked(task_runner, dag):
    text = "Use {{ var.value.api_key }}"
    ref = dag.approval("t", subject=text, body=text, params={"p": Param(1, description=f"Use {SECRET}")})
    (request,) = task_runner(ref, kit=make_kit_with_secret()).get_requests("CreateHITLDetailPayload")
    assert request["subject"] == request["body"] == request["params"]["p"]["description"] == "Use ***"


@pytest.mark.parametrize(
    ("options", "expected_timeout", "timeout_request_count"),
    [
        ({}, None, 0),
        ({"response_timeout": timedelta(hours=1)}, 3600, 0),
        ({"execution_timeout": 90}, 90, 0),
        ({"execution_timeout": 90, "response_timeout": 5}, 5, 1),
    ],
)
def test_input_timeout_uses_response_timeout_or_execution_timeout(
    task_runner, dag, options, expected_timeout, timeout_request_count
):
    task_run = task_runner(dag.approval("t", subject="?", **options))
    assert task_run.outcome.get("timeout") == expected_timeout
    assert len(task_run.get_requests("SetExecutionTimeout")) == timeout_request_count


@pytest.mark.parametrize(
    ("chosen_option", "options", "state", "skipped"),
    [
        ("Approve", {}, "success", []),
        ("Approve", {"fail_on_reject": True}, "success", []),
        ("Reject", {}, "success", ["child"]),
        ("Reject", {"ignore_downstream_trigger_rules": True}, "success", ["child", "grandchild"]),
        ("Reject", {"fail_on_reject": True}, "failed", []),
    ],
)
def test_approval_response_determines_the_state_and_skipped_tasks(
    task_runner, dag, chosen_option, options, state, skipped
):
    task_run = task_runner(
        add_downstream_tasks(dag, dag.approval("t", subject="?", retries=0, **options)),
        event=build_event(chosen_option),
    )
    assert task_run.state == state
    assert task_run.skipped_task_ids == skipped
    assert task_run.kit.xcoms.get("return_value") == (
        build_response(chosen_option) if chosen_option == "Approve" else None
    )
    assert "CreateHITLDetailPayload" not in task_run.request_types  # a second request would erase the response


def test_rejection_is_not_retried_and_resuming_runs_no_execute_callback(task_runner, dag):
    callback_events = []
    ref = dag.approval("t", subject="?", retries=2, fail_on_reject=True, **make_recording_callbacks(callback_events))
    assert task_runner(ref, event=build_event("Reject")).state == "failed"
    assert callback_events == ["failure"]


def test_rejection_is_stored_if_there_are_no_downstream_tasks(task_runner, dag):
    assert task_runner(dag.approval("t", subject="?"), event=build_event("Reject")).kit.value == build_response(
        "Reject"
    )


def test_human_input_returns_the_response_and_skips_no_tasks(task_runner, dag):
    ref = add_downstream_tasks(
        dag, dag.human_input("t", subject="?", options=["Reject", "us"], multiple=True, params=FORM_PARAMS)
    )
    task_run = task_runner(ref, event=build_event("Reject", "us", budget=5, why="growth"))
    assert task_run.kit.value == build_response("Reject", "us", budget=5, why="growth")
    assert task_run.skipped_task_ids == []


@pytest.mark.parametrize("kind", ["approval", "human_input"])
@pytest.mark.parametrize(
    ("trigger_event", "cause"),
    [
        ({"error": "time is up", "error_type": "timeout"}, "time is up"),
        (build_event("Approve", budget="much", why="growth"), "budget"),
    ],
)
def test_timeout_or_an_invalid_response_consumes_a_retry(task_runner, dag, kind, trigger_event, cause):
    options = {"options": ["Approve"]} if kind == "human_input" else {}
    task_run = task_runner(getattr(dag, kind)("t", subject="?", params=FORM_PARAMS, **options), event=trigger_event)
    assert task_run.request_types == ["RetryTask"]
    assert cause in task_run.kit.reason


def test_form_defaults_are_sent_as_untagged_json(task_runner, dag):
    task_run = task_runner(dag.human_input("t", subject="?", params={"pair": Param((1, 2))}))
    assert task_run.get_requests("CreateHITLDetailPayload")[0]["params"]["pair"]["value"] == [1, 2]
