"""Structural comparison of values. `==` reports no path, and fails on arrays and on classes that do not define it."""

from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime
from enum import Enum
from typing import Any

from dagwire.values.introspection.records import get_layout, is_model, is_record
from dagwire.values.pydantic_models import get_attributes
from dagwire.values.wire_format import get_frame_library

_ABSENT = object()


def _have_conflicting_types(left: Any, right: Any) -> bool:
    """Return whether `left` and `right` are of different enums or named tuple classes, which `==` may equate."""
    are_enums = isinstance(left, Enum) and isinstance(right, Enum)
    return (are_enums or (hasattr(left, "_fields") and hasattr(right, "_fields"))) and type(left) is not type(right)


def _are_leaves_equal(left: Any, right: Any) -> bool:
    if _have_conflicting_types(left, right):
        return False
    if get_frame_library(type(left)) or get_frame_library(type(right)):
        return type(left) is type(right) and left.shape == right.shape  # the frame writer has verified the contents
    if getattr(left, "ndim", 0) or getattr(right, "ndim", 0):
        has_same_shape = type(left) is type(right) and left.shape == right.shape
        return has_same_shape and bool(((left == right) | ((left != left) & (right != right))).all())
    if isinstance(left, datetime) and isinstance(right, datetime) and left.tzinfo and right.tzinfo:
        return left == right or not left - right  # in a repeated hour, no two zones compare equal
    return bool(left == right)


def find_difference(
    left: Any,
    right: Any,
    is_exempt: Callable[[type, str], bool] = lambda cls, name: False,
    are_leaves_equal: Callable[[Any, Any], bool] = _are_leaves_equal,
) -> list[object] | None:
    """Return the path to the first difference between `left` and `right`, innermost step first, or None.

    Skips each field for which `is_exempt(cls, name)` is true. `are_leaves_equal` compares values with no children.
    """
    cls = type(left)
    if left is right or (cls is type(right) and cls in (str, int, float) and left == right):
        return None
    left_node, right_node = _get_children(left), _get_children(right)
    if left_node is None or right_node is None:
        return None if left_node is right_node and are_leaves_equal(left, right) else []
    (left_family, left_children), (right_family, right_children) = left_node, right_node
    if left_family is not right_family or _have_conflicting_types(left, right):
        return []
    has_fields = is_record(left_family) or is_model(left_family)
    for step in left_children | right_children:
        if has_fields and is_exempt(cls, step):
            continue
        left_child, right_child = left_children.get(step, _ABSENT), right_children.get(step, _ABSENT)
        if (path := find_difference(left_child, right_child, is_exempt, are_leaves_equal)) is not None:
            return [*path, step]
    return None


def _get_children(value: Any) -> tuple[type, dict[Any, Any]] | None:
    """Return the container type of `value` and its children by name, key or index, or None for a leaf."""
    cls: Any = type(value)
    if isinstance(value, Enum):
        return None
    if is_model(cls):
        origin = cls.__pydantic_generic_metadata__["origin"] or cls
        return origin, get_attributes(value) | (value.__pydantic_private__ or {})
    if is_record(cls):
        layout = get_layout(cls)
        field_values = layout.get_attributes(value)
        children = {field.name: field_values[field.key] for field in layout.fields if field.key in field_values}
        return cls, children | layout.get_derived_attributes(value)
    if isinstance(value, Mapping):
        return dict, dict(value)
    for family in (list, tuple, deque):
        if isinstance(value, family):
            return family, dict(enumerate(value))
    return None
