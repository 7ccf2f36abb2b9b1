"""The entry point for converting a decoded value to an annotation."""

from __future__ import annotations

import typing
from typing import Any

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.introspection.annotations import JSON_SCALARS, UNDEFINED_NAME_HINT, format_type, get_union_members
from dagwire.values.wire_format import UnavailableValue, contains_blob_or_tag


def convert_value(value: Any, annotation: Any, description: str, *, strict: bool = True) -> Any:
    """Return `value` as `annotation`. Without `strict`, text such as "3" may become a number."""
    if not UnavailableValue.is_expected:
        return _convert_to_annotation(value, annotation, description, strict)
    from dagwire.values.conversion.exact_values import convert_exact_value

    return convert_exact_value(
        value, description, lambda candidate: _convert_to_annotation(candidate, annotation, description, strict)
    )


def _convert_to_annotation(value: Any, annotation: Any, description: str, strict: bool) -> Any:
    is_decoded = not contains_blob_or_tag(value)
    if is_decoded and (annotation is Any or annotation is object):
        return value
    if is_decoded and _is_builtin(annotation):  # the common case, which avoids importing the converter
        try:
            return msgspec.convert(value, annotation, strict=strict)
        except msgspec.ValidationError:
            pass
    from dagwire.values.conversion.converter import Converter
    from dagwire.values.conversion_errors import ConversionError

    try:
        return Converter(strict).convert_to_annotation(value, annotation)
    except ConversionError as error:
        hint = "Change the annotation or the value"
        if value is None:
            hint = "An upstream that was skipped or returned nothing gives None: add `| None` to accept it"
        raise InvalidValue(f"{description} does not fit {format_type(annotation)}: {error}. {hint}") from None
    except RecursionError:
        raise InvalidValue(f"{description} is nested too deeply to be converted") from None
    except (TypeError, NameError) as error:
        hint = f". {UNDEFINED_NAME_HINT}" if isinstance(error, NameError) else ""
        raise InvalidValue(f"{description} cannot be converted to {format_type(annotation)}: {error}{hint}") from None


def _is_builtin(annotation: Any) -> bool:
    members = [member for member in get_union_members(annotation) if member not in JSON_SCALARS]
    if len(members) != 1:
        return not members
    cls, arguments = typing.get_origin(members[0]) or members[0], typing.get_args(members[0])
    if getattr(cls, "__module__", None) in ("datetime", "decimal", "uuid"):
        return len(get_union_members(annotation)) == 1 or set(get_union_members(annotation)) == {cls, type(None)}
    if cls is dict and arguments and arguments[0] is not str:
        return False
    return cls in (list, dict, tuple, set, frozenset) and all(
        argument in (Any, ...) or _is_builtin(argument) for argument in arguments
    )
