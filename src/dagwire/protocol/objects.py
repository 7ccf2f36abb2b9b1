"""Access to the objects of Airflow's context, such as `ti`, which stay in the operator's process.

Arguments and results are encoded as ordinary values, in which a reference replaces each object. A reference is a dict
whose `REFERENCE_KEY` holds its kind:
- "object": an object of the operator's process, identified by `handle`;
- "import": a module or class of the standard library, identified by `module` and `name`;
- "enum": a member of one of Airflow's string enums;
- "asset": an asset that the task created, identified by `class_name`, `name` and `uri`.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from dagwire.protocol.message import Message, Request

REFERENCE_KEY = "dagwire.reference"
CONTEXT_HANDLE = 0
"""The handle of a function that takes context keys and returns a dict of their values."""
FRAME_HANDLE = -1
"""The handle that returns a stored pandas frame in a form that needs no pyarrow. `arguments` is its blob's payload."""
SPECIAL_METHODS = frozenset(
    f"__{name}__"
    for name in (
        "add bool call contains delitem eq fspath ge getitem gt hash ior iter le len lt mul neg next or radd reversed "
        "rmul rsub setitem sub"
    ).split()
)
"""The special methods that a proxy forwards if the object's class defines them."""
COPY_METHOD = "__copy__"
"""The method that returns the object itself, by value. Decoding it needs the object's class."""
_SCALAR_TYPES = frozenset([str, int, bool, type(None)])


class AccessObject(Request, frozen=True):
    """A call of the special method `method` of the object `handle`. `arguments` encodes `[args, kwargs]`."""

    handle: int
    method: str
    arguments: Raw
    has_references: bool = False


class ObjectResult(Message, frozen=True):
    """The result of `AccessObject`. If the call raised the built-in `exception_class`, `value` is its message."""

    value: Raw
    has_references: bool = False
    exception_class: str | None = None


def replace_items(value: Any, replace_item: Callable[[Any], Any]) -> Any:
    """Apply `replace_item` to `value` and, if it returns a dict, list or tuple unchanged, to each item of that.

    A container is copied only if an item changes. Each is visited once, so cycles and shared items cost no more.
    """
    replacements: dict[int, Any] = {}

    def visit_item(item: Any) -> Any:
        item_type = type(item)
        if item_type in _SCALAR_TYPES:
            return item
        if id(item) in replacements:
            return replacements[id(item)]
        if (replacement := replace_item(item)) is not item or item_type not in (dict, list, tuple):
            return replacement
        children = item.values() if item_type is dict else item
        if _SCALAR_TYPES.issuperset(map(type, children)):
            return item
        replacements[id(item)] = item
        visited = [visit_item(child) for child in children]
        if any(new is not old for new, old in zip(visited, children, strict=True)):
            replacements[id(item)] = item_type(zip(item, visited, strict=True) if item_type is dict else visited)
        return replacements[id(item)]

    return visit_item(value)


def get_reference_kind(value: object) -> str | None:
    return value.get(REFERENCE_KEY) if type(value) is dict else None
