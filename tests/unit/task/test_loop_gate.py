"""Tests of the gate task, which evaluates the `until` condition of a loop after each iteration."""

import pytest

from dagwire import Context, LoopDecision, TaskRef
from dagwire.protocol.startup import LoopContext
from tests.support.in_process import make_kit_with_secret, make_task_body


@pytest.fixture
def gate_runner(task_runner, dag):
    def run_gate(until, index, **run_options):
        group = dag.task_group("g")
        group.empty("work")
        ref = TaskRef(group.loop(max_iterations=3, until=until)._member.gate)
        return task_runner(ref, loop=LoopContext(index, 3, "g.work", False), **run_options)

    return run_gate


@pytest.mark.parametrize(
    ("until", "index", "state", "should_stop"),
    [
        (None, 1, "success", False),
        (None, 2, "success", False),
        (None, 3, "success", True),
        (make_task_body(True), 1, "success", True),
        (make_task_body(False), 2, "success", False),
        (make_task_body(True), 3, "success", True),
        (make_task_body(False), 3, "failed", False),
        (make_task_body(LoopDecision(True)), 1, "success", True),
        (make_task_body(LoopDecision(False)), 3, "failed", False),
        (make_task_body(1), 1, "failed", None),
        (make_task_body(None), 1, "failed", None),
        (make_task_body(LoopDecision("yes")), 1, "failed", None),
        (make_task_body(ValueError()), 1, "up_for_retry", None),
    ],
)
def test_condition_and_iteration_determine_the_loop_decision(gate_runner, until, index, state, should_stop):
    task_run = gate_runner(until, index)
    decision = task_run.outcome.get("loop_decision") or {}
    assert task_run.state == state
    assert decision.get("stop") == should_stop
    assert decision.get("reason") is None
    assert task_run.xcoms == {}


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [("a\0b", "ab"), ("x" * 600, "x" * 509), ("é" * 600, "é" * 254)],
    ids=["NUL", "long", "wide"],
)
def test_loop_reason_is_masked_and_truncated_to_512_bytes(gate_runner, text, expected_text):
    def build_decision_with_reason(ctx: Context):
        return LoopDecision(True, ctx.client.get_variable("api_key") + text)

    assert gate_runner(build_decision_with_reason, 1, kit=make_kit_with_secret()).outcome["loop_decision"] == {
        "stop": True,
        "reason": "***" + expected_text,
    }
