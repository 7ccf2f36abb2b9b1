"""Tests that `Bundle.register` rejects invalid task options and accepts similar valid values."""

from datetime import timedelta

import pytest

from dagwire import Bundle, Dag, DagError, LoopDecision


def make_annotated_function(annotation):
    def return_none():
        pass

    return_none.__annotations__["return"] = annotation
    return return_none


def add_trigger_task(dag, **options):
    dag.trigger_dag_run("t", **{"trigger_dag_id": "o"} | options)


def add_human_input(dag, **options):
    dag.human_input("t", **{"subject": "?", "options": ["a", "b"]} | options)


def add_approval(dag, **options):
    dag.approval("t", subject="?", **options)


def add_loop(dag, return_type):
    dag.task_group("g").loop(max_iterations=2, until=make_annotated_function(return_type)).empty("work")


def add_short_circuit(dag, return_type):
    dag.short_circuit(make_annotated_function(return_type))()


def add_wait_for_task(dag, duration):
    dag.wait_for("t", duration)


def add_wait_until_task(dag, moment):
    dag.wait_until("t", moment)


@pytest.mark.parametrize(
    ("add_task", "invalid_options", "valid_options", "cause"),
    [
        (add_trigger_task, {"trigger_dag_id": "a b"}, {"trigger_dag_id": "{{ params.other }}"}, "Dag"),
        (add_trigger_task, {"logical_date": "soon"}, {"logical_date": "2026-01-01"}, "logical_date"),
        (add_trigger_task, {"run_after": "soon"}, {"run_after": None}, "run_after"),
        (add_trigger_task, {"conf": "[1]"}, {"conf": '{"a": 1}'}, "conf"),
        (add_trigger_task, {"conf": [1]}, {"conf": None}, "conf"),
        (add_trigger_task, {"note": 1}, {"note": "1"}, "note"),
        (
            add_trigger_task,
            {"allowed_states": ["failed"]},
            {"allowed_states": ["failed"], "failed_states": []},
            "failed_states",
        ),
        (add_human_input, {"subject": 1}, {"subject": "1"}, "subject"),
        (add_human_input, {"body": 1}, {"body": None}, "body"),
        (add_human_input, {"options": []}, {"options": ("a",)}, "at least one option"),
        (add_human_input, {"options": "ab"}, {"options": ["{{ ds }}"]}, "at least one option"),
        (add_human_input, {"options": [1]}, {"options": ["1"]}, "at least one option"),
        (add_human_input, {"defaults": "c"}, {"defaults": "a"}, "among the options"),
        (add_human_input, {"defaults": ["a", "b"]}, {"defaults": ["a", "b"], "multiple": True}, "multiple=True"),
        (
            add_human_input,
            {"assigned_users": [{"id": "1"}]},
            {"assigned_users": [{"id": "1", "name": "Ada"}]},
            "assigned_users",
        ),
        (add_approval, {"defaults": ["Approve", "Reject"]}, {"defaults": ["Approve"]}, "several defaults"),
        (add_loop, {"return_type": str}, {"return_type": LoopDecision}, "bool or a LoopDecision"),
        (add_short_circuit, {"return_type": str}, {"return_type": bool}, "must return bool"),
        (add_wait_for_task, {"duration": "long"}, {"duration": timedelta(1)}, "duration"),
        (add_wait_until_task, {"moment": "soon"}, {"moment": "2026-01-01"}, "moment"),
    ],
)
def test_register_rejects_an_invalid_option(add_task, invalid_options, valid_options, cause):
    add_task(dag := Dag("d"), **valid_options)
    Bundle().register(dag)
    with pytest.raises(DagError, match=cause):
        add_task(dag := Dag("d"), **invalid_options)
        Bundle().register(dag)
