"""Tests of the XComs and the task state that a task stores in Airflow."""

from datetime import timedelta

import pytest

from dagwire import Context, TaskHandler
from dagwire.testing import Kit
from tests.support.in_process import add_seconds_to_now, make_task_body
from tests.support.peer import ErrorReply

TWO_KEY_DICT, SECONDS_PER_DAY = {"a": 1, "b": 2}, 86400


def return_annotated_dict() -> dict[str, int]:
    return TWO_KEY_DICT


def get_mapped_lengths(task_run):
    return [
        request.get("mapped_length") for request in task_run.get_requests("SetXCom") if request["key"] == "return_value"
    ]


def build_mapped_length_error_reply(status):
    return {"SetXCom": lambda request: ErrorReply(status) if request.get("mapped_length") else None}


def add_mapped_producer(dag, value):
    ref = dag.task(make_task_body(value))()
    dag.task(lambda item: item, task_id="each").expand(item=ref)
    return ref


@pytest.mark.parametrize(
    ("function", "options", "keys"),
    [
        (make_task_body(None), {}, []),
        (make_task_body(None), {"multiple_outputs": True}, []),
        (make_task_body(0), {}, ["return_value"]),
        (make_task_body(1), {"do_xcom_push": False}, []),
        (make_task_body(TWO_KEY_DICT), {}, ["return_value"]),
        (make_task_body(TWO_KEY_DICT), {"multiple_outputs": True}, ["a", "b", "return_value"]),
        (return_annotated_dict, {}, ["a", "b", "return_value"]),
        (return_annotated_dict, {"multiple_outputs": False}, ["return_value"]),
    ],
)
def test_xcom_keys_of_a_result_depend_on_multiple_outputs(task_runner, dag, function, options, keys):
    task_run = task_runner(dag.task(function, **options)())
    assert task_run.state == "success"
    assert [(request["key"], request["value"]) for request in task_run.get_requests("SetXCom")] == [
        (key, TWO_KEY_DICT.get(key, function())) for key in keys
    ]


@pytest.mark.parametrize(
    ("value", "options", "cause"),
    [
        ([1], {"multiple_outputs": True}, "needs a dict"),
        (object(), {}, "the return value"),
        ((n for n in "a"), {"do_xcom_push": False}, "generator"),
    ],
)
def test_result_that_cannot_be_stored_fails_the_task(task_runner, dag, value, options, cause):
    task_run = task_runner(dag.task(make_task_body(value), **options)())
    assert task_run.state == "up_for_retry"
    assert task_run.xcoms == {}
    assert cause in task_run.kit.reason


def test_task_fails_if_airflow_rejects_the_result(task_runner, dag):
    assert task_runner(dag.task(make_task_body(1))(), {"SetXCom": ErrorReply(400)}).state == "up_for_retry"


@pytest.mark.parametrize(
    ("value", "length"),
    [([], 0), ([1, 2, 3], 3), ((1, 2), 2), (TWO_KEY_DICT, 2), ("ab", None), (5, None), (None, None), ({1}, None)],
)
def test_task_with_a_mapped_consumer_sends_mapped_length_or_fails(task_runner, dag, value, length):
    task_run = task_runner(add_mapped_producer(dag, value))
    assert (task_run.state, get_mapped_lengths(task_run)) == (
        ("up_for_retry", []) if length is None else ("success", [length])
    )


def test_only_a_handler_sends_a_length_without_a_known_mapped_consumer(task_runner, dag):
    assert get_mapped_lengths(task_runner(dag.task(make_task_body([1, 2]))())) == [None]
    assert get_mapped_lengths(task_runner(TaskHandler("d", "t", make_task_body([1, 2])))) == [2]


@pytest.mark.parametrize("count", [3, 1025])
def test_list_above_max_map_length_fails_only_a_task_with_a_mapped_consumer(task_runner, dag, count):
    items = [0] * count
    task_run = task_runner(TaskHandler("d", "t", make_task_body(items)), build_mapped_length_error_reply(400))
    assert task_run.result == items
    assert get_mapped_lengths(task_run) == [count, None]
    assert (
        "max_map_length"
        in task_runner(add_mapped_producer(dag, items), build_mapped_length_error_reply(400)).kit.reason
    )
    assert (
        task_runner(TaskHandler("d", "t", make_task_body(items)), build_mapped_length_error_reply(500)).state
        == "failed"
    )


def test_handler_result_keys_do_not_overwrite_explicitly_pushed_xcoms(task_runner):
    def push_and_return_keys(ctx: Context):
        ctx.client.xcom_push("a", "mine")
        return TWO_KEY_DICT | {"what?": 3}

    assert task_runner(TaskHandler("d", "t", push_and_return_keys)).xcoms == {
        "a": "mine",
        "b": 2,
        "return_value": TWO_KEY_DICT | {"what?": 3},
    }


def test_handler_with_over_1000_keys_must_set_multiple_outputs(task_runner):
    assert (
        "multiple_outputs"
        in task_runner(TaskHandler("d", "t", make_task_body({str(n): n for n in range(1001)}))).kit.reason
    )


@pytest.mark.parametrize("index", [-1, 2])
def test_stale_xcoms_are_deleted_before_the_body(task_runner, index):
    def push_stale_key(ctx: Context):
        ctx.client.xcom_push("old", "new")

    kit = Kit(ti={"map_index": index}, dag_run={"run_id": "r"})
    task_run = task_runner(TaskHandler("d", "t", push_stale_key), kit=kit, xcom_keys_to_clear=["old", "return_value"])
    assert task_run.request_types == ["DeleteXCom", "DeleteXCom", "SetXCom", "SucceedTask"]
    deleted = [
        [request[name] for name in ("key", "dag_id", "run_id", "task_id", "map_index")]
        for request in task_run.get_requests("DeleteXCom")
    ]
    assert deleted == [["old", "d", "r", "t", index], ["return_value", "d", "r", "t", index]]


@pytest.mark.parametrize(
    ("days", "retention", "expiry"),
    [
        (None, None, add_seconds_to_now(30 * SECONDS_PER_DAY)),
        ("2", None, add_seconds_to_now(2 * SECONDS_PER_DAY)),
        ("0", None, None),
        ("2", timedelta(hours=1), add_seconds_to_now(3600)),
        ("0", timedelta(hours=1), add_seconds_to_now(3600)),
        ("2", timedelta.max, None),
    ],
)
def test_task_state_expires_after_its_retention_period(task_runner, dag, monkeypatch, days, retention, expiry):
    def set_cursor(ctx: Context):
        ctx.client.set_state("cursor", 7, retention=retention)

    if days:
        monkeypatch.setenv("AIRFLOW__STATE_STORE__DEFAULT_RETENTION_DAYS", days)
    (request,) = task_runner(dag.task(set_cursor, task_id="t")()).get_requests("SetTaskStateStore")
    assert request["key"] == "cursor"
    assert request["value"] == 7
    assert request["expires_at"] == expiry


@pytest.mark.parametrize(("count", "sizes"), [(1024, [1024]), (1025, [0, 1025])])
def test_length_above_the_default_limit_is_first_sent_without_a_value(task_runner, count, sizes):
    task_run = task_runner(TaskHandler("d", "t", make_task_body([0] * count)), {"SetXCom": None})
    assert [len(request["value"] or ()) for request in task_run.get_requests("SetXCom")] == sizes
