"""A static check of whether one annotation's values could convert to another. An undecidable case passes."""

import dataclasses
import os
import typing
from collections.abc import Collection, Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from dagwire.values.introspection.annotations import get_union_members

# The other families that each type family can be converted from. Subclasses come before their bases.
_SOURCE_FAMILIES: dict[type, tuple[type, ...]] = {
    type(None): (),
    bool: (),
    int: (),
    float: (int, Decimal),
    str: (os.PathLike,),
    os.PathLike: (str,),
    datetime: (str,),
    date: (str,),
    timedelta: (str,),
    UUID: (str,),
    Decimal: (str, int, float),
    Mapping: (),
    Collection: (),
}


def is_convertible(source: Any, target: Any) -> bool:
    if source == target or source is Any or target is Any:
        return True
    return any(
        _is_member_convertible(source_member, target_member)
        for source_member in _flatten_union(source)
        for target_member in _flatten_union(target)
    )


def get_item_type(annotation: Any) -> Any:
    """Return the item type of the collection `annotation`, or Any."""
    arguments = typing.get_args(annotation)
    is_uniform = len(arguments) == 1 or arguments[1:] == (...,)
    return arguments[0] if is_uniform and _get_type_family(annotation) is Collection else Any


def _flatten_union(annotation: Any) -> list[Any]:
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _flatten_union(typing.get_args(annotation)[0])
    if origin is typing.Literal:
        return [type(value) for value in typing.get_args(annotation)]
    members = get_union_members(annotation)
    return [nested for member in members for nested in _flatten_union(member)] if len(members) > 1 else [annotation]


def _is_member_convertible(source: Any, target: Any) -> bool:
    source_family, target_family = _get_type_family(source), _get_type_family(target)
    if source_family is None or target_family is None:
        return True
    if source_family is not target_family:
        return source_family in _SOURCE_FAMILIES[target_family]
    if target_family is Collection:
        return is_convertible(get_item_type(source), get_item_type(target))
    if dataclasses.is_dataclass(source) and dataclasses.is_dataclass(target):
        fields = [field for field in dataclasses.fields(target) if field.init]
        required = {field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING}
        return required <= {field.name for field in dataclasses.fields(source)}
    source_arguments, target_arguments = typing.get_args(source), typing.get_args(target)
    both_are_dicts = typing.get_origin(source) is typing.get_origin(target) is dict
    if both_are_dicts and len(source_arguments) == len(target_arguments) == 2:
        return is_convertible(source_arguments[1], target_arguments[1])
    return True


def _get_type_family(annotation: Any) -> type | None:
    cls = type(None) if annotation is None else typing.get_origin(annotation) or annotation
    if not isinstance(cls, type) or cls is Collection or issubclass(cls, Enum) or cls.__module__.startswith("numpy"):
        return None
    if issubclass(cls, msgspec.Struct):
        return None if cls.__struct_config__.array_like else Mapping
    if dataclasses.is_dataclass(cls):
        return Mapping
    return next((family for family in _SOURCE_FAMILIES if issubclass(cls, family)), None)
