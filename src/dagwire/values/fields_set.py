"""Transfer of a pydantic model's `model_fields_set` with its data, so that `exclude_unset` works in the receiver."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from dagwire.values import pydantic_models
from dagwire.values.introspection.records import get_layout, is_model, is_record
from dagwire.values.wire_format import TaggedDict, format_key

_CONTAINER_TYPES = (dict, list, tuple)


def tag_unset_fields(instance: Any, data: Any) -> Any:
    """Return `data`, a dump of `instance`, with a TaggedDict for each model that has unset fields."""
    instance = _unwrap_root_model(instance)
    if instance is data or not isinstance(data, _CONTAINER_TYPES):
        return data
    replacements = {
        key: tagged
        for key, child in _iter_children(instance, data)
        if (tagged := tag_unset_fields(child, data[key])) is not data[key]
    }
    if not isinstance(data, dict):
        return type(data)(replacements.get(index, item) for index, item in enumerate(data)) if replacements else data
    data = data | replacements if replacements else data
    cls: Any = type(instance)
    if _is_model_class(cls):
        names = pydantic_models.get_sent_fields(cls) - instance.__pydantic_fields_set__
        if names and (keys := sorted(filter(None, (pydantic_models.find_key(cls, name, data) for name in names)))):
            return TaggedDict(data, unset_keys=keys)
    return data


def restore_unset_fields(model: Any, data: Any, skipped_keys: Iterable[str]) -> None:
    """Remove the fields that the sender had not set from `model_fields_set`, in `model` and the models inside it."""
    for instance, fields, _ in iter_instances(model, data, skipped_keys):
        cls: Any = type(instance)
        if isinstance(fields, TaggedDict) and _is_model_class(cls):
            names = instance.__pydantic_fields_set__
            sent_names = names & pydantic_models.get_sent_fields(cls)
            names -= {name for name in sent_names if pydantic_models.find_key(cls, name, fields) in fields.unset_keys}


def iter_instances(
    instance: Any, data: Any, skipped_keys: Iterable[str] = (), path: tuple[str, ...] = ()
) -> Iterator[tuple[Any, dict[Any, Any], tuple[str, ...]]]:
    """Yield each model and record in `instance`, with the dict in `data` that it was built from and its path."""
    instance = _unwrap_root_model(instance)
    if instance is data or not isinstance(data, _CONTAINER_TYPES):
        return
    has_fields = isinstance(data, dict) and (_is_model_class(type(instance)) or is_record(type(instance)))
    if has_fields:
        yield instance, data, path  # type: ignore[misc]
    for key, child in _iter_children(instance, data):
        if key not in skipped_keys:
            yield from iter_instances(child, data[key], (), (*path, f".{key}" if has_fields else f"[{key!r}]"))


_is_model_class: Callable[[Any], bool] = cache(is_model)


def _unwrap_root_model(instance: Any) -> Any:
    while _is_model_class(type(instance)) and instance.__pydantic_root_model__:
        instance = instance.root
    return instance


def _iter_children(instance: Any, data: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the key or index of each container in `data`, with the part of `instance` that corresponds to it."""
    entries = data.items() if isinstance(data, dict) else enumerate(data)
    if keys := [key for key, item in entries if isinstance(item, _CONTAINER_TYPES)]:
        children = _index_children(instance, data)
        yield from ((key, children[key]) for key in keys if key in children)


def _index_children(instance: Any, data: Any) -> dict[Any, Any]:
    cls: Any = type(instance)
    if not isinstance(data, dict):
        if isinstance(instance, set | frozenset):
            return _match_set_members(instance, data)
        is_aligned = isinstance(instance, list | tuple | deque) and len(instance) == len(data)
        return dict(enumerate(instance)) if is_aligned else {}
    if _is_model_class(cls):
        fields = pydantic_models.get_attributes(instance)
        return {
            pydantic_models.find_key(cls, name, data) if name in cls.model_fields else name: fields[name]
            for name in fields
        }
    if is_record(cls):
        return get_layout(cls).get_attributes(instance)
    if not isinstance(instance, dict):
        return {}
    if len(instance) == len(data) and not any(isinstance(key, str) for key in instance):
        return dict(zip(data, instance.values(), strict=True))  # pydantic has its own text for such keys
    return {format_key(key): child for key, child in instance.items()} | instance


def _match_set_members(members: Any, data: Any) -> dict[int, Any]:
    """Map each index of `data` to the model in `members` whose dump equals that item, since a set has no order."""

    def encode_sorted_json(item: Any) -> bytes:
        return msgspec.json.encode(item, order="sorted", enc_hook=str)

    members_by_dump = {
        encode_sorted_json(member.model_dump(mode="json", by_alias=by_alias, warnings=False)): member
        for member in members
        if _is_model_class(type(member))
        for by_alias in (False, True)
    }
    dumps = map(encode_sorted_json, data) if members_by_dump else ()
    return {index: members_by_dump[dump] for index, dump in enumerate(dumps) if dump in members_by_dump}
