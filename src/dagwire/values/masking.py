"""Detection of secrets, and their redaction from text that Airflow stores without masking."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from weakref import ref

import msgspec

from dagwire import settings

REDACTED = "***"

# A shorter fragment of a secret next to an ellipsis is more likely to be an ordinary word.
_MIN_FRAGMENT_LENGTH = 5
# A secret's prefix of this length is redacted anywhere, since Python truncates some reprs without an ellipsis.
_MATCHED_PREFIX_LENGTH = 32


def is_maskable(text: str) -> bool:
    return len(text) >= max(settings.get_settings().min_length_masked_secret, 1) and text.lower() != "airflow"


def _get_printed_forms(secret: str) -> set[str]:
    """Return the escaped, URL-quoted and per-line forms in which `secret` may be printed."""
    from urllib.parse import quote, quote_plus

    secret = secret.encode(errors="replace").decode()
    escaped = {escaped_twice for form in _get_escaped_forms(secret) for escaped_twice in _get_escaped_forms(form)}
    quoted = {quote(secret), quote(secret, safe=""), quote_plus(secret)}
    return escaped | quoted | {line.strip() for line in secret.splitlines()}


def _get_escaped_forms(text: str) -> set[str]:
    import json

    in_json = {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)}
    # A repr escapes single quotes only if there is a double quote somewhere in the same string.
    in_repr = {repr(text)[1:-1], repr(text + '"')[1:-2], repr(text.encode())[2:-1]}
    return {text} | in_json | in_repr


def _run_mask_adapter(secret: str) -> list[str] | None:
    """Return the forms that `secret_mask_adapter` gives for `secret`, or None if the adapter cannot run here."""
    if not (path := settings.get_settings().secret_mask_adapter):
        return []
    from importlib import import_module

    module, _, name = path.rpartition(".")
    try:
        result = getattr(import_module(module), name)(secret)
        return [result] if isinstance(result, str) else [form for form in result if isinstance(form, str)]
    except Exception:
        return None


def _find_secret_spans(secrets: tuple[str, ...], text: str) -> Iterator[tuple[int, int]]:
    """Yield the span in `text` of each of `secrets`, and of each fragment of one that a library truncated."""
    is_truncated = "..." in text or "\u2026" in text or "'+" in text or '"+' in text
    # pydantic, reprlib and pandas leave an ellipsis. structlog and rich leave a count: 'text'+12.
    marker_spans = [match.span() for match in re.finditer(r"""\.{3,}|\u2026|['"]\+\d+""", text)] if is_truncated else []
    for secret in secrets:
        start = -1
        while (start := text.find(secret[:_MATCHED_PREFIX_LENGTH], start + 1)) >= 0:
            yield start, start + _get_common_prefix_length(secret, text[start : start + len(secret)])
        for start, end in marker_spans:
            if head := _get_overlap_length(text[max(0, start - len(secret)) : start], secret):
                yield start - head, start
            if tail := _get_overlap_length(text[end : end + len(secret)][::-1], secret[::-1]):
                yield end, end + tail


def _get_common_prefix_length(secret: str, part: str) -> int:
    return next((index for index, character in enumerate(part) if character != secret[index]), len(part))


def _get_overlap_length(text: str, secret: str) -> int:
    """Return the length of the longest prefix of `secret` that `text` ends with."""
    start = -1
    while (start := text.find(secret[:_MIN_FRAGMENT_LENGTH], start + 1)) >= 0:
        if secret.startswith(text[start:]):
            return len(text) - start
    return 0


# Airflow's rules: `_SENSITIVE_PARTS` match anywhere in a name, and `_SENSITIVE_NAMES` match only the full name.
_SENSITIVE_PARTS = (
    "accesskey", "apikey", "authheader", "authorization", "bearer", "connectionstring", "dsn", "keyfiledict",
    "passphrase", "passwd", "password", "privatekey", "proxies", "proxy", "secret", "serviceaccount",
    "servicekey", "token", "webhookurl",
)  # fmt: skip
_SENSITIVE_NAMES = (
    "appkey", "certificate", "credential", "keytab", "kubeconfig", "oauth", "routingkey", "thumbprint",
    "writekey",
)  # fmt: skip
# The tag key and the content key of each envelope format. Only the content is data.
_ENVELOPE_KEYS = (("__classname__", "__data__"), ("__type", "__var"))
# Envelopes whose content is not user text: a reference to a task, a time or a time zone.
_OPAQUE_ENVELOPES = ("xcomref", "datetime", "timedelta", "timezone", "pendulum", "zoneinfo")
_TRACEBACK_TEXT_KEYS = ("exc_value", "exc_notes", "exceptions", "syntax_error", "line", "msg")
# Patterns are compiled on first use, since every task imports this module.
_URL_USER_INFO = r"""(?x)
    ://([^\s:/?\#\[\]]*):               # the user
    (?!\d{1,5}(?:[/?\s]|[,;][\w.-]+[:=]|["'][,}\]]))  # not a port
    ((?:(?!://)[^@\r\n])*(?:@[^\s@/?,;"]*)*)@  # the password, whose delimiters may be unencoded
"""
_PASSWORD_NAME = "(?:password|passwd|pwd|accountkey|sharedaccesskey)"
_QUOTED_VALUE = r"""'([^']+)'|"([^"]+)"|\{((?:[^}]|\}\})+)\}"""
# Each pattern's groups join to one password. It is applied only to text that contains all of its substrings.
_PASSWORD_PATTERNS = (
    (("=",), rf"""(?i){_PASSWORD_NAME}=(?:{_QUOTED_VALUE}|([^\s&;"']+))"""),  # a URL's query, and libpq
    # ODBC, ADO.NET and JDBC, where only a semicolon ends an unquoted value.
    ((";", "="), rf"(?i)(?:^|;) *{_PASSWORD_NAME} *= *(?:{_QUOTED_VALUE}|([^;\r\n]*[^;\s]))"),
    (("jdbc:oracle:",), r'jdbc:oracle:\w+:[\w$#]+/(?:"([^"]+)"|([^\s@]+))@'),
    (("@tcp(",), r"(?<![\w.-])[\w.-]+:(?!//)(\S{1,256})@tcp\("),  # Go's MySQL driver
    (("://", "@"), r"https?://(?=[\w-]*\d)([\w-]{20,}):?@"),  # an access token as the user, as in a Git URL
)
_SIGNATURE_PARAMETERS = ("sig", "x-amz-signature", "x-goog-signature")  # of presigned URLs
_QUERY_PARAMETER = r"""[?&;]([\w.-]+)=([^\s&;#"']+)"""


def is_sensitive(name: object) -> bool:
    """Return whether `name` denotes a secret, according to Airflow's list and the deployment's additions."""
    config = settings.get_settings()
    return config.hide_sensitive_var_conn_fields and _matches_sensitive_name(str(name), config.sensitive_var_conn_names)


@lru_cache(4096)
def _matches_sensitive_name(name: str, extra_names: tuple[str, ...]) -> bool:
    if extra_names:
        split_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
        if any(_to_snake_case(part) in _to_snake_case(form) for part in extra_names for form in (name, split_name)):
            return True
    words = re.split(r"[\W_]+", name.lower())
    normalized_name = re.sub(r"[\W_]+", "", name.lower().rpartition("__")[2])
    # "dsn" is short enough to appear accidentally across words, as in "records_new".
    joined = "".join(words).replace("dsn", "") + "".join(word for word in words if "dsn" in word)
    return normalized_name in _SENSITIVE_NAMES or any(part in joined for part in _SENSITIVE_PARTS)


def _to_snake_case(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower())


def find_secrets(value: Any, *, sensitive: bool) -> Iterator[str]:
    """Yield the secrets in `value`: all of its text if `sensitive`, otherwise the text under a sensitive key.

    Any string may also contain a secret, as a URL contains its password.
    """
    pending = [(value, sensitive)]
    while pending:
        value, sensitive = pending.pop()
        if isinstance(value, Mapping):
            pending += [(item, sensitive or is_sensitive(key)) for key, item in value.items()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += [(item, sensitive) for item in value]
        elif isinstance(value, str):
            if sensitive:
                yield value
            if (parsed := parse_json(value)) is not None:
                pending.append((parsed, sensitive and isinstance(parsed, list)))
            else:
                yield from find_passwords(value)
                yield from _find_query_secrets(value)
        elif sensitive and isinstance(value, int) and not isinstance(value, bool):
            yield str(value)


def find_passwords(text: str) -> Iterator[str]:
    """Yield the passwords of the URLs and connection strings in `text`, both as written and percent-decoded."""
    for user, password in re.findall(_URL_USER_INFO, text) if "://" in text and "@" in text else ():
        if password not in ("", REDACTED):
            yield from _get_secret_forms(password if is_maskable(password) else f"{user}:{password}")
    for substrings, pattern in _PASSWORD_PATTERNS:
        for groups in re.findall(pattern, text) if all(substring in text for substring in substrings) else ():
            yield from _get_secret_forms("".join(groups))


def _find_query_secrets(text: str) -> Iterator[str]:
    for name, value in re.findall(_QUERY_PARAMETER, text) if "://" in text else ():
        if is_sensitive(name) or name.lower() in _SIGNATURE_PARAMETERS:
            yield from _get_secret_forms(value)


def _get_secret_forms(secret: str) -> set[str]:
    from urllib.parse import unquote, unquote_plus

    if secret.lower() in ("true", "false", "none", "null"):  # a flag, as in `reset_password=false`
        return set()
    return {secret, unquote(secret), unquote_plus(secret)}


def parse_json(text: str) -> Any:
    """Return the JSON object or array in `text`, or None."""
    try:
        return msgspec.json.decode(text) if text.lstrip()[:1] in ("{", "[") else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def format_excerpt(value: object, length: int) -> str:
    """Return the first `length` characters of `repr(value)`. Redacts first, since a truncated secret cannot match."""
    text = repr(value)
    for masker in get_active_maskers():
        text = masker.redact_text(text)
    return text[:length]


def get_active_maskers() -> list[Masker]:
    """Return the maskers of this process that have at least one secret."""
    return [masker for reference in tuple(_active_maskers) if (masker := reference())]


_active_maskers: set[ref[Masker]] = set()


class Masker:
    """A set of secrets, in every form in which they may be printed, with methods that redact them."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self.lacks_adapter = False
        """Whether the deployment's `secret_mask_adapter` failed here, so some forms of a secret may be missing."""

    @property
    def has_secrets(self) -> bool:
        return bool(self._secrets)

    def is_secret(self, text: str) -> bool:
        return text in self._secrets

    def contains_secret(self, encoded: bytes) -> bool:
        """Return whether `encoded`, which stores its strings as UTF-8, contains a registered secret."""
        return any(secret.encode(errors="replace") in encoded for secret in tuple(self._secrets))

    def derive_new_forms(self, secrets: list[str]) -> list[str]:
        """Return the forms of `secrets` that are not yet registered, and update `lacks_adapter`."""
        forms: set[str] = set()
        for secret in filter(is_maskable, secrets):
            adapted_forms = _run_mask_adapter(secret)
            self.lacks_adapter |= adapted_forms is None
            forms.update(_get_printed_forms(secret), adapted_forms or ())
        return sorted(filter(is_maskable, forms - self._secrets))

    def add_secrets(self, forms: list[str]) -> None:
        if forms:
            self._secrets.update(forms)
            _active_maskers.add(ref(self, _active_maskers.discard))

    def redact_text(self, text: str) -> str:
        """Replace each secret in `text` with ***. Overlapping secrets become one ***, so that no fragment remains."""
        parts, offset = [], 0
        for start, end in sorted(_find_secret_spans(tuple(self._secrets), text)):
            if start >= offset:
                parts += [text[offset:start], REDACTED]
            offset = max(offset, end)
        return "".join([*parts, text[offset:]])

    def redact_leaves(self, data: Any, by_name: bool = False, redact_all: bool = False) -> Any:
        """Redact the values in the JSON `data`. Keys and envelope tags are never changed.

        `by_name` also redacts all text under a sensitive key, and `redact_all` redacts all text.
        """
        if isinstance(data, str):
            return REDACTED if redact_all or data in self._secrets else self._redact_string(data, by_name)
        if isinstance(data, list | tuple):
            return [self.redact_leaves(item, by_name, redact_all) for item in data]
        if not isinstance(data, dict):
            return REDACTED if type(data) is int and str(data) in self._secrets else data
        for tag, content in _ENVELOPE_KEYS:
            if isinstance(data.get(tag), str) and content in data:
                is_opaque = data[tag].partition(".")[0] in _OPAQUE_ENVELOPES
                return data if is_opaque else data | {content: self.redact_leaves(data[content], by_name, redact_all)}
        return {
            key: self.redact_leaves(item, by_name, redact_all or (by_name and is_sensitive(key)))
            for key, item in data.items()
        }

    def redact_keys(self, data: Any) -> Any:
        """Redact the keys in `data`, keeping them distinct. Use only on data for display, never on data for lookup."""
        if isinstance(data, list):
            return [self.redact_keys(item) for item in data]
        if not isinstance(data, dict):
            return data
        redacted: dict[str, Any] = {}
        for number, (key, item) in enumerate(data.items(), 1):
            redacted_key = self.redact_text(key)
            while redacted_key != key and (redacted_key in redacted or redacted_key in data):
                redacted_key += f" ({number})"
            redacted[redacted_key] = self.redact_keys(item)
        return redacted

    def redact_data(self, data: Any, *, by_name: bool = True) -> Any:
        """Redact `data`. With `by_name`, `data` holds arguments by name for display, and its nested keys are redacted.

        If `lacks_adapter` is also true, any text might be a form of a secret, so all text is redacted.
        """
        if not by_name:
            return self.redact_leaves(data)
        redacted = self.redact_leaves(data, by_name=True, redact_all=self.lacks_adapter)
        return {name: self.redact_keys(value) for name, value in redacted.items()}

    def redact_record(self, record: dict[str, Any], *, by_name: bool = True) -> dict[str, Any]:
        """Redact the log `record`, except its timestamp, level, logger and traceback locations."""
        redacted = dict(record)
        for name, value in record.items():
            if name == "exception":
                redacted[name] = self._redact_traceback(value)
            elif name not in ("timestamp", "level", "logger"):
                redact_all = by_name and name != "event" and is_sensitive(name)
                redacted[name] = self.redact_keys(self.redact_leaves(value, by_name, redact_all))
        return redacted

    def _redact_string(self, text: str, by_name: bool) -> str:
        """Redact `text`, so that valid JSON remains valid. `by_name` also redacts the values of sensitive keys."""
        if (parsed := parse_json(text)) is not None:
            with suppress(RecursionError):
                if (redacted := self.redact_leaves(parsed, by_name)) != parsed:
                    text = msgspec.json.encode(redacted).decode()
        return self.redact_text(text)

    def _redact_traceback(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self._redact_traceback(item) for item in data]
        if not isinstance(data, dict):
            return self.redact_leaves(data)
        return data | {key: self._redact_traceback(data[key]) for key in _TRACEBACK_TEXT_KEYS if key in data}
