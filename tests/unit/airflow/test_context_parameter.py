"""Detection of an inline function's Context parameter, and selection of the context keys that it receives."""

import inspect

import pytest

from dagwire.airflow.inline.context_parameter import find_context_parameter
from dagwire.protocol.framing import NIL
from dagwire.protocol.objects import replace_items
from dagwire.protocol.startup import OperatorDetails
from dagwire.runtime.api import remote_objects
from dagwire.runtime.task.context_arguments import fetch_context_arguments
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
CONTEXT_KEYS = ["ds", "prev_end_date_success", "params", "ti", "conn"]


@pytest.mark.parametrize(
    ("script_name", "expected"),
    [
        ("import_context", "ctx"),
        ("import_alias_in_optional_string", "ctx"),
        ("import_under_type_checking", "ctx"),
        ("omit_import", "ctx"),
        ("import_airflows_context", None),
        ("import_other_context", None),
        ("annotate_containers", None),
    ],
)
def test_only_dagwires_context_is_detected(script_name, expected, tmp_path):
    (path := tmp_path / "dag.py").write_text(getattr(SCRIPTS, script_name)())
    namespace = {}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    assert find_context_parameter(namespace["run_task"]) == expected


@pytest.mark.parametrize(
    ("function", "passed_names", "expected_requests"),
    [
        (lambda row_count: None, ["row_count"], []),
        (lambda ds: None, ["ds"], []),
        (lambda ds="", ti=None: None, [], [["ds", "ti"]]),
        (lambda ti="mine", conn=None, params=(): None, [], []),
        (lambda conn: None, [], [["conn"]]),
        (lambda **kwargs: None, ["ds"], [CONTEXT_KEYS[1:]]),
    ],
)
def test_only_keys_that_the_function_receives_are_requested(function, passed_names, expected_requests, monkeypatch):
    requests = []
    monkeypatch.setattr(remote_objects, "fetch_context_values", requests.append)
    operator = OperatorDetails("run_task", NIL, context_keys=CONTEXT_KEYS)
    fetch_context_arguments(inspect.signature(function).parameters, passed_names, operator)
    assert requests == expected_requests


def test_container_that_holds_itself_is_visited_once():
    items, visited = [], []
    items += [items, items]
    replace_items(items, lambda item: visited.append(item) or item)
    assert len(visited) == 1
