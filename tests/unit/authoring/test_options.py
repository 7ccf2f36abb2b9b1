"""Tests that each option is declared in a TypedDict, resolved into a struct, and then serialized or read."""

import ast
from datetime import timedelta

import pytest

from dagwire.authoring.config import TaskConfig, resolve_config
from dagwire.authoring.options import get_option_types
from dagwire.serialize import dag, tasks
from harness.airflow import ROOT
from tests.support.kinds import OPTION_SETS

FOR_EACH_OPTION_SET = pytest.mark.parametrize(
    ("options_type", "config", "arguments"),
    OPTION_SETS,
    ids=[options_type.__name__ for options_type, _, _ in OPTION_SETS],
)


def find_read_attributes(node, receivers=("config", "dag")):
    """Yield the attributes that `node` reads from `receivers`, or from `self` inside a config class."""
    if isinstance(node, ast.ClassDef) and node.name.endswith("Config"):
        receivers = (*receivers, "self")
    if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith(receivers):
        yield node.attr
    for child in ast.iter_child_nodes(node):
        yield from find_read_attributes(child, receivers)


@pytest.fixture(scope="module")
def used_options():
    paths = [path for path in (ROOT / "src/dagwire").rglob("*.py") if "checks" not in path.parts]
    attributes = {name for path in paths for name in find_read_attributes(ast.parse(path.read_text()))}
    return attributes | {
        *tasks.VERBATIM_OPTIONS,
        *dag.OPTIONS_STORED_IF_SET,
        *dag.OPTIONS_STORED_IF_TRUTHY,
        *dag.UI_OPTIONS,
    }


@FOR_EACH_OPTION_SET
def test_declared_options_match_the_resolved_fields(options_type, config, arguments):
    assert get_option_types(options_type).keys() - {"task_id"} == {*config.__struct_fields__, *arguments}


@FOR_EACH_OPTION_SET
def test_every_option_is_serialized_or_read(options_type, config, arguments, used_options):
    assert set(config.__struct_fields__) - used_options == set()


def test_resolved_options_are_normalized_and_immutable():
    config = resolve_config(
        TaskConfig, {"retry_delay": timedelta(minutes=1), "on_retry_callback": print, "poke_interval": 1}
    )
    assert config.retry_delay == 60
    assert config.on_retry_callback == (print,)
    assert config.pool == "default_pool"
    with pytest.raises(AttributeError):
        config.retries = 2
