"""Type conversion errors, which report the path of a value but never the value, which may be a secret."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# The exceptions that a class's validators raise for an invalid value.
VALIDATION_ERRORS = (ValueError, TypeError, AssertionError, AttributeError, LookupError, ArithmeticError)
_MIN_REDACTED_LENGTH = 3


class ConversionError(Exception):
    def __init__(self, message: str, path: tuple[str, ...] = (), sensitive_data: object = None) -> None:
        """Store the error. `sensitive_data` is redacted from `message`, which may come from user code or a library."""
        self.message, self.path, self.sensitive_data = message, path, sensitive_data

    def prepend_path(self, step: object, *, is_field: bool = False) -> ConversionError:
        return type(self)(self.message, (f".{step}" if is_field else f"[{step!r}]", *self.path), self.sensitive_data)

    def __str__(self) -> str:
        message = self.message
        forms = _iter_text_forms(self.sensitive_data)
        sensitive_texts = {text for text in forms if len(text) >= _MIN_REDACTED_LENGTH and text in message}
        for text in sorted(sensitive_texts, key=len, reverse=True):
            message = message.replace(text, "***")
        steps = self.path if len(self.path) < 16 else (*self.path[:8], "...", *self.path[-4:])
        return f"{message} - at `${''.join(steps)}`" if steps else message


class AmbiguousUnionError(ConversionError):
    """Data that matches several union members. An enclosing union must not fall back to another member."""


def build_type_error(expected_type: str, value: object) -> ConversionError:
    names: dict[type, str] = {type(None): "null", dict: "object", list: "array"}
    return ConversionError(f"Expected `{expected_type}`, got `{names.get(type(value), type(value).__name__)}`")


def _iter_text_forms(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list | tuple | set | frozenset):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _iter_text_forms(item)
    elif data is not None:
        yield from (str(data), repr(data).strip("'\""))
