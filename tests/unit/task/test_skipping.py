"""Tests of branch and short-circuit tasks."""

import pytest

from dagwire import Dag
from dagwire.testing import Kit
from tests.support.in_process import add_downstream_tasks, make_task_body

DOWNSTREAM_TASK_IDS = ["a", "b", "clean", "g.first", "join"]


def add_branch(dag, select_tasks):
    """Add a branch task to `dag` that calls `select_tasks` and is upstream of `DOWNSTREAM_TASK_IDS`.

    `join` is also an indirect downstream task of `a`.
    """
    branch, group = dag.branch(lambda: select_tasks(refs), task_id="t")(), dag.task_group("g")
    refs = {name: dag.empty(name) for name in ("a", "b", "step", "join", "clean")} | {"g": group}
    group.empty("first") >> group.empty("second")
    branch >> [refs["a"], refs["b"], refs["join"], refs["clean"].as_teardown(), group]
    refs["a"] >> refs["step"] >> refs["join"]
    return branch


@pytest.mark.parametrize(
    ("select_tasks", "followed"),
    [
        (lambda refs: "a", ["a", "join"]),
        (lambda refs: refs["a"], ["a", "join"]),
        (lambda refs: "b", ["b"]),
        (lambda refs: "step", ["join"]),
        (lambda refs: ["b", refs["join"]], ["b", "join"]),
        (lambda refs: (name for name in "ab"), ["a", "b", "join"]),
        (lambda refs: "g", ["g.first"]),
        (lambda refs: refs["g"], ["g.first"]),
        (lambda refs: None, []),
        (lambda refs: [], []),
    ],
)
def test_branch_does_not_skip_the_selected_tasks_or_their_descendants(task_runner, dag, select_tasks, followed):
    task_run = task_runner(add_branch(dag, select_tasks))
    assert task_run.request_types[:2] == ["SetXCom", "SkipDownstreamTasks"]
    assert task_run.request_types[-1] == "SucceedTask"
    assert task_run.xcoms["skipmixin_key"] == {"followed": followed}
    assert task_run.skipped_task_ids == [name for name in DOWNSTREAM_TASK_IDS if name not in followed]


@pytest.mark.parametrize(
    "branch_result", ["nobody", "first", ["a", "nobody"], 3, True, [None], [["a"]], Dag("other").empty("a")]
)
def test_invalid_branch_result_fails_without_skipping_tasks(task_runner, dag, branch_result):
    task_run = task_runner(add_branch(dag, lambda refs: branch_result))
    assert task_run.request_types == ["RetryTask"]
    assert ", ".join(DOWNSTREAM_TASK_IDS) in task_run.kit.reason


@pytest.mark.parametrize(
    ("select_tasks", "expected"),
    [
        (lambda refs: "a", "a"),
        (lambda refs: refs["g"], "g"),
        (lambda refs: ["b", refs["join"]], ["b", "join"]),
        (lambda refs: (name for name in "ab"), ["a", "b"]),
        (lambda refs: [], []),
        (lambda refs: None, None),
    ],
)
def test_branch_that_skips_tasks_stores_the_selected_task_ids(task_runner, dag, select_tasks, expected):
    transcript = task_runner(add_branch(dag, select_tasks))
    assert transcript.skipped_task_ids
    assert transcript.xcoms.get("return_value") == transcript.kit.value == expected


@pytest.mark.parametrize("branch_result", ["a", ["a"]])
def test_branch_that_skips_no_tasks_stores_the_selected_task_ids(task_runner, dag, branch_result):
    (branch := dag.branch(make_task_body(branch_result))()) >> dag.empty("a")
    task_run = task_runner(branch)
    assert task_run.request_types == ["SetXCom", "SetXCom", "SucceedTask"]
    assert task_run.xcoms == {"skipmixin_key": {"followed": ["a"]}, "return_value": branch_result}


def test_branch_without_downstream_tasks_pushes_no_xcom(task_runner, dag):
    assert task_runner(dag.branch(make_task_body(None))()).request_types == ["SucceedTask"]


@pytest.mark.parametrize("index", [0, 1])
def test_mapped_branch_delegates_skipping_to_the_scheduler(task_runner, dag, index):
    task_run = task_runner(add_branch(dag, lambda refs: "b"), kit=Kit(ti={"map_index": index}))
    assert task_run.skipped_task_ids == []
    assert task_run.xcoms == {"skipmixin_key": {"followed": ["b"]}, "return_value": "b"}


@pytest.mark.parametrize(
    ("condition", "options", "skipped"),
    [
        (True, {}, []),
        ("yes", {}, []),
        (False, {}, ["child", "grandchild"]),
        (None, {}, ["child", "grandchild"]),
        ([], {"ignore_downstream_trigger_rules": True}, ["child", "grandchild"]),
        (False, {"ignore_downstream_trigger_rules": False}, ["child"]),
    ],
)
def test_short_circuit_skips_downstream_tasks_except_teardowns(task_runner, dag, condition, options, skipped):
    task_run = task_runner(add_downstream_tasks(dag, dag.short_circuit(make_task_body(condition), **options)()))
    assert task_run.state == "success"
    assert task_run.skipped_task_ids == skipped
    assert task_run.xcoms == ({"skipmixin_key": {"skipped": skipped}} if skipped else {"return_value": condition})


def test_short_circuit_without_downstream_tasks_stores_its_result(task_runner, dag):
    task_run = task_runner(dag.short_circuit(make_task_body(False))())
    assert task_run.request_types == ["SetXCom", "SucceedTask"]
    assert task_run.xcoms == {"return_value": False}


@pytest.mark.parametrize("kind", ["branch", "short_circuit"])
def test_cancelled_task_skips_no_downstream_tasks(task_runner, dag, kind):
    kit = Kit()
    ref = add_downstream_tasks(dag, getattr(dag, kind)(lambda: kit.cancel(), task_id="t")())
    assert task_runner(ref, kit=kit).request_types == ["RetryTask"]


@pytest.mark.parametrize("is_task", [True, False])
def test_branch_that_returns_a_task_instead_of_its_ref_fails_with_a_hint(task_runner, dag, is_task):
    (task := dag.task(make_task_body(1), task_id="work"))()
    assert ("Return the ref" in task_runner(add_branch(dag, lambda refs: task if is_task else 3)).kit.reason) == is_task
