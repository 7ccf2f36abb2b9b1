"""Tests of task references and templates that are nested in task arguments."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import attrs
import pydantic
import pytest

from dagwire import Bundle, Dag, DagError
from dagwire.testing import Kit


@dataclass(frozen=True)
class OrderLine:
    qty: int


@dataclass
class OrderArgument:
    line: OrderLine
    count: int


@attrs.define
class Basket:
    content: Any


class Cart(pydantic.BaseModel):
    content: Any


def test_result_or_template_in_a_field_is_converted_to_the_field_type():
    dag = Dag("d")

    @dag.task
    def format_order(order: OrderArgument):
        return repr(order)

    task_ref = format_order(OrderArgument(dag.task(lambda: None, task_id="make")(), "{{ 1 + 2 }}"))
    assert Kit(xcoms={"make": OrderLine(2)}).call(task_ref).value == repr(OrderArgument(OrderLine(2), 3))


@pytest.mark.parametrize(
    ("argument", "position"),
    [
        (lambda ref: {ref: 1}, "a dict key"),
        (lambda ref: [{(1, OrderLine(ref)): 1}], "a dict key"),
        (lambda ref: {ref.output: 1}, "a dict key or a set member"),
        (lambda ref: {ref}, "a set member"),
        (lambda ref: Basket([ref]), "part of a Basket"),
        (lambda ref: OrderArgument(Cart(content={"a": ref["k"]}), 1), "part of a Cart"),
        (lambda ref: deque([ref]), "part of a deque"),
    ],
)
def test_ref_in_unsupported_position_raises_at_definition(argument, position):
    dag = Dag("d")
    ref = dag.task(lambda: 1, task_id="make")()
    with pytest.raises(DagError, match=f"so it cannot be {position}\\."):
        dag.task(lambda item: None, task_id="use")(argument(ref))


def test_literal_argument_is_not_checked_for_round_trip():
    dag = Dag("d")
    task_ref = dag.task(lambda basket: repr(basket), task_id="use")(Basket(OrderLine(1)))
    Bundle().register(dag)
    assert Kit().call(task_ref).value == repr(Basket(OrderLine(1)))
