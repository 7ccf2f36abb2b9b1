"""Parsed annotations, with their aliases, wrappers and type variables resolved."""

from __future__ import annotations

import operator
import typing
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import EnumType
from functools import cache, cached_property, reduce
from typing import Any, Literal, TypeVar
from uuid import UUID

import msgspec

from dagwire.values.introspection.annotations import (
    DICT_TYPES,
    JSON_SCALARS,
    get_union_members,
    is_alias,
    resolve_alias,
    substitute_type_variables,
)
from dagwire.values.introspection.records import get_layout, get_subclasses, is_model, is_record

TypeCategory = Literal[
    "any", "scalar", "choice", "union", "items", "mapping", "keys", "named", "record", "model", "other"
]

_SCALAR_TYPES = (*JSON_SCALARS, datetime, date, time, timedelta, Decimal, UUID, bytes, bytearray)
_CONTAINER_TYPES = (list, tuple, set, frozenset, dict)
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


class TypeInfoCache:
    """A cache with one TypeInfo for each annotation, so that a recursive annotation is a finite graph.

    Use one cache for each conversion, since a class may gain subclasses later.
    """

    def __init__(self) -> None:
        self._entries: dict[object, TypeInfo] = {}

    def resolve_annotation(self, annotation: Any) -> TypeInfo:
        key = annotation
        try:
            hash(key)
        except TypeError:
            key = id(annotation)
        if key not in self._entries:
            self._entries[key] = TypeInfo(annotation, self)
        return self._entries[key]


class TypeInfo:
    def __init__(self, annotation: Any, type_cache: TypeInfoCache) -> None:
        self.annotation, self._cache = annotation, type_cache
        self.unwrapped, self.constraints = _unwrap_annotation(annotation)
        self.cls: Any = typing.get_origin(self.unwrapped) or self.unwrapped
        self.arguments = typing.get_args(self.unwrapped)
        self.category = _classify_type(self.unwrapped, self.cls)

    @cached_property
    def components(self) -> list[TypeInfo]:
        """A union's members, a container's key and item, or a fixed tuple's items."""
        arguments: Iterable[Any] = self.arguments
        if self.category == "union":
            members = map(self._cache.resolve_annotation, arguments)
            return list(dict.fromkeys(alternative for member in members for alternative in member.alternatives))
        if self.category == "mapping":
            arguments = (*arguments, Any, Any)[:2]
        elif self.category != "items":
            arguments = ()
        elif not self.is_fixed_tuple:
            arguments = (*arguments, Any)[:1]
        return [self._cache.resolve_annotation(argument) for argument in arguments]

    @property
    def alternatives(self) -> list[TypeInfo]:
        return self.components if self.category == "union" and not self.constraints else [self]

    @cached_property
    def is_fixed_tuple(self) -> bool:
        return self.cls is tuple and hasattr(self.unwrapped, "__args__") and self.arguments[1:] != (...,)

    @cached_property
    def fields(self) -> dict[str, TypeInfo]:
        hints = _resolve_field_hints(self.cls, self.arguments) if self.category in ("record", "keys", "named") else {}
        if self.category == "model":
            self.cls.model_rebuild(raise_errors=False)  # pydantic resolves forward references only at first use
            hints = {name: field.annotation for name, field in self.cls.model_fields.items()}
        names = self.cls._fields if self.category == "named" else hints
        if self.category == "record":
            names = [field.name for field in get_layout(self.cls).input_fields]
        return {name: self._cache.resolve_annotation(hints.get(name, Any)) for name in names}

    @cached_property
    def subclasses(self) -> list[TypeInfo]:
        subclasses = get_subclasses(self.cls) if self.category in ("record", "model") else ()
        # pydantic makes a subclass for each `Box[int]`.
        return [self._cache.resolve_annotation(subclass) for subclass in subclasses if "[" not in subclass.__name__]

    @cached_property
    def reachable_types(self) -> set[TypeInfo]:
        """The types that this type refers to, transitively. Includes this type only if it is recursive."""
        reachable: set[TypeInfo] = set()
        pending = [self]
        while pending:
            type_info = pending.pop()
            unvisited = {*type_info.components, *type_info.fields.values()} - reachable
            reachable |= unvisited
            pending += unvisited
        return reachable

    @cached_property
    def has_defaulted_field(self) -> bool:
        """Whether this type or a reachable one is a record with a field that has a default."""
        layouts = (get_layout(info.cls) for info in (self, *self.reachable_types) if info.category == "record")
        return any(field.default for layout in layouts for field in layout.fields)

    @property
    def is_generic(self) -> bool:
        """Whether this type is a class with unbound type variables."""
        return not self.arguments and bool(getattr(self.cls, "__parameters__", ()))

    @cached_property
    def has_type_variable(self) -> bool:
        return any(isinstance(type_info.annotation, TypeVar) for type_info in (self, *self.reachable_types))

    @property
    def has_recursive_alias(self) -> bool:
        """Whether a reachable cycle of types passes through no class."""
        remaining = {self, *self.reachable_types}
        while leaves := {type_info for type_info in remaining if remaining.isdisjoint(type_info.components)}:
            remaining -= leaves
        return bool(remaining)

    @cached_property
    def is_native(self) -> bool:
        """Whether msgspec, which is many times faster, converts to this type with the same result when it succeeds."""
        return self._is_shallowly_native() and self.has_native_components

    @cached_property
    def has_native_components(self) -> bool:
        try:
            reachable = self.reachable_types
            return all(info._is_shallowly_native() and info not in info.reachable_types for info in reachable)
        except NameError:  # an error only if a value of that class is converted
            return False

    def _is_shallowly_native(self) -> bool:
        if _has_default(self.annotation):  # msgspec ignores it
            return False
        if self.category == "record":
            layout = get_layout(self.cls)
            # msgspec drops the items of an array that it has no field for.
            return layout.is_native and not (layout.has_hook or layout.is_array or self.subclasses)
        if self.category == "mapping":
            return self.cls is dict and self.components[0].cls in (str, int, Any)
        if self.category == "union":
            return self.is_plain_union
        return self.category in ("any", "scalar", "choice") or self.cls in _CONTAINER_TYPES

    @cached_property
    def is_plain_union(self) -> bool:
        """Whether the encoded data always identifies the union member."""
        members = [member for member in self.components if member.cls not in (type(None), msgspec.UnsetType)]
        if len(members) < 2 or all(member.cls in JSON_SCALARS for member in members):
            return True
        tags = {get_layout(member.cls).tag if member.category == "record" else None for member in members}
        return None not in tags and len(tags) == len(members)


def get_field_annotation(cls: type, name: str) -> Any:
    try:
        return _resolve_field_hints(cls, ()).get(name, Any)
    except NameError:  # as for a parameter, the value is passed unconverted
        return Any


def _classify_type(annotation: Any, cls: Any) -> TypeCategory:
    if cls is Any or cls is object or isinstance(cls, TypeVar):
        return "any"
    if len(get_union_members(annotation)) > 1:
        return "union"
    if cls is Literal or isinstance(cls, EnumType):
        return "choice"
    if isinstance(cls, str | typing.ForwardRef):
        raise NameError(f"name {getattr(cls, '__forward_arg__', cls)!r} is not defined")
    if not isinstance(cls, type):
        return "other"
    if cls in _SCALAR_TYPES:
        return "scalar"
    if is_model(cls):
        return "model"
    if is_record(cls):
        return "record"
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return "keys"
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "named"
    if issubclass(cls, DICT_TYPES) or (cls.__module__ == "collections.abc" and issubclass(cls, Mapping)):
        return "mapping"
    is_abstract = cls.__module__ == "collections.abc" and (issubclass(list, cls) or issubclass(set, cls))
    is_deque = (cls.__module__, cls.__name__) == ("collections", "deque")
    return "items" if is_abstract or is_deque or issubclass(cls, _CONTAINER_TYPES) else "other"


def _unwrap_annotation(annotation: Any) -> tuple[Any, list[msgspec.Meta]]:
    constraints: list[msgspec.Meta] = []
    while True:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            annotation = arguments[0]
            constraints += [metadata for metadata in arguments[1:] if isinstance(metadata, msgspec.Meta)]
        elif getattr(origin or annotation, "_name", None) in _QUALIFIERS:
            annotation = arguments[0] if arguments else Any
        elif is_alias(annotation):
            annotation = resolve_alias(annotation)
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif type(annotation).__name__ == "InitVar":
            annotation = annotation.type
        elif _has_default(annotation):
            annotation = annotation.__default__
        elif isinstance(annotation, TypeVar) and annotation.__bound__:
            annotation = annotation.__bound__
        elif isinstance(annotation, TypeVar) and annotation.__constraints__:
            annotation = reduce(operator.or_, annotation.__constraints__)
        elif getattr(annotation, "__forward_evaluated__", False):
            annotation = annotation.__forward_value__
        elif annotation is typing.LiteralString:
            annotation = str
        else:
            return type(None) if annotation is None else annotation, constraints


def _has_default(annotation: Any) -> bool:
    return isinstance(annotation, TypeVar) and getattr(annotation, "has_default", bool)()


@cache
def _get_type_hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except NameError:  # a class inside a function may name itself
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)


def _resolve_field_hints(cls: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """Return the field annotations of `cls[arguments]`. Each base class binds its type variables separately."""
    bindings = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    hints = dict(_get_type_hints(cls))
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = typing.get_origin(base) or base
        if isinstance(origin, type) and hasattr(origin, "__orig_bases__"):
            inherited = _resolve_field_hints(origin, typing.get_args(base))
            class_hints, base_hints = _get_type_hints(cls), _get_type_hints(origin)
            hints |= {name: hint for name, hint in inherited.items() if class_hints.get(name) == base_hints[name]}
    for field in getattr(cls, "__attrs_attrs__", ()):
        hints.setdefault(field.name, field.type or Any)
    return {name: substitute_type_variables(hint, bindings) for name, hint in hints.items()}
