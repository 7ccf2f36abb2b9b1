"""Errors that name a column. They never quote a library's message, which may contain a cell."""

from dagwire.values.conversion_errors import ConversionError
from dagwire.values.wire_format import EncodingError


class IndexLevel(str):
    """A description of a pandas index level, used instead of a column label."""

    __slots__ = ()


def build_column_write_error(label: object, message: str, hint: str) -> EncodingError:
    """Return the sender's error for the column `label`. `message` follows "is a column" or "has the index level"."""
    if isinstance(label, IndexLevel):
        return EncodingError(f"has the {label}, {message}; {hint}")
    return EncodingError(f"is a column {message}; {hint}", [label])


def build_column_read_error(name: object, library: str, message: str) -> ConversionError:
    """Return the receiver's error for the column `name`, which `library` cannot read."""
    return ConversionError(f"{library} cannot read the column {name!r}: {message}")
