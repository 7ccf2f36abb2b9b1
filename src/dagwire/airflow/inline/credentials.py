"""Exclusion of the credentials in URLs from the serialized Dag and the Rendered Templates tab.

Airflow serializes every template field, and every option of a mapped task. It stores a `str` verbatim and any other
object as `str(object)`, so a string with credentials is held in a `RedactedString` until the task runs.
"""

from collections import UserString
from collections.abc import Callable, MutableMapping
from typing import Any

from dagwire.environments.credentials import list_secrets, mask_urls

URL_OPTIONS = ("requirements", "index_urls", "pip_install_options")


class RedactedString(UserString):
    """A string whose `str` and `repr` omit the credentials and tokens of its URLs. `data` is the complete value."""

    def __str__(self) -> str:
        return mask_urls(self.data)

    def __repr__(self) -> str:
        return repr(str(self))

    def serialize(self) -> str:
        return str(self)


def redact_options(options: MutableMapping[str, Any]) -> None:
    """Replace each string with credentials in the `URL_OPTIONS` of `options` by a `RedactedString`."""
    for name in URL_OPTIONS:
        if name in options:
            options[name] = _map_strings(options[name], _redact_string)


def remove_credentials(value: Any) -> Any:
    """Return `value` with the credentials in its strings replaced by `***`, irreversibly."""
    return _map_strings(value, lambda text: str(_redact_string(text)))


def reveal_credentials(value: Any) -> Any:
    """Return `value` with each `RedactedString` replaced by its complete string."""
    return _map_strings(value, lambda text: text)


def _redact_string(text: str) -> str | RedactedString:
    return RedactedString(text) if "://" in text and list_secrets(text) else text


def _map_strings(value: Any, convert: Callable[[str], object]) -> Any:
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_map_strings(item, convert) for item in value)
    if isinstance(value, RedactedString):
        return convert(value.data)
    return convert(value) if isinstance(value, str) else value
