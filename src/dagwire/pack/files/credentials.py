"""Detection of literal credentials in text files. A reference, such as `${VAR}`, is not a credential.

Settings are matched as `key: value` pairs, not parsed: many are templates that no parser accepts, and Airflow's exports
nest JSON and URLs inside strings.
"""

import csv
import io
import json
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

# A larger file is data, so only its start is read.
MAX_SCANNED_BYTES = 2**20
_MAX_LINE_LENGTH = 2048

_SETTINGS_SUFFIXES = frozenset(
    """
    .yaml .yml .json .jsonc .json5 .toml .ini .cfg .cnf .conf .config .properties .xml .dsn .hcl .sh .txt .in .jsonl
    .ndjson .tf .list .kjb .ktr
    """.split()
)
_SHELL_SCRIPT_NAME = re.compile(r"\.(bash|zsh|ksh|ps1|bat|cmd|mk)$|^(docker|container|make|just)file\b|\.dockerfile$")
_CODE_SUFFIXES = frozenset(".ipynb .sql .r .rmd .scala .js .ts".split())
_TEMPLATE_SUFFIX = re.compile(r"\.(j2|jinja2?|tmpl|tpl|local|dev|prod|production|staging)$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SAMPLE_WORDS = frozenset("example examples sample samples template dist".split())
_TRANSLATION_WORDS = frozenset("locale locales i18n l10n lang langs translation translations messages strings".split())
_LANGUAGE_CODE = re.compile(
    r"(ar|cs|da|de|el|en|es|fi|fr|he|hi|hu|it|ja|ko|nb|nl|pl|pt|ro|ru|sv|th|tr|uk|vi|zh)([-_][A-Za-z]{2,4})?"
)
_SCHEMA_MARKER = re.compile(r"""json-schema\.org|\b(?:openapi|swagger)["']?:\s*["']?\d""")

# Each pattern starts with a literal, which keeps the search fast.
_TOKEN_FORMATS = [
    (kind, re.compile(pattern))
    for kind, pattern in [
        ("a private key", r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----\s+[A-Za-z0-9+/]{40}"),
        ("an AWS access key", r"AKIA(?<![\w+/]AKIA)(?![A-Z]{16})[A-Z2-7]{16}(?![\w+/])"),
        ("a GitHub token", r"gh[pousr]_[A-Za-z0-9]{36}\b"),
        ("a GitHub token", r"github_pat_\w{60}"),
        ("a GitLab token", r"glpat-[\w-]{20}"),
        ("a Slack token", r"xox[abps]-\d{6,20}-[\w-]{16}"),
        ("a Slack webhook", r"hooks\.slack\.com/services/T\w{6,20}/B\w{6,20}/\w{20}"),
        ("a Stripe key", r"sk_live_[A-Za-z0-9]{20}"),
        ("a Databricks token", r"dapi[0-9a-f]{32}\b"),
        ("a Hugging Face token", r"hf_(?<!\whf_)(?=[a-z]*[A-Z])[A-Za-z]{34}\b"),
        ("an OpenAI or Anthropic key", r"sk-(?:proj|svcacct|ant-api\d\d)-[\w-]{40}"),
        ("an Azure shared access signature", r"sig=(?<=[?&]sig=)(?:[A-Za-z0-9+/]|%2[BFbf]){43}(?:=|%3[Dd])"),
    ]
]
# An image's digest and the placeholder in every alembic.ini have the same form.
_URL_PASSWORD = re.compile(r"""://[^\s/:@?#"']{0,256}:([^\s/@?#"']{1,1024})@(?!sha256:)(?<!driver://user:pass@)""")
_ORACLE_PASSWORD = re.compile(r"jdbc:oracle:\w+:\w+/([^\s@]{1,1024})@")
# In code, only a string literal is a value. SQL has no operator after PASSWORD or IDENTIFIED BY.
_CODE_ASSIGNMENT = re.compile(
    r"""(?:password|passwd|(?:api|secret|access)_?key|client_?secret|(?:access|api|auth)_?token|identified by)"""
    r"""(?:\\?["']?[ \t]*(?:[:=]|<-)[ \t]*|[ \t]+)\\?["']([^\s"'\\]{8,200})\\?["']""",
    re.IGNORECASE,
)

# These two match lowercase text. `_KEY_END` is the last word of a key, if a separator follows.
_KEY_END = re.compile(
    r"""(pass(?:word|wd|phrase)?|pwd?|secret|token|key|authorization)"""
    r"""(?:[_.-](?:prod|production|prd|staging|stage|dev|qa|uat|test))?"""
    r"""(?=\\*["']?[ \t]*\??[:=]|>|["']?,?\s{1,80}"?value|</|[ \t]+[^\s:=]{8,200}$)""",
    re.MULTILINE,
)
_CONNECTION_KEY = re.compile(r"""(?:host|hostname|server|account|conn_type|database|dbname|url)["']?[ \t]*[:=]""")
_KEY_CHARACTERS = string.ascii_letters + string.digits + "_.-"
# A key starts a line or follows one of these. After anything else it is a word in a sentence.
_KEY_PREFIXES = (*"{,;&?<>\"'-", "export", "ENV", "ARG", "$env:", "name:", "key:")
# The text between a key and its value: the `value` field of a name and value pair, or a separator.
_SEPARATOR = re.compile(
    r"""(?:["']?,?|</\w+>)\s*["'<]?value["']?[ \t]*[:=>][ \t]*"""
    r"""|\\*["']?[ \t]*:[ \t]*[|>][-+]?\n\s*"""
    r"""|\\*["']?[ \t]*(?:[:?]=|[:=])[ \t]*|>|(?P<blank>[ \t]+)"""
)
_YAML_NODE_PROPERTIES = re.compile(r"^((&[\w-]+|!!str) +)+")
_QUOTED_VALUE = re.compile(r"""(\\*)("{3}|'{3}|["'])(.*?)\1\2""")
_UNQUOTED_VALUE_END = re.compile(r"""\s[#;]|</|\\*["']|[;&]\s?[\w ]+=|,\s*[\w-]+[:=]|\s*[,;}]*\s*$""")

_PASSWORD_KEY = re.compile(r"(password|passwd|passphrase|(^|_)pwd?|^pass|(db|smtp|ftp|mail|user|admin)_pass)$")
_SECRET_KEY = re.compile(
    r"((api|secret|secret_access|private|fernet|signing|encryption|shared_access)_?key"
    r"|(client|app|api|consumer|webhook|jwt|signing)_?secret"
    r"|(access|api|auth|bearer|bot|refresh|security|session|private)_?token)$"
)
# These also name the key columns of a data warehouse, whose values are short.
_COLUMN_KEY = re.compile(r"(account|license|subscription)_?key$")
_MIN_COLUMN_KEY_LENGTH = 16
# These also name tokenizer entries, Kubernetes objects and the like, so the value must look generated.
_AMBIGUOUS_KEY = re.compile(r"(^|_)(token|secret|pass|access_?key|authorization)$")
_OTHER_KEY = re.compile(r"(page|next|continuation|sync|cursor|input|output|request|existing|pull|tls)_(token|secret)$")
_ACTION_KEY = re.compile(r"(^|_)(use|ask|prompt|require|show|hide|mask|first|second|third|last)_pass(word)?$")
_LONG_TOKEN = re.compile(r"[a-z_-]{16,}|[A-Za-z]{24,}")
_AUTHORIZATION_SCHEME = re.compile(r"^(Bearer|Basic|Token) (?=\S+$)")
_TOKEN_FILE_WORDS = frozenset("token password passwd pass pwd secret key apikey pat credential credentials".split())
_OTHER_FILE_WORDS = frozenset("public pub sort primary partition cache".split())

_REFERENCE = re.compile(
    r"""\{\{|\{%|\$[{(]|%\(\w+\)s|<%|\#\{|(env_var|getenv|env|secret|var)\(|os\.environ"""
    r"""|^(\$(env:)?[A-Z_][A-Z0-9_]*|(\$[A-Za-z_]+)+|\$\d|%\w+%|%s|@[\w.]+@|__\w+__|\{[\w.:]*\}|<.*>|\[.*\]|`.*`)$"""
    r"""|^(ENC[\[(]|\{cipher\}|(?i:env|vault|file|secrets?|ssm|arn|ref\+\w+):|\w+://|projects/.+/secrets/)"""
    r"""|^[a-z_]\w*(\.\w+)+:[a-z_]+$|^(alias|keys?|certs?|secrets?|prod|dev|staging)(/[a-z0-9_.-]+)+$"""
    r"""|^(~|\.{1,2})?(/[a-z0-9_.-]+)+/?$|\.(pem|key|p8|json|txt)$"""
    r"""|^(?=[A-Z0-9_]*_)[A-Z0-9_]*(PASSWORD|PASS|PWD|SECRET|TOKEN|KEY)[A-Z0-9_]*$"""
)
_PLACEHOLDER = re.compile(
    r"^(\W*|x+|none|null|nil|true|false|yes|no|on|off|todo|tbd|n/a|unset|empty|required|optional|hidden|masked"
    r"|str|string|text|secretstr|object|bytes|binary|uuid|(big|small)?int(eger|\d\d)?|\d{1,3}"
    r"|n?(var)?char2?(\((\d+|max)\))?( not null)?|drop|mask|redact|hash|md5|sha\d+|bcrypt|prompt|[rhe]s(256|384|512)"
    r"|([~^=]|[<>=~]=) ?\d+(\.[\d*]+)+)$"
    r"|change[-_ ]?(me|it|this)|replace[-_ ]?(me|this|with)|^(your|insert|enter)[-_ ]|[-_ ]here$"
    r"|placeholder|redacted|example|x{5}|0{8}|\.{3}",
    re.IGNORECASE,
)


class Credential(NamedTuple):
    """The location and kind of a credential, without its value."""

    line_number: int
    kind: str


def find_credential(name: str, path: Path) -> Credential | None:
    """Return a literal credential in the file at `path`, whose name in the project is `name`."""
    with path.open("rb") as file:
        content = file.read(MAX_SCANNED_BYTES)
    text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), "replace").read()
    if "\0" in text:  # a binary file
        return None
    for offset, kind in _find_credentials(PurePosixPath(_TEMPLATE_SUFFIX.sub("", name) or name), text):
        return Credential(text.count("\n", 0, offset) + 1, kind)
    return None


def _is_literal(value: str) -> bool:
    """Return whether `value` is neither a reference to a credential nor a placeholder for one."""
    return not (_REFERENCE.search(value) or _PLACEHOLDER.search(value))


def _find_credentials(name: PurePosixPath, text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and the kind of each credential in `text`."""
    for kind, pattern in _TOKEN_FORMATS:
        yield from ((match.start(), kind) for match in pattern.finditer(text) if not _PLACEHOLDER.search(match[0]))
    suffix = _get_format_suffix(name)
    if suffix[1:] in ("", "txt", *_TOKEN_FILE_WORDS) and _is_token_file(name, text):
        yield 0, "a token"
    is_settings = suffix in _SETTINGS_SUFFIXES or (not suffix and name.name.islower())
    if suffix == ".py" or (is_settings and _SCHEMA_MARKER.search(text, 0, 4096)):
        return
    for match in (*_URL_PASSWORD.finditer(text), *_ORACLE_PASSWORD.finditer(text)):
        is_setting = is_settings and not _is_comment(text, match.start())
        if _is_literal(match[1]) and (is_setting or _is_generated(match[1])):
            yield match.start(), "a password in a URL"
    if is_settings:
        yield from _find_settings(name, text, suffix)
    elif suffix in _CODE_SUFFIXES:
        matches = (match for match in _CODE_ASSIGNMENT.finditer(text) if _is_generated(match[1]))
        yield from ((match.start(), "a literal credential") for match in matches if _is_literal(match[1]))
    elif suffix == ".csv":
        yield from _find_connection_rows(text)


def _get_format_suffix(name: PurePosixPath) -> str:
    """Return the suffix that names the file's format: `.yml` for `profiles.yml.qa`, and `.sh` for any shell script."""
    if name.suffix.lower() in (".py", ".md", *_CODE_SUFFIXES):
        return name.suffix.lower()
    if _SHELL_SCRIPT_NAME.search(name.name.lower()):
        return ".sh"
    suffixes = map(str.lower, reversed(name.suffixes))
    return next((suffix for suffix in suffixes if suffix in _SETTINGS_SUFFIXES), name.suffix.lower())


def _find_connection_rows(text: str) -> Iterator[tuple[int, str]]:
    """Yield the rows with a password, if the CSV header in `text` has both a `host` and a `password` column."""
    header, *lines = text.split("\n")
    columns = [column.strip('" ') for column in header.lower().split(",")]
    if "password" in columns and not {"host", "hostname", "server"}.isdisjoint(columns):
        offset = len(header) + 1
        for line in lines:
            row = dict(zip(columns, next(csv.reader([line[:_MAX_LINE_LENGTH]])), strict=False))
            if _is_literal(row.get("password", "")):
                yield offset, "a literal password"
            offset += len(line) + 1


def _is_token_file(name: PurePosixPath, text: str) -> bool:
    """Return whether `name` denotes a credential and `text` is a single value, as `token.txt` does."""
    words = set(_split_words(name.name))
    if words.isdisjoint(_TOKEN_FILE_WORDS) and "secrets" not in name.parts:
        return False
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if len(lines) != 1 or not words.isdisjoint(_OTHER_FILE_WORDS):
        return False
    value = lines[0].removeprefix("Bearer ")
    return len(value) >= 6 and " " not in value and _is_literal(value)


def _find_settings(name: PurePosixPath, text: str, suffix: str) -> Iterator[tuple[int, str]]:
    lowercase = text.encode("ascii", "replace").lower().decode()  # unlike str.lower, this keeps every offset
    is_sample = _is_sample_or_translation(name)
    has_connection = bool(_CONNECTION_KEY.search(lowercase))
    for key_end in _KEY_END.finditer(lowercase):
        offset = key_end.end()
        line = text[max(0, offset - 200) : key_end.end(1)].rpartition("\n")[2]
        prefix = line.rstrip(_KEY_CHARACTERS)
        key = line[len(prefix) :]
        is_key = not prefix.strip() or prefix.rstrip().endswith(_KEY_PREFIXES) or key.startswith("-")
        if suffix == ".sh":  # an assignment may stand anywhere in a command, and a colon belongs to a message
            is_key = text[offset] == "=" or (is_key and not prefix.lstrip().startswith(("echo", "printf", "read")))
        if not is_key or (strength := _classify_key(key)) is None:
            continue
        value = _AUTHORIZATION_SCHEME.sub("", _read_value(text, offset, suffix))
        is_column_name = "_" in key and value == key  # as in a mapping of columns
        if is_column_name or (strength == "column" and len(value) < _MIN_COLUMN_KEY_LENGTH):
            continue
        is_credential = _is_generated(value)
        if not is_credential and not is_sample:
            is_long_token = key_end[1] == "token" and _LONG_TOKEN.fullmatch(value)
            is_credential = (
                _is_plausible_password(value, has_connection) if strength == "certain" else bool(is_long_token)
            )
        if is_credential and _is_literal(value) and not _is_comment(text, offset):
            yield offset, f"a literal {key_end[1]}"


@lru_cache
def _classify_key(key: str) -> Literal["certain", "ambiguous", "column"] | None:
    """Return the confidence that `key` names a credential, or None if `key` does not name one."""
    snake_case = "_".join(_split_words(key))
    if _ACTION_KEY.search(snake_case):
        return None
    if _COLUMN_KEY.search(snake_case):
        return "column"
    if _PASSWORD_KEY.search(snake_case) or _SECRET_KEY.search(snake_case):
        return "certain"
    return "ambiguous" if _AMBIGUOUS_KEY.search(snake_case) and not _OTHER_KEY.search(snake_case) else None


def _read_value(text: str, key_end: int, suffix: str) -> str:
    """Return the scalar after the key that ends at `key_end`, or an empty string if there is none."""
    if not (separator := _SEPARATOR.match(text, key_end)):
        return ""
    if separator["blank"] and suffix not in (".conf", ".properties", ".sh"):
        return ""
    line = text[separator.end() : separator.end() + _MAX_LINE_LENGTH].partition("\n")[0].strip()
    line = _YAML_NODE_PROPERTIES.sub("", line)
    if quoted := _QUOTED_VALUE.match(line):
        return quoted[3]
    if suffix == ".sh" and separator[0].strip() != ":" and not line.startswith(("{", "#", "<")):
        return "" if line.startswith(("$", "`", "-")) else re.split(r"""[\s;"']""", line, maxsplit=1)[0]
    is_json_value = "json" in suffix and ":" in separator[0]
    is_yaml_tag = suffix in (".yaml", ".yml") and ":" in separator[0] and line.startswith(("!", "*"))
    if is_json_value or is_yaml_tag or line.startswith(("{", "[", "#", "<")):
        return ""
    return line if "{{" in line or "${" in line else _UNQUOTED_VALUE_END.split(line, maxsplit=1)[0]


def _is_sample_or_translation(name: PurePosixPath) -> bool:
    """Return whether `name` is a sample or a translation file, where the value of a credential key is plain text."""
    words = set(_split_words(name.name))
    is_translation = not _TRANSLATION_WORDS.isdisjoint([*words, *name.parts]) or _LANGUAGE_CODE.fullmatch(name.stem)
    return bool(is_translation) or not words.isdisjoint([*_SAMPLE_WORDS, "schema"])


def _is_plausible_password(value: str, has_connection: bool) -> bool:
    """Return whether `value` looks like a password. A value that looks like a label requires `has_connection`."""
    is_label = " " in value or (value.isalpha() and (value.istitle() or not value.isascii()))
    is_description = " " in value and re.search(r"pass|secret|token|key|\bthe\b|[.?:]$", value, re.IGNORECASE)
    return not is_label or (has_connection and not is_description)


def _is_generated(value: str) -> bool:
    is_long_word = len(value) >= 8 and value.isascii() and " " not in value
    return is_long_word and bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))


def _is_comment(text: str, offset: int) -> bool:
    line = text[max(0, offset - _MAX_LINE_LENGTH) : offset].rpartition("\n")[2]
    return line.lstrip().startswith(("#", ";", "//", "<!--"))


def _split_words(identifier: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(identifier)]
