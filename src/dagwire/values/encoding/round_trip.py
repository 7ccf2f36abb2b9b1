"""The sender's check that a record is equal after a round trip under its own class.

The receiver cannot check this, since plain data does not identify its original types.
"""

from contextlib import suppress
from functools import partial
from typing import Any

from dagwire.values.comparison import find_difference
from dagwire.values.conversion.converter import Converter
from dagwire.values.encoding.decode import decode_envelopes
from dagwire.values.introspection.records import get_layout, is_model
from dagwire.values.introspection.type_info import TypeInfo
from dagwire.values.wire_format import EncodingError


class RoundTripValidator:
    def __init__(self) -> None:
        self._converter = Converter()
        self._exemptions: dict[tuple[type, type, str], bool] = {}

    def can_skip_check(self, cls: type) -> bool:
        """Return whether the annotations of `cls` determine the decoded value exactly."""
        try:
            type_info = self._converter.type_cache.resolve_annotation(cls)
            return not get_layout(cls).has_hook and all(map(_is_exact_type, type_info.reachable_types))
        except (NameError, TypeError):  # a receiver that is annotated with `cls` reports the error
            return True

    def check_round_trip(self, record: Any, data: Any) -> bool:
        """Return whether `data` converts to the class of `record`. Raises EncodingError if the result differs."""
        cls = type(record)
        try:
            rebuilt = self._converter.convert_to_annotation(decode_envelopes(data), cls)
            with suppress(ValueError):  # `==` is much faster than `find_difference`, but fails on an array field
                if is_model(cls) and record == rebuilt:
                    return True
            path = find_difference(record, rebuilt, partial(self._is_field_exempt, cls))
        except Exception:  # a receiver of `cls` would fail too, but a receiver of a dict would not
            return False
        if path is None:
            return True
        raise EncodingError(
            f"would not arrive equal in a {cls.__qualname__}. Annotate the field with the exact class of "
            "its value, and see that no validator or __post_init__ changes it a second time and that it is not "
            "private or excluded; or send a dict",
            path,
        )

    def _is_field_exempt(self, outermost: type, cls: type, name: str) -> bool:
        if (outermost, cls, name) not in self._exemptions:
            type_info = self._converter.type_cache.resolve_annotation(cls)
            if (field := type_info.fields.get(name)) is None:
                return False
            # Only the receiver's annotation binds a type variable.
            is_unbound = cls is outermost and type_info.is_generic and field.has_type_variable
            has_no_hook = type_info.category == "record" and not get_layout(cls).has_hook
            is_exact = has_no_hook and all(map(_is_exact_type, (field, *field.reachable_types)))
            self._exemptions[outermost, cls, name] = is_unbound or is_exact
        return self._exemptions[outermost, cls, name]


def _is_exact_type(type_info: TypeInfo) -> bool:
    if type_info.category == "record":
        return not (get_layout(type_info.cls).has_hook or type_info.subclasses)
    if type_info.category == "union":
        return type_info.is_plain_union
    if type_info.category == "model":  # each model has its own round-trip check
        return not type_info.subclasses
    if type_info.category == "items":
        return bool(type_info.cls.__module__ != "collections.abc")
    return type_info.category != "any"
