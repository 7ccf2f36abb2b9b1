"""Tests of the serialized fields that the scheduler requires for each task kind."""

import pytest

from dagwire import Bundle
from dagwire.serialize.dag import serialize_dag
from tests.support.in_process import make_task_body

FLAGS = ("_is_empty", "_can_skip_downstream", "_is_sensor", "reschedule")


def serialize_task(dag):
    Bundle().register(dag)
    (task,) = serialize_dag(dag._member.graph, "/dags/app", "app")["dag"]["tasks"]
    return task["__var"]


@pytest.mark.parametrize(
    ("add_task", "expected_flags"),
    [
        (lambda dag: dag.task(make_task_body(1))(), []),
        (lambda dag: dag.empty("t"), ["_is_empty"]),
        (lambda dag: dag.empty("t", on_success_callback=print), []),
        (lambda dag: dag.empty("t", on_execute_callback=print), []),
        (lambda dag: dag.branch(make_task_body(None))(), ["_can_skip_downstream"]),
        (lambda dag: dag.short_circuit(make_task_body(True))(), ["_can_skip_downstream"]),
        (lambda dag: dag.approval("t", subject="?"), ["_can_skip_downstream"]),
        (lambda dag: dag.human_input("t", subject="?"), []),
        (lambda dag: dag.sensor(make_task_body(True))(), ["_is_sensor"]),
        (lambda dag: dag.sensor(make_task_body(True), mode="reschedule")(), ["_is_sensor", "reschedule"]),
    ],
)
def test_each_task_kind_serializes_its_scheduler_flags(dag, add_task, expected_flags):
    add_task(dag)
    assert [
        name for name, value in sorted(serialize_task(dag).items()) if name in FLAGS and value is True
    ] == expected_flags


def test_trigger_task_serializes_the_template_fields_of_the_stock_operator(dag):
    dag.trigger_dag_run("t", trigger_dag_id="o", wait_for_completion=True)
    task_fields = serialize_task(dag)
    assert {name: task_fields.get(name) for name in task_fields["template_fields"]} == {
        "trigger_dag_id": "o", "trigger_run_id": None, "logical_date": "NOTSET", "conf": None, "wait_for_completion": True, "skip_when_already_exists": False,
    }  # fmt: skip
