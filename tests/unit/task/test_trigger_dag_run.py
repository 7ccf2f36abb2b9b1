"""Tests of `trigger_dag_run`: triggering a Dag run, waiting for completion and reusing the run on retry."""

import re
from datetime import UTC, datetime

import pytest

from dagwire import Dag
from tests.support.in_process import add_seconds_to_now
from tests.support.peer import NOW, ErrorReply, build_error_response

DAG_STATE_TRIGGER = "airflow.providers.standard.triggers.external_task.DagStateTrigger"
ALREADY_EXISTS_REPLY = {"TriggerDagRun": build_error_response("DAGRUN_ALREADY_EXISTS")}
WAIT_OPTIONS = {"wait_for_completion": True}


@pytest.fixture
def trigger_runner(task_runner, dag):
    def run_trigger_task(options, replies=None, **run_options):
        return task_runner(
            dag.trigger_dag_run("t", trigger_dag_id="o", **{"trigger_run_id": "new"} | options), replies, **run_options
        )

    return run_trigger_task


def build_state_replies(**states):
    """Build `GetDagRunState` replies for Dag "o" from `states`, a space-separated state sequence for each run id."""
    states_by_run = {("o", run_id): text.split() for run_id, text in states.items()}

    def get_run_state(request):
        remaining_states = states_by_run[request["dag_id"], request["run_id"]]
        return {
            "type": "DagRunStateResult",
            "state": remaining_states.pop(0) if len(remaining_states) > 1 else remaining_states[0],
        }

    return {"GetDagRunState": get_run_state}


def build_paused_reply(is_paused):
    return {
        "GetDag": lambda request: {
            "type": "DagResult",
            "dag_id": "o",
            "is_paused": is_paused and request["dag_id"] == "o",
        }
    }


@pytest.mark.parametrize(
    ("options", "logical_date", "run_after", "run_id"),
    [
        ({}, NOW, None, r"manual__2026-03-04T05:06:07\+00:00"),
        ({"logical_date": add_seconds_to_now(1)}, add_seconds_to_now(1), None, r"manual__2026-03-04T05:06:08\+00:00"),
        ({"logical_date": None}, None, None, r"manual__2026-03-04T05:06:07\+00:00_\w{8}"),
        (
            {"run_after": add_seconds_to_now(2)},
            None,
            add_seconds_to_now(2),
            r"manual__2026-03-04T05:06:09\+00:00_\w{8}",
        ),
        (
            {"logical_date": add_seconds_to_now(1), "run_after": add_seconds_to_now(2)},
            add_seconds_to_now(1),
            add_seconds_to_now(2),
            r"manual__2026-03-04T05:06:09\+00:00",
        ),
        ({"logical_date": None, "trigger_run_id": "for_{{ ds }}"}, None, None, "for_2026-01-01"),
    ],
)
def test_default_run_id_and_dates_are_derived_from_the_options(
    trigger_runner, options, logical_date, run_after, run_id
):
    task_run = trigger_runner({"trigger_run_id": None} | options)
    (request,) = task_run.get_requests("TriggerDagRun")
    assert request["dag_id"] == "o"
    assert request.get("logical_date") == logical_date
    assert request.get("run_after") == run_after
    assert re.fullmatch(run_id, request["run_id"])
    assert task_run.xcoms == {
        "trigger_run_id": request["run_id"],
        "_link_TriggerDagRunLink": f"/dags/o/runs/{request['run_id']}",
    }


@pytest.mark.parametrize("name", ["logical_date", "run_after"])
def test_naive_date_uses_the_dag_timezone(task_runner, name):
    ref = Dag("d", timezone="Asia/Tokyo").trigger_dag_run("t", trigger_dag_id="o", **{name: "2026-01-02T09:00"})
    assert task_runner(ref).get_requests("TriggerDagRun")[0][name] == datetime(2026, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("conf", {"day": "{{ ds }}"}, {"day": "2026-01-01"}),
        ("conf", '{"n": 1}', {"n": 1}),
        ("conf", {"pair": (1, 2)}, {"pair": [1, 2]}),
        ("note", "For {{ ds }}", "For 2026-01-01"),
        ("reset_dag_run", True, True),
    ],
)
def test_options_are_rendered_and_sent_in_the_request(trigger_runner, name, value, expected):
    assert trigger_runner({name: value}).get_requests("TriggerDagRun")[0][name] == expected


def test_dag_run_link_starts_with_the_api_base_url(trigger_runner, monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "https://airflow.example/")
    assert trigger_runner({}).xcoms["_link_TriggerDagRunLink"] == "https://airflow.example/dags/o/runs/new"


@pytest.mark.parametrize(
    ("options", "replies", "state", "request_count"),
    [
        ({}, ALREADY_EXISTS_REPLY, "failed", 1),
        ({"skip_when_already_exists": True}, ALREADY_EXISTS_REPLY, "skipped", 1),
        ({"skip_when_already_exists": True}, {"TriggerDagRun": ErrorReply(500)}, "up_for_retry", 1),
        ({}, {"TriggerDagRun": ErrorReply(404)}, "up_for_retry", 1),
        ({}, build_paused_reply(True), "success", 1),
        ({"fail_when_dag_is_paused": True}, build_paused_reply(False), "success", 1),
        ({"fail_when_dag_is_paused": True}, build_paused_reply(True), "up_for_retry", 0),
        ({"conf": "{{ ds }}"}, {}, "up_for_retry", 0),
        ({"conf": "[{{ 1 }}]"}, {}, "up_for_retry", 0),
        ({"deferrable": True}, build_state_replies(new="failed"), "success", 1),
    ],
)
def test_options_and_the_trigger_reply_determine_the_state(trigger_runner, options, replies, state, request_count):
    task_run = trigger_runner(options, replies)
    assert task_run.state == state
    assert len(task_run.get_requests("TriggerDagRun")) == request_count
    assert ("trigger_run_id" in task_run.xcoms) == (state == "success")


FINAL_STATE_CASES = [
    ({}, "success", "success"),
    ({}, "failed", "up_for_retry"),
    ({"allowed_states": ["failed"], "failed_states": []}, "failed", "success"),
    ({"allowed_states": ["failed"], "failed_states": ["success"]}, "success", "up_for_retry"),
    ({"failed_states": ["success"]}, "success", "up_for_retry"),
]


@pytest.mark.parametrize(("options", "run_state", "state"), FINAL_STATE_CASES)
def test_polling_task_state_depends_on_the_triggered_run_state(trigger_runner, options, run_state, state):
    task_run = trigger_runner(
        WAIT_OPTIONS | {"poke_interval": 7} | options, build_state_replies(new=f"queued running {run_state}")
    )
    assert task_run.state == state
    assert len(task_run.get_requests("GetDagRunState")) == 3
    assert set(task_run.sleep_durations) == {7}


@pytest.mark.parametrize(("options", "run_state", "state"), [*FINAL_STATE_CASES, ({}, "running", "up_for_retry")])
def test_deferred_task_state_depends_on_the_triggered_run_state(trigger_runner, options, run_state, state):
    event = DAG_STATE_TRIGGER, {"dag_id": "o", "run_ids": ["new"], "new": run_state}
    task_run = trigger_runner(WAIT_OPTIONS | {"deferrable": True} | options, event=event)
    assert task_run.state == state
    assert len(task_run.requests) == 1


@pytest.mark.parametrize(("options", "default"), [({"deferrable": True}, "False"), ({}, "True")])
def test_deferrable_task_defers_to_dag_state_trigger(trigger_runner, monkeypatch, options, default):
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", default)
    outcome = trigger_runner(WAIT_OPTIONS | options).outcome
    assert outcome["classpath"] == DAG_STATE_TRIGGER
    assert outcome["next_method"] == "execute_complete"
    assert outcome["trigger_kwargs"] == {
        "dag_id": "o",
        "run_ids": ["new"],
        "states": ["success", "failed"],
        "poll_interval": 60,
        "execution_dates": None,
    }


@pytest.mark.parametrize(
    ("options", "stored_run_id", "existing_runs", "expected_run_id", "stores_run_id"),
    [
        ({}, None, {}, "new", True),
        ({"durable": False}, "old", {"old": "running"}, "new", False),
        ({}, "old", {"old": "running"}, "old", False),
        ({}, "old", {}, "new", True),
        (WAIT_OPTIONS, "old", {"old": "running success"}, "old", False),
        (WAIT_OPTIONS, "old", {"old": "success"}, "old", False),
        (WAIT_OPTIONS, "old", {"old": "failed"}, "new", True),
        ({"reset_dag_run": True}, "old", {"old": "running"}, "old", False),
        ({"reset_dag_run": True}, "new", {"new": "success"}, "new", False),
        ({"reset_dag_run": True}, None, {"new": "success"}, "new", True),
        ({}, None, {"new": "success"}, "new", False),  # a run that another task started
    ],
)
def test_retry_reuses_the_previously_triggered_run(
    trigger_runner, options, stored_run_id, existing_runs, expected_run_id, stores_run_id
):
    def count_runs(request):
        return {
            "type": "DRCount",
            "count": sum(request["dag_id"] == "o" and run_id in request["run_ids"] for run_id in existing_runs),
        }

    def get_stored_state(request):
        is_stored = stored_run_id and request["key"] == "trigger_run_id"
        return (
            {"type": "TaskStateStoreResult", "value": stored_run_id}
            if is_stored
            else build_error_response("TASK_STORE_NOT_FOUND")
        )

    task_run = trigger_runner(
        options,
        build_state_replies(**{"new": "success"} | existing_runs)
        | {"GetDRCount": count_runs, "GetTaskStateStore": get_stored_state},
    )
    assert task_run.state == "success"
    assert task_run.xcoms["trigger_run_id"] == expected_run_id
    writes = [
        (request["type"], request.get("value") or request["run_id"])
        for request in task_run.requests
        if request["type"] in ("SetTaskStateStore", "TriggerDagRun")
    ]
    assert writes == [("SetTaskStateStore", "new")] * stores_run_id + [("TriggerDagRun", "new")] * (
        expected_run_id == "new"
    )


def test_local_run_polls_without_delay(trigger_runner, monkeypatch):
    monkeypatch.setenv("DAGWIRE_LOCAL", "1")
    assert trigger_runner(WAIT_OPTIONS, build_state_replies(new="running success")).sleep_durations == [0.05]


@pytest.mark.parametrize(
    ("replies", "run_options", "cause"),
    [
        ({"TriggerDagRun": ErrorReply(404)}, {}, "no Dag 'o'"),
        (ALREADY_EXISTS_REPLY, {}, "Dag 'o' has a run with the id 'new'"),
        (build_state_replies(new="failed"), {}, "run 'new' of Dag 'o'"),
        (
            {},
            {"event": (DAG_STATE_TRIGGER, {"dag_id": "o", "run_ids": ["new"], "new": "failed"})},
            "run 'new' of Dag 'o'",
        ),
    ],
)
def test_failure_reason_contains_the_target_dag_id(trigger_runner, replies, run_options, cause):
    assert cause in trigger_runner(WAIT_OPTIONS, replies, **run_options).kit.reason
