"""Tests that compare argument binding with a direct Python call, for plain and wrapped functions."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwire import Context, InvalidValue
from dagwire.values.introspection.signature import Signature

PARAMETERS = ["", "a", "a, b", "a, b=8", "a=7, b=8, c=9", "a, /, b=8", "a, *, b=8", "a, *rest", "a=7, **more"]


@settings(max_examples=1000)
@given(
    st.sampled_from(PARAMETERS),
    st.booleans(),
    st.booleans(),
    st.lists(st.integers(0, 5), max_size=4),
    st.dictionaries(st.sampled_from("abcd"), st.integers(0, 5)),
)
def test_arguments_bind_as_in_a_direct_call(parameters, takes_context, is_wrapped, args, kwargs):
    scope = {"Context": Context}
    exec(f"def fn({'ctx: Context, ' * takes_context}{parameters}): return locals()", scope)
    fn = functools.wraps(scope["fn"])(lambda *a, **k: scope["fn"](*a, **k)) if is_wrapped else scope["fn"]
    signature = Signature(fn)
    try:
        expected = fn(*["context"] * takes_context, *args, **kwargs)
    except TypeError:
        with pytest.raises(InvalidValue, match=r"do not fit fn\("):
            signature.bind_arguments(tuple(args), kwargs)
    else:
        args, kwargs = signature.prepare_call(signature.bind_arguments(tuple(args), kwargs), "context")
        assert fn(*args, **kwargs) == expected


def test_parameter_of_an_unrelated_context_class_is_a_regular_parameter():
    def process_spans(spans: "list[tracing.Context | None]"): ...  # noqa: F821

    with pytest.warns(UserWarning, match="argument 'spans' is passed unconverted"):
        assert list(Signature(process_spans).parameters) == ["spans"]
