"""Conversion of plain data to an annotated type, in time that is linear in the size of the data."""

import typing
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from dagwire.values import pydantic_models
from dagwire.values.comparison import find_difference
from dagwire.values.conversion.dropped_keys import DroppedKeyError, check_model_keys, check_record_keys, may_drop_keys
from dagwire.values.conversion.scalars import convert_choice, convert_other_type, convert_scalar, decode_blob
from dagwire.values.conversion_errors import VALIDATION_ERRORS, AmbiguousUnionError, ConversionError, build_type_error
from dagwire.values.fields_set import restore_unset_fields
from dagwire.values.introspection.annotations import DICT_TYPES, format_type
from dagwire.values.introspection.records import get_layout, get_record_keys
from dagwire.values.introspection.type_info import TypeInfo, TypeInfoCache
from dagwire.values.wire_format import (
    EncodedBlob,
    TaggedDict,
    TaggedList,
    contains_blob_or_tag,
    format_key,
    replace_blobs,
)

# Serialized records have no type tag, so a union selects the member with the lowest conversion cost (0 is exact).
# The weights order costs lexicographically: unknown keys, then missing keys, then coercions.
_COERCION_COST, _MISSING_KEY_COST, _UNKNOWN_KEY_COST = 1, 2**32, 2**64
_SEQUENCE_TYPES = (list, tuple, set, frozenset)


class Converter:
    def __init__(self, strict: bool = True) -> None:
        self.type_cache = TypeInfoCache()
        self._strict = strict
        self._cost = 0
        self._has_blobs = False
        # Set during `_select_union_member`: members often convert the same nested value to the same type.
        self._memo: dict[tuple[int, TypeInfo], tuple[Any, Any, int]] | None = None

    def convert_to_annotation(self, value: Any, annotation: Any) -> Any:
        self._has_blobs = contains_blob_or_tag(value)
        return self.convert_to_type(value, self.type_cache.resolve_annotation(annotation))

    def convert_to_type(self, value: Any, type_info: TypeInfo) -> Any:
        if type_info.category == "any":
            return self._decode_blobs(value) if self._has_blobs else value
        if type(value) is EncodedBlob and type_info.category != "union":
            is_class = isinstance(type_info.cls, type) and not getattr(type_info.cls, "_is_protocol", False)
            value, is_coerced = decode_blob(value, type_info.cls if is_class else None)
            self._cost += _COERCION_COST * is_coerced
        if type(value) is TaggedList and type_info.category not in ("union", "other"):
            value = list(value)
            self._cost += _COERCION_COST
        if type_info.category == "scalar" and type(value) is type_info.cls and not type_info.constraints:
            return value
        if self._memo is None:
            if type_info.is_native and (result := self._convert_with_msgspec(value, type_info)) is not _FAILED:
                return result
            return _check_constraints(_METHOD_BY_CATEGORY[type_info.category](self, value, type_info), type_info)
        key, initial_cost = (id(value), type_info), self._cost
        if key not in self._memo:
            try:
                result = _check_constraints(_METHOD_BY_CATEGORY[type_info.category](self, value, type_info), type_info)
            except ConversionError as error:
                result = error
            self._memo[key] = value, result, self._cost - initial_cost  # the reference prevents reuse of id(value)
        _, result, cost = self._memo[key]
        self._cost = initial_cost + cost
        if isinstance(result, ConversionError):
            raise result.with_traceback(None)
        return result

    def _decode_blobs(self, value: Any) -> Any:
        """Decode the blobs in `value`, which has no annotation."""
        return replace_blobs(value, lambda blob: decode_blob(blob)[0]) if self._has_blobs else value

    def _convert_with_msgspec(self, value: Any, type_info: TypeInfo) -> Any:
        if self._has_blobs and contains_blob_or_tag(value):
            return _FAILED
        try:
            result = msgspec.convert(value, type_info.annotation, strict=self._strict)
            return _FAILED if may_drop_keys([value], type_info) else result
        except msgspec.ValidationError:
            pass
        except (TypeError, NameError):  # msgspec does not support the annotation
            type_info.is_native = False
        return _FAILED

    def _convert_scalar(self, value: Any, type_info: TypeInfo) -> Any:
        self._cost += _COERCION_COST * (not isinstance(value, type_info.cls))
        return convert_scalar(value, type_info.cls, self._strict)

    def _convert_choice(self, value: Any, type_info: TypeInfo) -> Any:
        try:
            return convert_choice(value, type_info, True)
        except ConversionError:
            self._cost += _COERCION_COST
            return convert_choice(value, type_info, self._strict)

    def _convert_other_type(self, value: Any, type_info: TypeInfo) -> Any:
        result, is_coerced = convert_other_type(value, type_info, self._strict)
        self._cost += _COERCION_COST * is_coerced
        return result

    def _convert_union(self, value: Any, type_info: TypeInfo) -> Any:
        members = [member for member in type_info.components if _may_accept(member, value)]
        if len(members) == 1:
            return self.convert_to_type(value, members[0])
        if not members:
            raise build_type_error(format_type(type_info.unwrapped), value)
        return self._select_union_member(value, members)

    def _select_union_member(self, value: Any, members: list[TypeInfo], base: TypeInfo | None = None) -> Any:
        """Convert `value` to the one of `members` with the lowest cost. A tie between unequal results is an error."""
        outer_memo, initial_cost = self._memo, self._cost
        self._memo = {} if outer_memo is None else outer_memo
        matches, errors, dropped_key_errors = [], [], []
        try:
            for member in members:
                self._cost = 0
                try:
                    if member is base:
                        result = self._convert_instance(value, base, False)
                    else:
                        result = self.convert_to_type(value, member)
                    matches.append((self._cost, type(result) is not type(value), result, member))
                except AmbiguousUnionError:
                    raise
                except DroppedKeyError as error:
                    dropped_key_errors.append((self._cost, error))
                except ConversionError as error:
                    errors.append(error)
        finally:
            self._memo = outer_memo
        if dropped_key_errors:
            self._cost, dropped_key_error = min(dropped_key_errors, key=lambda entry: entry[0])
            if all(self._cost < match[0] for match in matches):
                self._cost += initial_cost
                raise dropped_key_error
        if not matches:
            raise _merge_deepest_errors(errors)
        matches.sort(key=lambda match: match[:2])
        lowest_cost, _, result, member = matches[0]
        for cost, _, other_result, other_member in matches[1:]:
            if cost == lowest_cost and find_difference(result, other_result) is not None:
                type_names = " and ".join(sorted(map(format_type, (member.unwrapped, other_member.unwrapped))))
                raise AmbiguousUnionError(
                    f"it fits both {type_names}; keep one, or give each a Literal field that tells them apart"
                )
        self._cost = initial_cost + lowest_cost
        return result

    def _convert_collection(self, value: Any, type_info: TypeInfo) -> Any:
        cls, item_types = type_info.cls, type_info.components
        if not isinstance(value, _SEQUENCE_TYPES):
            if isinstance(value, cls) and not (isinstance(value, str) and cls is Sequence):
                self._cost += _COERCION_COST
                return value
            raise build_type_error("array", value)
        source_type = next(base for base in _SEQUENCE_TYPES if isinstance(value, base))
        if cls.__module__ == "collections.abc":
            cls = next(candidate for candidate in (source_type, list, set) if issubclass(candidate, cls))
        if type_info.is_fixed_tuple:
            if len(item_types) != len(value):
                raise ConversionError(f"Expected `array` of length {len(item_types)}, got {len(value)}")
        elif (items := self._convert_typed_dict_rows(value, item_types[0])) is not _FAILED and cls is list:
            return items
        else:
            item_types = item_types * len(value)
        items = []
        try:
            for item, item_type in zip(value, item_types, strict=True):
                items.append(self.convert_to_type(item, item_type))
        except ConversionError as error:
            raise error.prepend_path(len(items)) from None
        wire_type = next((base for base in _SEQUENCE_TYPES if issubclass(cls, base)), list)
        is_list_to_set = source_type is list and wire_type in (set, frozenset)
        is_set_of_records = is_list_to_set and any(type(item) is dict for item in value)
        self._cost += _COERCION_COST * (wire_type is not source_type and not is_set_of_records)
        try:
            return items if cls is list else cls(items)
        except VALIDATION_ERRORS as error:
            raise ConversionError(str(error), sensitive_data=value) from None

    def _convert_typed_dict_rows(self, rows: Any, row_type: TypeInfo) -> Any:
        """Convert `rows` with msgspec. Return `_FAILED` if that dropped keys that `row_type` does not declare."""
        if row_type.category == "keys" and self._memo is None and row_type.has_native_components:
            converted = self._convert_with_msgspec(rows, self.type_cache.resolve_annotation(list[row_type.annotation]))  # type: ignore[name-defined]
            if converted is not _FAILED and sum(map(len, converted)) == sum(map(len, rows)):
                return converted
        return _FAILED

    def _convert_mapping(self, value: Any, type_info: TypeInfo) -> Any:
        if not isinstance(value, Mapping):
            raise build_type_error("object", value)
        key_type, value_type = type_info.components
        converted = {}
        for key, item in value.items():
            try:
                converted_key = self._convert_key(key, key_type)
                if converted_key in converted:
                    raise ConversionError("Two keys become the same one")
                converted[converted_key] = self.convert_to_type(item, value_type)
            except ConversionError as error:
                raise error.prepend_path(key) from None
        if type_info.cls is dict or not issubclass(type_info.cls, DICT_TYPES):
            return converted
        if not hasattr(type_info.cls, "update"):  # a frozendict
            return type_info.cls(converted)
        mapping = type_info.cls()
        mapping.update(converted)
        return mapping

    def _convert_key(self, key: Any, type_info: TypeInfo) -> Any:
        """Convert the mapping key `key`. Stock tasks send every key as text, and any key converts to `str`."""
        if type(key) is str and type_info.category == "union":
            keys = []
            for member in type_info.alternatives:
                with suppress(ConversionError):
                    keys.append(Converter()._convert_key(key, member))
            if any(result != keys[0] for result in keys):
                raise AmbiguousUnionError(
                    "keys travel as text, and this one fits several of the types; annotate it with one"
                )
        initial_cost = self._cost
        try:
            return self.convert_to_type(key, type_info)
        except AmbiguousUnionError:
            raise
        except ConversionError as error:
            self._cost = initial_cost + _COERCION_COST * (type(key) is not str)
            if key == "None" and any(member.cls is type(None) for member in type_info.alternatives):
                return None
            try:
                return Converter(strict=False).convert_to_type(format_key(key), type_info)
            except ConversionError:
                raise ConversionError(f"{error.message} as a key", sensitive_data=error.sensitive_data) from None

    def _convert_typed_dict(self, value: Any, type_info: TypeInfo) -> Any:
        if not isinstance(value, Mapping):
            raise build_type_error("object", value)
        for key, field in type_info.fields.items():
            # `__required_keys__` misses a qualifier that is written in a string.
            qualifier = typing.get_origin(field.annotation)
            is_required = qualifier is typing.Required or key in type_info.cls.__required_keys__
            if key not in value and is_required and qualifier is not typing.NotRequired:
                raise ConversionError(f"Object missing required field `{key}`")
        converted = dict(value)
        for key, item in value.items():
            if key not in type_info.fields:
                self._cost += _UNKNOWN_KEY_COST
                converted[key] = self._decode_blobs(item)
                continue
            try:
                converted[key] = self.convert_to_type(item, type_info.fields[key])
            except ConversionError as error:
                raise error.prepend_path(key, is_field=True) from None
        return converted

    def _convert_named_tuple(self, value: Any, type_info: TypeInfo) -> Any:
        if isinstance(value, dict) or not isinstance(value, list | tuple):
            raise build_type_error("array", value)
        fields, defaults = type_info.fields, type_info.cls._field_defaults
        if not len(fields) - len(defaults) <= len(value) <= len(fields):
            raise ConversionError(f"Expected `array` of length {len(fields)}, got {len(value)}")
        self._cost += _COERCION_COST * isinstance(value, list) + _MISSING_KEY_COST * (len(fields) - len(value))
        items = dict.fromkeys(fields) | defaults
        for index, (name, item) in enumerate(zip(fields, value, strict=False)):
            try:
                items[name] = self.convert_to_type(item, fields[name])
            except ConversionError as error:
                raise error.prepend_path(index) from None
        return type_info.cls._make(items.values())

    def _convert_instance(self, value: Any, type_info: TypeInfo, allow_subclass: bool = True) -> Any:
        if isinstance(value, type_info.cls):
            return value
        if isinstance(value, TaggedDict) and value.class_name:
            named_subclasses = (info for info in type_info.subclasses if info.cls.__name__ == value.class_name)
            type_info = next(named_subclasses, type_info)
            value, allow_subclass = TaggedDict(value, unset_keys=value.unset_keys), False
        if allow_subclass and (subclasses := _find_matching_subclasses(value, type_info)):
            return self._select_union_member(value, [type_info, *subclasses], type_info)
        convert = self._convert_model if type_info.category == "model" else self._convert_record
        return convert(value, type_info)

    def _convert_record(self, value: Any, type_info: TypeInfo) -> Any:
        layout = get_layout(type_info.cls)
        data = _get_values_by_key(value, type_info)
        if layout.tag and data.get(layout.tag[0], layout.tag[1]) != layout.tag[1]:
            raise ConversionError("Invalid tag").prepend_path(layout.tag[0], is_field=True)
        has_tag = bool(layout.tag and layout.tag[0] in data)
        self._cost += _MISSING_KEY_COST * (bool(layout.tag) and not has_tag)
        field_values = {}
        for field in layout.input_fields:
            key = field.key if field.key in data or not field.alias else field.alias
            if key in data:
                try:
                    field_values[field.name] = self.convert_to_type(data[key], type_info.fields[field.name])
                except ConversionError as error:
                    raise error.prepend_path(key, is_field=True) from None
            elif field.init and not field.default:
                raise ConversionError(f"Object missing required field `{field.key}`")
            elif field.default and not field.may_be_absent:
                self._cost += _MISSING_KEY_COST
        if unknown_count := len(data) - len(field_values) - has_tag:
            if layout.forbids_unknown:
                unknown_key = min(map(str, data.keys() - _get_accepted_keys(type_info)))
                raise ConversionError(f"Object contains unknown field `{unknown_key}`")
            self._cost += _UNKNOWN_KEY_COST * unknown_count
            check_record_keys(type_info.cls, data)
        try:
            return layout.build_record(field_values)
        except VALIDATION_ERRORS as error:
            # attrs puts the field and the value after its message.
            message = error.args[0] if error.args else type(error).__name__
            raise ConversionError(f"{type_info.cls.__name__} refused it: {message}", sensitive_data=value) from None

    def _convert_model(self, value: Any, type_info: TypeInfo) -> Any:
        converted_fields = {}
        for name, key in pydantic_models.iter_recursive_union_keys(value, type_info):
            try:
                converted_fields[key] = self.convert_to_type(value[key], type_info.fields[name])
            except ConversionError as error:
                raise error.prepend_path(key, is_field=True) from None
        for name in pydantic_models.get_path_fields(type_info.cls) if isinstance(value, dict) else ():
            if (key := pydantic_models.find_key(type_info.cls, name, value)) is not None:
                with suppress(ConversionError):  # pydantic also accepts a path's parts as a dict
                    converted_fields[key] = self.convert_to_type(value[key], type_info.fields[name])
        model = pydantic_models.validate_model(type_info.cls, self._decode_blobs(value), converted_fields)
        missing_count, unknown_count = pydantic_models.count_mismatched_keys(model, value)
        self._cost += _MISSING_KEY_COST * missing_count + _UNKNOWN_KEY_COST * unknown_count
        check_model_keys(model, value, converted_fields)
        if self._has_blobs:
            restore_unset_fields(model, value, converted_fields)
        return model


_FAILED = object()
_METHOD_BY_CATEGORY: dict[str, Any] = {
    "scalar": Converter._convert_scalar,
    "choice": Converter._convert_choice,
    "other": Converter._convert_other_type,
    "union": Converter._convert_union,
    "items": Converter._convert_collection,
    "mapping": Converter._convert_mapping,
    "keys": Converter._convert_typed_dict,
    "named": Converter._convert_named_tuple,
    "record": Converter._convert_instance,
    "model": Converter._convert_instance,
}


def _check_constraints(result: Any, type_info: TypeInfo) -> Any:
    if type_info.constraints and result is not None:
        convert_scalar(result, typing.Annotated[type(result), *type_info.constraints], True)
    return result


def _may_accept(member: TypeInfo, value: Any) -> bool:
    """Return False if `member` cannot accept `value`. This fast filter reduces most unions to one member."""
    if member.cls is type(None) and not isinstance(value, str):
        return value is None
    if type(member.cls).__name__.lower() == "sentinel":
        return value is member.cls
    if member.category == "scalar":
        return not isinstance(value, (dict, *_SEQUENCE_TYPES))
    return isinstance(value, Mapping) if member.category in ("mapping", "keys") else True


def _merge_deepest_errors(errors: list[ConversionError]) -> ConversionError:
    """Merge the `errors` with the longest path, since they most likely come from the intended member."""
    deepest = max(errors, key=lambda error: len(error.path))
    deepest_errors = [error for error in errors if error.path == deepest.path]
    messages = dict.fromkeys(message for error in deepest_errors for message in error.message.split("; "))
    sensitive_data = next((error.sensitive_data for error in deepest_errors if error.sensitive_data), None)
    return ConversionError("; ".join(messages), deepest.path, sensitive_data)


def _get_values_by_key(value: Any, type_info: TypeInfo) -> Mapping[Any, Any]:
    layout = get_layout(type_info.cls)
    if not isinstance(value, list | tuple if layout.is_array else Mapping):
        raise build_type_error("array" if layout.is_array else "object", value)
    if isinstance(value, Mapping):
        return value
    keys = [*(layout.tag or ())[:1], *(field.key for field in layout.fields)]
    if len(value) > len(keys):
        raise ConversionError(f"Expected `array` of at most length {len(keys)}, got {len(value)}")
    return dict(zip(keys, value, strict=False))


def _get_accepted_keys(type_info: TypeInfo) -> Iterable[object]:
    get_keys = pydantic_models.get_model_keys if type_info.category == "model" else get_record_keys
    return get_keys(type_info.cls)


def _find_matching_subclasses(value: Any, type_info: TypeInfo) -> list[TypeInfo]:
    """Return the subclasses that accept every key of `value`, if `type_info` itself rejects a key or the tag."""
    if not type_info.subclasses or not isinstance(value, dict):
        return []
    tag = get_layout(type_info.cls).tag if type_info.category == "record" else None
    if not value.keys() - _get_accepted_keys(type_info) and not (tag and value.get(tag[0], tag[1]) != tag[1]):
        return []
    return [subclass for subclass in type_info.subclasses if not value.keys() - _get_accepted_keys(subclass)]
