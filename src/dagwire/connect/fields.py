"""The fields of a Connection, and the helpers that every connection type uses to validate them."""

import importlib
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from dagwire.errors import InvalidValue, UsageError

_SECURITY_KEY_PATTERN = re.compile(
    r"ssl|tls|cert|verif|crypt|secur|trust|auth(?!or$)|cred|pass|pwd|secret|token|key|sign|role|assum|imperson"
    r"|profile|external|identity|kerberos|krb|gss|sasl|saml|prox|tunnel|ssh|kms|account|read_?only|endpoint|host"
    r"|(?<![a-z])(ca|cafile|capath|iam|sse|acl|idp)(?![a-z])",
    re.IGNORECASE,
)
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class ConnectionFields(msgspec.Struct, frozen=True):
    """A Connection's fields, with a callback that masks the secrets derived from them."""

    conn_id: str
    conn_type: str
    host: str
    schema: str
    login: str
    password: str
    port: int | None
    extra: dict[str, Any]
    mask_secrets: Callable[[list[str]], None]
    is_maskable: Callable[[str], bool]

    def raise_error(self, message: str) -> NoReturn:
        """Raise InvalidValue for this Connection. `message` must not quote a value, which may be a secret."""
        raise InvalidValue(f"Connection {self.conn_id!r} {message}")

    def reject_extras(self, names: Iterable[str], hint: str = "") -> None:
        """Raise InvalidValue if `names`, the unsupported keys of the extra, is not empty."""
        if formatted_names := ", ".join(map(repr, sorted(names))):
            self.raise_error(
                f"has {formatted_names} in its extra, which dagwire cannot apply here and will not ignore. "
                + (hint or "Remove it, or list the provider in the project's dependencies and use its hook")
            )

    def check_security_keys(self, options: dict[str, Any], supported: Iterable[str], hint: str = "") -> None:
        """Raise InvalidValue for security-related keys of `options` that are not in `supported`.

        Empty values are ignored, because Airflow's forms store unused fields as empty.
        """
        unknown_keys = options.keys() - set(supported)
        self.reject_extras((name for name in unknown_keys if is_set(options[name]) and is_security_related(name)), hint)

    def strip_extra_prefix(self, prefix: str) -> "ConnectionFields":
        """Return a copy whose extra has no empty values and no `prefix` on its keys. Unprefixed keys override."""
        stripped = {name.removeprefix(prefix): value for name, value in self.extra.items()}
        extra = {name: value for name in stripped if is_set(value := self.extra.get(name, stripped[name]))}
        return msgspec.structs.replace(self, extra=extra)

    def get_extra_object(self, name: str, parent: dict[str, Any] | None = None) -> dict[str, Any]:
        """Return the JSON object under `name` in `parent` (default: the extra). The URI form stores it as text."""
        value = (self.extra if parent is None else parent).get(name) or {}
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(value, type=dict) if isinstance(value, str) else msgspec.convert(value, dict)
        self.raise_error(f"has {name!r} in its extra, which must be a JSON object")


def is_set(value: object) -> bool:
    return value not in (None, "", {}, [])


def is_security_related(name: str) -> bool:
    return bool(_SECURITY_KEY_PATTERN.search(name))


def parse_flag(value: Any) -> Any:
    """Return a bool if `value` is text that denotes one, as in a Connection's URI form. Otherwise return `value`."""
    return _FLAGS.get(value.lower(), value) if isinstance(value, str) else value


def import_dependency(module_name: str, feature: str, distribution: str = "") -> Any:
    """Import `module_name`, or raise UsageError if the project lacks this dependency of `feature`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name != module_name:
            raise
    name = distribution or module_name
    raise UsageError(
        f'{feature} needs {name}, which the project does not list. Add "{name}" to its dependencies '
        f"(`uv add {name}`), and pack again"
    )
