"""Support for pydantic models, which are detected by duck typing so that pydantic is never imported."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from dagwire.values.conversion_errors import VALIDATION_ERRORS, ConversionError
from dagwire.values.introspection.type_info import TypeInfo, TypeInfoCache
from dagwire.values.paths import is_upath_class
from dagwire.values.wire_format import EncodingError


def iter_dumps(model: Any) -> Iterator[Any]:
    """Yield the serialized forms of `model`, in order of preference."""
    cls: Any = type(model)
    by_alias, generic_fields = _get_dump_settings(cls)
    # pydantic would dump a UPath with its storage options, which hold credentials. Its warnings would quote values.
    path_fields = get_path_fields(cls)
    options: dict[str, Any] = {"warnings": False, "exclude": path_fields or None}
    if path_fields and model.__pydantic_root_model__:
        yield model.root
        return

    def add_paths(data: Any) -> Any:
        return data | {name: getattr(model, name) for name in sorted(path_fields)} if path_fields else data

    try:
        text = model.model_dump_json(by_alias=by_alias, **options)
    except ValueError as error:
        if "utf-8" in str(error):  # JSON mode decodes bytes as UTF-8
            yield add_paths(model.model_dump(by_alias=False, round_trip=True, **options))
            return
        raise EncodingError(
            f"cannot be dumped by pydantic ({type(error).__name__}); give its fields JSON types"
        ) from None
    if '"**********"' in text:
        raise EncodingError("has a Secret field, which would arrive as asterisks; keep secrets in a Connection")

    def restore_raw_fields(data: Any) -> Any:
        """Put the undumped values of generic and path fields into `data`. Only the receiver binds type variables."""
        if generic_fields and is_root:
            return model.root
        for name in generic_fields:
            keys = name, cls.model_fields[name].serialization_alias
            data |= {key: getattr(model, name) for key in keys if key in data}
        return add_paths(data)

    is_root = model.__pydantic_root_model__
    with suppress(msgspec.DecodeError):  # Infinity, which the next form reports with its path
        yield restore_raw_fields(msgspec.json.decode(text))
        yield restore_raw_fields(msgspec.json.decode(model.model_dump_json(by_alias=False, round_trip=True, **options)))
    yield restore_raw_fields(model.model_dump(by_alias=False, round_trip=True, **options))
    # The last form bypasses the model's serializers.
    excluded = cls.model_fields.keys() - get_sent_fields(cls)
    yield model.root if is_root else {key: item for key, item in get_attributes(model).items() if key not in excluded}


def get_attributes(model: Any) -> dict[str, Any]:
    """Return the fields and extras of `model`. `__iter__` may be overridden, and `vars` includes cached properties."""
    fields = {name: item for name, item in vars(model).items() if name in type(model).model_fields}
    return fields | (model.model_extra or {})


@cache
def _get_dump_settings(cls: Any) -> tuple[bool, list[str]]:
    """Return whether `cls` has equal validation and serialization aliases, and its fields with a type variable."""
    fields = cls.model_fields
    by_alias = all(field.serialization_alias == field.validation_alias for field in fields.values())
    type_info = TypeInfoCache().resolve_annotation(cls)
    return by_alias, [name for name in fields if type_info.is_generic and type_info.fields[name].has_type_variable]


@cache
def get_path_fields(cls: Any) -> set[str]:
    """Return the names of the fields of `cls` whose annotations contain a UPath."""
    if "upath" not in sys.modules:
        return set()
    fields = TypeInfoCache().resolve_annotation(cls).fields
    with suppress(NameError):  # pydantic has resolved a name that only its own namespace holds
        types_by_name = {name: (fields[name], *fields[name].reachable_types) for name in get_sent_fields(cls)}
        return {name for name, types in types_by_name.items() if any(is_upath_class(info.cls) for info in types)}
    return set()


def validate_model(cls: Any, value: Any, converted_fields: dict[str, Any]) -> Any:
    """Build a `cls` from `value`. `converted_fields` overrides the keys that are already converted."""
    options = _get_alias_options()
    try:
        if converted_fields:
            return cls.model_validate(value | converted_fields, strict=False, **options)
        try:
            text = msgspec.json.encode(value)
        except TypeError:
            return cls.model_validate(value, **options)
        if msgspec.json.decode(text) != value:  # JSON would turn the dates and tuples of an `Any` field into others
            with suppress(ValueError):
                return cls.model_validate(value, **options)
        return cls.model_validate_json(text, **options)
    except VALIDATION_ERRORS as error:
        # `str(error)` would quote the input.
        errors: list[Any] = getattr(error, "errors", list)()
        messages = [f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in errors[:10]]
        message = "; ".join(messages) or f"{cls.__name__} refused it: {error}"
        raise ConversionError(message, sensitive_data=value) from None


@cache
def _get_alias_options() -> dict[str, bool]:
    """Return the options that accept both aliases and names (pydantic 2.11+). Stock tasks send fields by name."""
    settings = sys.modules["pydantic"].ConfigDict.__optional_keys__
    return {"by_alias": True, "by_name": True} if "validate_by_name" in settings else {}


def iter_recursive_union_keys(value: Any, type_info: TypeInfo) -> Iterator[tuple[str, str]]:
    """Yield the name and key of each field with a union of recursive models, which pydantic retries at every level."""
    if not isinstance(value, dict) or type_info not in type_info.reachable_types:
        return
    for name, field in type_info.fields.items():
        unions = (nested for nested in (field, *field.reachable_types) if nested.category == "union")
        branch_counts = (sum(type_info in member.reachable_types for member in union.components) for union in unions)
        has_recursive_union = type_info in field.reachable_types and any(count > 1 for count in branch_counts)
        if has_recursive_union and (key := find_key(type_info.cls, name, value)) is not None:
            yield name, key


def count_mismatched_keys(model: Any, value: Any) -> tuple[int, int]:
    """Return the number of fields that `value` lacks, and the number of its keys that `model` dropped."""
    cls: Any = type(model)
    if not isinstance(value, dict) or getattr(cls, "__pydantic_root_model__", False):
        return 0, 0
    missing = get_sent_fields(cls) - model.model_fields_set
    return len(missing), len(value.keys() - get_model_keys(cls) - set(model.model_extra or ()))


@cache
def get_sent_fields(cls: Any) -> set[str]:
    fields = cls.model_fields.items()
    return {name for name, field in fields if not (field.exclude or getattr(field, "exclude_if", None))}


@cache
def get_model_keys(cls: Any) -> set[str]:
    return {key for name in cls.model_fields | cls.model_computed_fields for key in _list_field_keys(cls, name)}


def find_key(cls: Any, name: str, data: Any) -> Any:
    """Return the key under which `data` holds the field `name`, or None."""
    for key in _list_field_keys(cls, name):
        if key in data:
            return key
    return None


@cache
def _list_field_keys(cls: Any, name: str) -> list[str]:
    field = (cls.model_fields | cls.model_computed_fields)[name]
    alias = getattr(field, "validation_alias", None) or field.alias
    choices = getattr(alias, "choices", [alias] if alias else [])
    return [*(getattr(choice, "path", [choice])[0] for choice in choices), name]
