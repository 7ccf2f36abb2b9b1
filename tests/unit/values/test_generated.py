"""Property tests: a value round-trips under its annotation, or raises an error that names the value's path."""

import re
import sys

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from dagwire import InvalidValue, limits
from tests.unit.values.classes import CHAINS, build_chain, draw_annotation, draw_recursive_union

EXAMPLE_SETTINGS = settings(max_examples=300, deadline=None, suppress_health_check=list(HealthCheck))


@seed(1)
@EXAMPLE_SETTINGS
@given(draw_annotation(unions=False), st.data())
def test_generated_classes_round_trip(round_trip, typed_strategy, data):
    value = data.draw(typed_strategy.values)
    assert round_trip(value, typed_strategy.annotation) == value


@seed(2)
@EXAMPLE_SETTINGS
@given(draw_annotation(), st.data())
def test_generated_unions_round_trip_or_raise(round_trip, typed_strategy, data):
    value = data.draw(typed_strategy.values)
    try:
        assert round_trip(value, typed_strategy.annotation) == value
    except InvalidValue as error:
        assert re.search(r"it fits both|^it.* would not arrive equal", str(error)), error


@seed(3)
@settings(EXAMPLE_SETTINGS, max_examples=40)
@given(st.integers(1, limits.MAX_DEPTH).flatmap(draw_recursive_union), st.data())
def test_recursive_union_round_trips(round_trip, typed_strategy, data):
    value = data.draw(typed_strategy.values)
    assert round_trip(value, typed_strategy.annotation) == value


@pytest.mark.parametrize("style", CHAINS)
def test_recursive_union_call_count_is_linear_in_depth(round_trip, style):
    first, second, last = CHAINS[style]

    def count_calls(depth):
        value, events = build_chain([last] * depth), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            received = round_trip(value, first | second | last)
        finally:
            sys.setprofile(None)
        assert received == value
        return len(events)

    count_calls(2)
    assert count_calls(limits.MAX_DEPTH) < 4.2 * count_calls(limits.MAX_DEPTH // 4)
