"""A project that uses the newest Python's syntax, packed by the Python that runs the tests."""

import pytest

from dagwire.host.bundle_metadata import read_bundle
from harness.pythons import NEWEST_VERSION, ensure_python
from tests.integration.pack.conftest import write_tree
from tests.support.cli import run_cli
from tests.support.packing import build_pyproject, list_archive_members, pack_project
from tests.support.peer import build_startup, run_bundle

# `ENTRY` is a string because the older Python versions that run these tests cannot parse its syntax.
ENTRY = """
import os
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING
lazy import idna
lazy from dateutil import parser
import dagwire
from dagwire import Bundle, Dag, TaskHandler
if TYPE_CHECKING:
    from decimal import Decimal
    from dagwire import Context
os.environ["THREADS"] = "1"

MISSING = sentinel("MISSING")
type ContextAlias = dagwire.Context
type Timestamp = datetime
@dataclass
class Row:
    day: date
type RowAlias = Row
@dataclass
class Box[T = Row]:
    item: T
@dataclass
class PricedItem:
    price: Decimal | None = None

dag = Dag("d")
ROW = {"day": "2027-01-02"}
def print_callback_task_id(ctx: Context): print("called back for", ctx.ti.task_id)

@dag.task(on_success_callback=print_callback_task_id)
def resolve_lazy_imports(): return [parser.parse("2 Jan 2027").year, idna.decode("xn--9ca")]
@dag.task
def format_frozendict(days: frozendict[str, date]): return repr(days)
@dag.task
def format_date_or_sentinel(day: date | MISSING = MISSING): return repr(day)
@dag.task
def format_default_type_item(box: Box): return repr(box.item)
@dag.task
def read_aliased_context(ctx: ContextAlias): return ctx.ti.task_id
@dag.task
def read_optional_context(ctx: Context | None = None): return ctx.ti.task_id
@dag.task
def log_frozendict(ctx: Context): ctx.log.info("%(a)s row", frozendict(a=1), login=frozendict(password="fr0zen-secret"))
def accept_row_fields(row: RowAlias) -> list[Timestamp]: ...
def convert_unresolved_field(ctx: Context):
    from dagwire.values.conversion.convert import convert_value
    convert_value({"price": "1"}, PricedItem, "it")

resolve_lazy_imports(), format_frozendict(ROW), format_date_or_sentinel(ROW["day"]), format_default_type_item({"item": ROW}), read_aliased_context(), read_optional_context(), log_frozendict()
dag.task(convert_unresolved_field)()
bundle = Bundle(); bundle.register(dag, TaskHandler("stubs", "accept_row_fields", accept_row_fields)); bundle.serve()
"""
EXPECTED_RESULTS = {
    "resolve_lazy_imports": [2027, "é"],
    "format_frozendict": "frozendict({'day': datetime.date(2027, 1, 2)})",
    "format_date_or_sentinel": "datetime.date(2027, 1, 2)",
    "format_default_type_item": "Row(day=datetime.date(2027, 1, 2))",
    "read_aliased_context": "read_aliased_context",
    "read_optional_context": "read_optional_context",
}


@pytest.fixture(scope="module")
def newest_python_bundle(tmp_path_factory):
    ensure_python(NEWEST_VERSION)
    files = {
        "app.py": ENTRY,
        "pyproject.toml": build_pyproject("idna", extra_toml='[tool.dagwire]\npreload = ["idna"]'),
    }
    return pack_project(write_tree(tmp_path_factory.mktemp("newest") / "project", files), python=NEWEST_VERSION)


@pytest.fixture
def task_runner(newest_python_bundle, monkeypatch):
    monkeypatch.setenv("DAGWIRE_PYTHON", ensure_python(NEWEST_VERSION))
    return lambda task_id: run_bundle([str(newest_python_bundle)], build_startup(task_id))


@pytest.mark.parametrize("task_id", EXPECTED_RESULTS)
def test_lazy_imports_and_new_annotation_forms_are_resolved(task_runner, task_id):
    assert task_runner(task_id).result == EXPECTED_RESULTS[task_id]


def test_a_callback_annotation_may_reference_a_type_that_is_not_imported(task_runner):
    assert "called back for resolve_lazy_imports" in task_runner("resolve_lazy_imports").stdout


def test_an_unresolved_field_annotation_error_suggests_the_import(task_runner):
    assert (
        "name 'Decimal' is not defined. Import or define that name" in task_runner("convert_unresolved_field").failure
    )


def test_a_logged_frozendict_preserves_its_keys_for_secret_masking(task_runner):
    assert task_runner("log_frozendict").get_record("1 row")["login"].keys() == {"password"}


def test_stubs_resolve_type_aliases(newest_python_bundle, task_runner):
    assert "def accept_row_fields(day: date) -> list[datetime]" in run_cli("stubs", newest_python_bundle).stdout


def test_pack_analyzes_source_in_the_newest_syntax(newest_python_bundle):
    assert [name for name, *_ in read_bundle(newest_python_bundle).config["sets"]] == ["THREADS"]
    assert any("/idna/__pycache__/" in name for name in list_archive_members(newest_python_bundle, "compiled"))
