"""Detection of an unknown key while a field falls back to its default: most likely a misspelt or renamed key."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from dagwire.values import pydantic_models
from dagwire.values.conversion_errors import ConversionError
from dagwire.values.fields_set import iter_instances
from dagwire.values.introspection.records import RecordField, get_layout, get_record_keys, is_model
from dagwire.values.introspection.type_info import TypeInfo

_MAX_LISTED_NAMES = 5


class DroppedKeyError(ConversionError):
    """An error for a dropped key. A union raises this error only if that member is the best match for the data."""


def check_record_keys(cls: Any, data: Any) -> None:
    if (dropped_keys := data.keys() - get_record_keys(cls)) and (defaulted := _list_defaulted_fields(cls, data)):
        raise _build_error(cls, dropped_keys, defaulted)


def check_model_keys(model: Any, data: Any, skipped_keys: Iterable[str]) -> None:
    """Raise DroppedKeyError if `model`, or a nested model or dataclass, dropped a key of `data` and used a default."""
    for instance, fields, path in iter_instances(model, data, skipped_keys):
        try:
            if is_model(type(instance)):
                _check_model_instance(instance, fields)
            else:
                check_record_keys(type(instance), fields)
        except DroppedKeyError as error:
            raise DroppedKeyError(error.message, path) from None


def may_drop_keys(values: Sequence[Any], type_info: TypeInfo) -> bool:
    """Return whether `check_record_keys` could fail inside any of `values`. Checks each distinct key set once."""
    if not type_info.has_defaulted_field:
        return False
    if type_info.category == "union":
        return any(may_drop_keys(values, member) for member in type_info.components)
    if type_info.category == "items":
        sequences = [value for value in values if isinstance(value, list | tuple | set | frozenset)]
        return any(may_drop_keys(list(chain.from_iterable(sequences)), component) for component in type_info.components)
    mappings = [value for value in values if isinstance(value, dict)]
    if type_info.category == "mapping":
        return may_drop_keys(list(chain.from_iterable(map(dict.values, mappings))), type_info.components[1])
    keys = {name: name for name in type_info.fields}
    if type_info.category == "record":
        layout, record_keys = get_layout(type_info.cls), get_record_keys(type_info.cls)
        keys = {field.name: field.key for field in layout.input_fields}
        if tag := layout.tag:
            mappings = [mapping for mapping in mappings if mapping.get(*tag) == tag[1]]
        key_sets = map(set, set(map(tuple, mappings)))
        if any(key_set - record_keys and _list_defaulted_fields(type_info.cls, key_set) for key_set in key_sets):
            return True
    return any(
        may_drop_keys([mapping.get(keys[name]) for mapping in mappings], field)
        for name, field in type_info.fields.items()
        if field.has_defaulted_field
    )


def _list_defaulted_fields(cls: Any, keys: Any) -> list[str]:
    def is_defaulted(field: RecordField) -> bool:
        is_local = field.may_be_absent and field.name.startswith("_")
        is_absent = field.key not in keys and field.alias not in keys
        return field.init and field.default is not None and is_absent and not is_local

    return [field.key for field in get_layout(cls).fields if is_defaulted(field)]


def _check_model_instance(model: Any, data: dict[Any, Any]) -> None:
    cls: Any = type(model)
    if not (dropped_keys := data.keys() - pydantic_models.get_model_keys(cls) - set(model.model_extra or ())):
        return
    sent_names = pydantic_models.get_sent_fields(cls)
    absent_names = {name for name in sent_names if pydantic_models.find_key(cls, name, data) is None}
    modes = {validator.info.mode for validator in cls.__pydantic_decorators__.model_validators.values()}
    if absent_names & model.model_fields_set and modes != {"after"}:
        return  # a validator has filled a field from the unknown keys
    # A nested model is dumped under its serialization aliases. Such a key loses nothing if it holds the default.
    if aliased := {name for name in absent_names if cls.model_fields[name].serialization_alias in dropped_keys}:
        defaults = model.model_dump(mode="json", by_alias=True, include=aliased, warnings=False)
        dropped_keys -= {key for key, default in defaults.items() if data.get(key) == default}
    if dropped_keys and (defaulted := absent_names - model.model_fields_set):
        raise _build_error(cls, dropped_keys, defaulted)


def _build_error(cls: Any, dropped_keys: Iterable[object], defaulted_names: Iterable[str]) -> DroppedKeyError:
    def format_names(names: Iterable[object]) -> str:
        return ", ".join(f"`{name}`" for name in sorted(map(str, names))[:_MAX_LISTED_NAMES])

    return DroppedKeyError(
        f"{cls.__name__} has no field for the key {format_names(dropped_keys)}, and would use its default for "
        f"{format_names(defaulted_names)}. Rename the key, add a field for it, or send every field"
    )
