"""Task arguments: literal values that may contain placeholders at any depth."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar, cast

import msgspec

from dagwire import limits
from dagwire.authoring.graph import Member
from dagwire.errors import DagError
from dagwire.values.conversion.convert import convert_value

T = TypeVar("T")


class UnresolvedValue:
    """Base class of values that exist only at run time. Operators on them raise DagError."""

    __slots__ = ()

    def _reject_operation(self, *_: object) -> NoReturn:
        raise DagError(
            f"{self!r} has no value until the Dag runs, so it cannot be computed on here. "
            "Pass it to a task as an argument, and compute there"
        )

    __bool__ = __len__ = __iter__ = __contains__ = __format__ = __str__ = __int__ = __float__ = _reject_operation
    __index__ = __neg__ = __abs__ = __round__ = __lt__ = __le__ = __gt__ = __ge__ = _reject_operation
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _reject_operation
    __floordiv__ = __rfloordiv__ = __mod__ = __pow__ = __and__ = __or__ = _reject_operation

    def _to_placeholder(self) -> Placeholder:
        raise NotImplementedError


class Placeholder(UnresolvedValue):
    """A reference to a task's result or a mapped group's item, indexed by the keys in `_path`."""

    __slots__ = ("_path", "_source")

    def __init__(self, source: Member, path: tuple[str | int, ...] = ()) -> None:
        self._source = source
        self._path = path

    def __getitem__(self, key: str | int) -> Placeholder:
        if not isinstance(key, str | int):
            self._reject_operation()
        return Placeholder(self._source, (*self._path, key))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._reject_operation()

    def __eq__(self, other: object) -> NoReturn:
        self._reject_operation()

    def __hash__(self) -> NoReturn:
        _raise_invalid_position(self, "a dict key or a set member")

    def __repr__(self) -> str:
        return f"<output of {self._source}{''.join(f'[{key!r}]' for key in self._path)}>"

    def _to_placeholder(self) -> Placeholder:
        return self


def get_placeholder_target(placeholder: Placeholder) -> tuple[Member, tuple[str | int, ...]]:
    """Return the source and key path of `placeholder`, which are private because `ref.output.source` must raise."""
    return placeholder._source, placeholder._path


class Verbatim:
    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value


def literal(value: T) -> T:
    """Mark `value` as plain data, so that `{{ ... }}` in it is not rendered."""
    return cast(T, Verbatim(value))


def is_template(value: object) -> bool:
    return type(value) is str and "{" in value and ("{{" in value or "{%" in value or "{#" in value)


def capture_argument(value: Any, sources: list[Member]) -> Any:
    """Copy the argument `value`, replacing refs with placeholders and appending their sources to `sources`."""
    if value is None or type(value) is str or type(value) is int:
        return value
    if isinstance(value, UnresolvedValue):
        placeholder = value._to_placeholder()
        sources.append(placeholder._source)
        return placeholder

    def capture_leaf(item: Any) -> Any:
        if isinstance(item, UnresolvedValue):
            return capture_argument(item, sources)
        return Verbatim(capture_argument(item.value, sources)) if type(item) is Verbatim else item

    _check_placeholder_positions(value)
    return map_leaves(value, capture_leaf)


def map_leaves(value: Any, transform: Callable[[Any], Any], *, convert_fields: bool = True) -> Any:
    """Copy the containers and records in `value`, applying `transform` to every other object.

    With `convert_fields`, a record field that `transform` fills with data is converted to its annotation.
    """
    return _ArgumentCopier(transform, convert_fields).copy_value(value, limits.MAX_DEPTH)


class _ArgumentCopier:
    def __init__(self, transform: Callable[[Any], Any], convert_fields: bool) -> None:
        self._transform, self._convert_fields = transform, convert_fields
        self._filled_count = self._rendered_count = 0

    def copy_value(self, value: Any, remaining_depth: int) -> Any:
        value_type = type(value)
        # The encoder reports a value that is nested too deeply.
        if not (value_type is str or value_type is int or value_type is Placeholder or remaining_depth < 0):
            remaining_depth -= 1
            if value_type is list or value_type is tuple or value_type is set or value_type is frozenset:
                return value_type([self.copy_value(item, remaining_depth) for item in value])
            if isinstance(value, dict):
                return {key: self.copy_value(item, remaining_depth) for key, item in value.items()}
            if isinstance(value, tuple) and hasattr(value_type, "_make"):
                return value_type._make([self.copy_value(item, remaining_depth) for item in value])
            if isinstance(value, msgspec.Struct) or hasattr(value_type, "__dataclass_fields__"):
                return self._copy_record(value, remaining_depth)
        transformed = self._transform(value)
        if transformed is not value and type(transformed) not in (Placeholder, Verbatim):
            self._filled_count += 1
            self._rendered_count += value_type is str
        return transformed

    def _copy_record(self, record: Any, remaining_depth: int) -> Any:
        from dagwire.values.introspection.records import get_layout

        value_type: Any = type(record)
        set_attribute: Any = msgspec.structs.force_setattr if isinstance(record, msgspec.Struct) else object.__setattr__
        record = copy.copy(record)
        for name in (field.name for field in get_layout(value_type).fields if hasattr(record, field.name)):
            filled_before, rendered_before = self._filled_count, self._rendered_count
            item = self.copy_value(getattr(record, name), remaining_depth)
            if self._convert_fields and self._filled_count > filled_before and item is not None:
                from dagwire.values.introspection.type_info import get_field_annotation

                description = f"field {name!r} of {value_type.__qualname__}"
                is_strict = self._rendered_count == rendered_before
                item = convert_value(item, get_field_annotation(value_type, name), description, strict=is_strict)
            set_attribute(record, name, item)
        return record


def _check_placeholder_positions(
    value: Any, invalid_position: str | None = None, remaining_depth: int = limits.MAX_DEPTH
) -> None:
    """Raise DagError if `value` contains a placeholder in a position where no result can be substituted.

    `invalid_position` describes the enclosing container if that container is such a position.
    """
    cls: Any = type(value)
    if cls is str or cls is int or remaining_depth < 0:
        return
    if cls is Verbatim:
        return _check_placeholder_positions(value.value, invalid_position, remaining_depth - 1)
    if isinstance(value, UnresolvedValue):
        return _raise_invalid_position(value, invalid_position) if invalid_position else None
    items: Iterable[Any] = ()
    if isinstance(value, Mapping):
        for key in value:
            _check_placeholder_positions(key, invalid_position or "a dict key", remaining_depth - 1)
        items = value.values()
    elif isinstance(value, list | tuple | set | frozenset | deque):
        items = value
    elif hasattr(cls, "__pydantic_fields_set__"):
        items = [*vars(value).values(), *(value.model_extra or {}).values()]
    elif isinstance(value, msgspec.Struct) or hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__"):
        from dagwire.values.introspection.records import get_layout

        items = get_layout(cls).get_attributes(value).values()
    is_copied = cls in (list, tuple) or isinstance(value, dict | msgspec.Struct)
    if not (invalid_position or is_copied or hasattr(cls, "_make") or hasattr(cls, "__dataclass_fields__")):
        invalid_position = "a set member" if isinstance(value, set | frozenset) else f"part of a {cls.__qualname__}"
    for item in items:
        _check_placeholder_positions(item, invalid_position, remaining_depth - 1)


def _raise_invalid_position(ref: object, invalid_position: str) -> NoReturn:
    raise DagError(
        f"{ref!r} has no value until the Dag runs, so it cannot be {invalid_position}. "
        "Pass it by itself, or in a list, a tuple, a dict's values or a dataclass"
    )


def collect_leaves(value: Any) -> list[Any]:
    """Return every object in `value` that `map_leaves` would transform."""
    leaves: list[Any] = []

    def collect_leaf(item: Any) -> Any:
        leaves.append(item)
        return item

    map_leaves(value, collect_leaf)
    return leaves


def to_display_value(value: Any) -> Any:
    """Return a copy of the argument `value` with each placeholder replaced by its repr."""

    def format_leaf(item: Any) -> Any:
        if type(item) is Verbatim:
            return to_display_value(item.value)
        return repr(item) if type(item) is Placeholder else item

    return map_leaves(value, format_leaf, convert_fields=False)
