"""Tests of stub argument binding and task handler declaration."""

import pytest

from tests.support.peer import ErrorReply, build_parse_request, build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

RECORD_CLASSES = SCRIPTS.define_record_classes()


@pytest.mark.parametrize(
    ("parameters", "arguments", "expected"),
    [
        ("a: int, b: date", {"x": 1, "y": "2026-01-02"}, "[1, datetime.date(2026, 1, 2)]"),
        ("a: float, *, b: tuple[int, ...]", {"x": 1, "y": [2]}, "[1.0, (2,)]"),
        ("a, b=5", {"x": {"k": [1]}}, "[{'k': [1]}, 5]"),
        ("a: Order", {"OrderID": 7}, "[Order(order_id=7, day=None)]"),
        ("a: Order", {"record": {"order_id": 7}}, "[Order(order_id=7, day=None)]"),
        ("a: Query", {"LIMIT": 3, "other": 1}, "[Query(max_rows=3)]"),
        ("a, b_, c", {"x": 1, "b": 2, "c": 3}, "[1, 2, 3]"),
        ("a: list[Order]", {"x": [{"order_id": 1}]}, "[[Order(order_id=1, day=None)]]"),
    ],
)
def test_arguments_bind_by_position_or_by_field(run, parameters, arguments, expected):
    source = f"{RECORD_CLASSES}def run_task(ctx: Context, {parameters}): return repr(list(locals().values())[1:])"
    assert run(source, build_startup(arguments=arguments)).result == expected


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ("rows: list[Order]", {"x": [{"order_id": "7"}]}, "argument 'rows' of run_task() does not fit"),
        ("rows: list[Order]", {"x": [{"order_id": "7"}]}, "Expected `int`, got `str` - at `$[0].order_id`"),
        ("a", {"x": 1, "y": 2}, "the stub passes 2 arguments (x, y), but run_task() takes 1"),
        ("a, b", {"x": 1}, "missing a required argument: 'b'"),
        ("a", None, "Airflow sends not even the defaults of a stub that is called with no arguments"),
        ("target, source", {"source": 1, "target": 2}, "'source' has different positions in the stub"),
        ("to, *, source_id", {"sourceId": 1, "other": 2}, "'sourceId' has different positions in the stub"),
        ("a=1, b=2", {"b": 5}, "'b' has different positions"),
        ("a: Query", {"limit": 3, "max_rows": 4}, "nothing fills its fields ['LIMIT']"),
        ("a", {"x": "{{ params.region }}"}, "declare them with params= on the TaskHandler"),
        ("a", {"x": "{{ task.retries }}"}, "has no attribute 'retries'"),
    ],
)
def test_mismatched_arguments_fail_the_task_before_its_body(run, parameters, arguments, message):
    transcript = run(f"{RECORD_CLASSES}def run_task({parameters}): print('ran')", build_startup(arguments=arguments))
    assert message in transcript.failure
    assert transcript.stdout == ""


def test_xcom_binding_resolves_to_the_upstream_result_or_none_if_skipped(run):
    bindings = [{"name": name, "kind": "xcom", "task_id": name} for name in ("ran", "skipped")]
    source = "def run_task(a: int | None, b: int | None): return [a, b]"
    assert run(source, build_startup(arg_bindings=bindings), xcoms={("ran", "return_value"): 4}).result == [4, None]


def test_upstream_in_a_mapped_group_binds_all_its_results(run):
    startup_details = build_startup(arg_bindings=[{"name": "a", "kind": "xcom", "task_id": "each.up"}])
    replies = {"GetXComSequenceSlice": {"type": "XComSequenceSliceResult", "root": [1, 2]}}
    assert run("def run_task(a=None): return a", startup_details, replies).result == [1, 2]


def test_mapped_stub_fails_instead_of_using_handler_defaults(run):
    startup_details = build_startup(ti={"map_index": 1})
    assert "no arguments for a stub that is mapped" in run("def run_task(region='eu'): ...", startup_details).failure
    assert run("def run_task(ctx: Context): return ctx.ti.map_index", startup_details).result == 1


def test_missing_param_error_omits_the_logical_date_hint(run):
    startup_details = build_startup(arguments={"a": "{{ params.x }}"}, dag_run={"logical_date": None})
    assert "logical date" not in run("def run_task(a): ...", startup_details).failure


def test_list_above_max_map_length_is_stored_with_a_warning(run):
    replies = {"SetXCom": lambda request: ErrorReply(400) if request.get("mapped_length") else None}
    transcript = run("def run_task(): return [1, 2, 3]", answers=replies)
    assert transcript.result == [1, 2, 3]
    assert transcript.get_record("max_map_length")["level"] == "warning"


def test_result_keys_are_all_pushed_or_the_task_fails(run):
    source = "def run_task(): return dict.fromkeys(map(str, range({})), 1)"
    assert len(run(source.format(101)).xcoms) == 102
    assert "multiple_outputs=False" in run(source.format(1001)).failure


def test_unknown_binding_kind_is_rejected(run):
    startup_details = build_startup(arg_bindings=[{"name": "rows", "kind": "sequence", "task_id": "up"}])
    assert "binding kind 'sequence'" in run("def run_task(rows): pass", startup_details).failure


HANDLERS = RECORD_CLASSES + SCRIPTS.register_handlers()


def test_handlers_are_declared_in_the_order_of_registration(run, transport):
    transcript = run(HANDLERS, build_parse_request("TaskHandlerParseRequest"), transport=transport)
    count = {"name": "count", "value_schema": {"type": "integer"}, "required": True, "exact_name": False}
    untyped = {"name": "untyped", "value_schema": None, "required": False, "exact_name": False}
    limit = {"name": "LIMIT", "value_schema": {"type": "integer"}, "required": False, "exact_name": True}
    assert transcript.requests[0]["task_handlers"] == {
        "b": [
            {"task_id": "z", "binding": "positional", "params": [count, untyped]},
            {"task_id": "x", "binding": "positional", "params": []},
        ],
        "a": [{"task_id": "y", "binding": "named", "params": [limit]}],
    }
    assert transcript.code == 0
    assert transcript.stdout == ""


@pytest.mark.parametrize("dag_ids", [["a"], []])
def test_dag_ids_in_the_request_filter_the_declared_handlers(run, dag_ids):
    transcript = run(HANDLERS, build_parse_request("TaskHandlerParseRequest", dag_ids=dag_ids))
    assert list(transcript.requests[0]["task_handlers"]) == dag_ids
