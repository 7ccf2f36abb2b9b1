"""Inspection and formatting of type annotations."""

import builtins
import types
import typing
from typing import Any

JSON_SCALARS = (type(None), bool, int, float, str)
# From Python 3.15 on, a built-in mapping need not be a dict.
DICT_TYPES: tuple[type[dict[Any, Any]], ...] = (dict, getattr(builtins, "frozendict", dict))
UNDEFINED_NAME_HINT = "Import or define that name at module level, outside `if TYPE_CHECKING`"


def format_type(annotation: Any) -> str:
    is_plain_class = isinstance(annotation, type) and not typing.get_args(annotation)
    return annotation.__qualname__ if is_plain_class else repr(annotation).replace("typing.", "")


def get_union_members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def is_alias(annotation: Any) -> bool:
    """Return whether `annotation` is an alias that a `type` statement defined."""
    return type(typing.get_origin(annotation) or annotation).__name__ == "TypeAliasType"


def resolve_alias(annotation: Any) -> Any:
    alias = typing.get_origin(annotation) or annotation
    bindings = dict(zip(alias.__type_params__, typing.get_args(annotation), strict=False))
    return substitute_type_variables(alias.__value__, bindings)


def substitute_type_variables(annotation: Any, bindings: dict[Any, Any]) -> Any:
    if isinstance(annotation, typing.TypeVar):
        return bindings.get(annotation, annotation)
    variables = getattr(annotation, "__parameters__", ()) if bindings and typing.get_origin(annotation) else ()
    return annotation[tuple(bindings.get(variable, variable) for variable in variables)] if variables else annotation
