"""Validation of the keys and ids that Airflow puts into URLs."""

import re

from dagwire.errors import InvalidValue
from dagwire.values.masking import format_excerpt

# Airflow puts keys into URLs unescaped, where each of these would address another key or route.
_URL_UNSAFE_PATTERN = r"[?#\x00-\x1f\x7f]|%[0-9A-Fa-f]{2}|(^|/)\.{0,2}(/|$)|/slice$|/item/[^/]*$"
_MAX_KEY_LENGTH = 250


def find_key_error(key: object) -> str | None:
    """Return the reason why `key` is invalid, or None if it is valid."""
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY_LENGTH:
        return f"must be text of 1 to {_MAX_KEY_LENGTH} characters"
    if key.startswith("_airflow_loop_"):
        return "has a prefix that Airflow reserves"
    if not key.isidentifier() and re.search(_URL_UNSAFE_PATTERN, key):
        return (
            "would be misread in Airflow's URLs; leave out '?', '#', '%xx', control characters, "
            "empty or dots-only parts between slashes, and the endings '/slice' and '/item/N'"
        )
    return None


def validate_key(key: str, key_description: str) -> str:
    if error_message := find_key_error(key):
        raise InvalidValue(f"the {key_description} {format_excerpt(key, 100)} {error_message}")
    return key


def validate_id(name: str) -> str:
    if "/" in validate_key(name, "id"):
        raise InvalidValue(f"the id {name!r} holds a '/', which no Dag, run or task id does")
    return name
