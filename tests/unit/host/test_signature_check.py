"""Validation of a Dag's task declaration against the handler signature that a bundle reports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.typing import NDArray

from dagwire import Context, TaskHandler
from dagwire.host.signature_check import validate_call, validate_defaults
from dagwire.protocol.parsing import HandlerDeclaration
from dagwire.serialize.handlers import declare_handler
from dagwire.values.introspection.type_compatibility import is_convertible


@dataclass
class Query:
    row_limit: int
    text: str = ""


class Colour(Enum):
    RED = "red"


class Pair(NamedTuple):
    left: int


class Row(TypedDict):
    created_at: datetime


def define_function(signature):
    namespace = {**globals(), "Context": Context}
    exec(compile(f"\ndef f{signature}: ...", "dags/sales.py", "exec"), namespace)
    return namespace["f"]


def build_declaration(fn, name="f"):
    declaration = declare_handler(TaskHandler("*", name, fn), include_signature=True)
    return msgspec.msgpack.decode(msgspec.msgpack.encode(declaration), type=HandlerDeclaration)


def validate_signatures(stub_signature, handler_signature, keywords=()):
    handlers = {"*": [build_declaration(define_function(handler_signature))]}
    return validate_call(
        "dags/sales", handlers, "d", "t", "f", stub_signature and define_function(stub_signature), keywords
    )


COMPATIBLE_SIGNATURES = [
    ("(b: str, a: int) -> float", "(ctx: Context, a: float, b: Path, c=1) -> int", ()),
    ("(a, b=..., ds=None)", "(a, ds: date, b=2)", ()),
    ("(a=...)", "(a)", ["a"]),
    ("(a, b)", "(**rest)", ()),
    ("(**rest)", "(a)", ["a"]),
    ("(**rest)", "(a)", None),
    (None, "(a, b=1)", ["a"]),
    (None, "(a)", None),
    (None, "(a, b)", ["", "b"]),
    ("(conn: str)", "(conn: str)", ["conn"]),
    ("(first, *rest, k)", "(a, *more, k)", ["k"]),
    ("(*rest)", "(a, b, /)", ()),
    ("(query: dict)", "(query: Query)", ()),
    ("(*rest)", "(query: Query)", ()),
    ("(rowLimit: int, text: str)", "(query: Query)", ()),
    ("()", "(query: Query = Query(1))", ()),
    ("(a: 'Missing', b: int) -> 'Missing'", "(a: int, b: int) -> int", ()),
    ("(a: 'any words')", "(a: int)", ()),
    ("(a: None)", "(a: int = None)", ()),
    ("(a: str, b: list[str], c: Query)", "(a: datetime, b: set[Colour], c: Row)", ()),
]


@pytest.mark.parametrize(("stub_signature", "handler_signature", "keywords"), COMPATIBLE_SIGNATURES)
def test_compatible_signatures_have_no_errors(stub_signature, handler_signature, keywords):
    assert validate_signatures(stub_signature, handler_signature, keywords) == []


def test_handler_packed_by_release_0_1_0_is_rejected():
    handler = msgspec.structs.replace(build_declaration(define_function("(a)")), signature=None)
    (error,) = validate_call("dags/sales", {"*": [handler]}, "d", "t", "f", define_function("(a)"), ())
    assert error.endswith("dags/sales was packed by dagwire 0.1.0. Pack it again")


@pytest.mark.parametrize(
    "base_types",
    [
        (pd.DataFrame, pl.DataFrame, pa.Table, pd.DataFrame | pl.DataFrame),
        (np.ndarray, NDArray[np.float32], list[float]),
        (bytes, bytearray),
    ],
)
def test_mutually_convertible_annotations_match(base_types):
    for first, second in product(base_types, base_types):
        for source_type, target_type in [
            (first, second),
            (list[first], list[second]),
            (dict[str, first] | None, dict[str, second] | None),
        ]:
            stub, handler = define_function("(a)"), define_function("(a)")
            stub.__annotations__ = {"a": source_type, "return": source_type}
            handler.__annotations__ = {"a": target_type, "return": target_type}
            assert validate_call("b", {"*": [build_declaration(handler)]}, None, "t", "f", stub, ()) == []
            assert is_convertible(source_type, target_type)


def test_each_annotation_matches_itself():
    base_types = [str, bytes, Path, datetime, date, time, timedelta, Decimal, UUID, Colour, Pair, Row, Query, Any, None]
    for base_type in [
        *base_types,
        Literal["a", 1],
        tuple[int, str],
        Sequence[datetime],
        Collection[str],
        str | datetime,
    ]:
        for annotation in (base_type, list[base_type], dict[str, base_type], list[base_type] | None):
            fn = define_function("(a, b)")
            fn.__annotations__ = {"a": annotation, "return": annotation}
            assert validate_call("b", {"*": [build_declaration(fn)]}, None, "t", "f", fn, ()) == []


@pytest.mark.parametrize(
    ("stub_signature", "handler_signature", "keywords", "message"),
    [
        ("(a)", "(a, b)", (), "nothing is passed for 'b'"),
        ("(regoin)", "(region=1)", (), "no parameter 'regoin'. Did you mean 'region'?"),
        ("(a=...)", "(a)", (), "`a = ...` leaves the value to the handler, which has no default"),
        ("(a: list[str])", "(a: list[int])", (), "declared as list[str], which cannot match the handler's list[int]"),
        ("(a: datetime)", "(a: str | None)", (), "declared as datetime, which cannot match the handler's str | None"),
        ("(a: int)", "(a: datetime)", (), "declared as int, which cannot match the handler's datetime"),
        ("() -> int", "() -> Query", (), "return int, which cannot match the handler's dict[str, Any]"),
        ("(ti)", "(ctx: Context)", (), "`ctx: Context`"),
        ("(outlet_events=None)", "()", (), "`ctx: Context`"),
        ("(**rest)", "()", ["a"], "no parameter 'a'"),
        ("(**rest)", "(a)", (), "nothing is passed for 'a'"),
        (None, "(a)", (), "task 't' does not fit"),
        ("(a, *rest)", "(a)", (), "no place for *args"),
        ("(a: str, *rest)", "(a: int, *rest)", (), "declared as str"),
        ("(a)", "(a, /)", (), "positional-only"),
        ("(text)", "(query: Query)", (), "nothing is passed for 'row_limit'"),
        ("(row_limit, more)", "(query: Query)", (), "no parameter 'more'"),
        ("(query: int)", "(query: Query)", (), "declared as int"),
    ],
)
def test_signature_mismatch_is_reported(stub_signature, handler_signature, keywords, message):
    (error,) = validate_signatures(stub_signature, handler_signature, keywords)
    assert message in error


def test_error_names_the_declaration_and_the_handler():
    assert validate_signatures("(a)", "(a: int, b: str, c: float = 1, **rest)") == [
        "f() at dags/sales.py:2 does not fit the handler f(a: int, b: str, c: float = ..., **kwargs) of dags/sales: "
        "nothing is passed for 'b'. Add it, or give it a default there and pack again"
    ]


def test_task_specific_handler_overrides_the_wildcard_handler():
    handlers = {
        "*": [build_declaration(define_function("(a)"), "score")],
        "d": [build_declaration(define_function("()"), "t")],
    }
    assert validate_call("b", handlers, "d", "t", "score", define_function("()"), ()) == []
    assert "for 'a'" in validate_call("b", handlers, "other", "t", "score", define_function("()"), ())[0]


def test_unknown_handler_error_suggests_a_similar_name():
    handlers = {
        "*": [build_declaration(define_function("(a)"), "score")],
        "d": [build_declaration(define_function("()"), "t")],
    }
    (error,) = validate_call("b", handlers, "d", "u", "scores", define_function("()"), ())
    assert "has no handler in b, which has ('*', 'score'), ('d', 't'). Did you mean 'score'?" in error


def compare_defaults(declaration_signature, handler_signature):
    handlers = {"*": [build_declaration(define_function(handler_signature))]}
    return validate_defaults("dags/sales", handlers, "d", "t", "f", define_function(declaration_signature))


def test_declaration_default_that_overrides_the_handlers_is_reported():
    (error,) = compare_defaults("(limit=10)", "(limit=100)")
    assert "the default of 'limit' is 10, which overrides the handler's default 100" in error


@pytest.mark.parametrize(
    ("declaration_signature", "handler_signature"),
    [
        ("(limit=10)", "(limit=10)"),
        ("(limit=...)", "(limit=100)"),
        ("(limit)", "(limit=100)"),
        ("(limit=10)", "(limit)"),
        ("(ds=None)", "(ds='')"),
        ("(day=date(2020, 1, 2), tags=('a',))", "(day: date = date(2020, 1, 2), tags=('a',))"),
    ],
)
def test_default_that_overrides_no_different_default_is_accepted(declaration_signature, handler_signature):
    assert compare_defaults(declaration_signature, handler_signature) == []
