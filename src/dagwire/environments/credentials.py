"""Detection and removal of the secrets in URLs: credentials before the host, and tokens in the path or the query."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import unquote

# The patterns are compiled on first use: that takes milliseconds in each task's process, and most tasks have no URL.
# The first alternative is a password with an unescaped "/", which makes the URL invalid and so appears in an error.
_URL = (
    r"(?i)"
    r"(?P<scheme>[a-z+]*https?://)(?P<userinfo>[^\s/:@\[]*:(?!\d*/)[^\s/@]*/[^\s@]*|[^\s/]*)@(?P<host>[^\s/@,'\"`]*)"
)
# Unlike `_URL`, this accepts spaces and any scheme. Its matches are only masked, so a false match breaks no URL.
_USERINFO = r"(?<=://)[^/\r\n]+(?=@)"
_PATH_AND_QUERY = (
    r"(?i)"
    r"(?P<origin>[a-z+]{0,8}https?://[^\s/?]*)(?P<path>[^\s?#`'\",]*)(?:\?(?P<query>[^\s#`'\")]*[^\s#`'\");]))?"
)
_TOKEN_SEGMENT = r"(?a)(?<=/)(?:(?=[\w-]*[A-Z\d])[\w-]{10,}|[\w-]{24,}|[a-z]{16,})(?=/|$)"
_FILE_SUFFIXES = (".whl", ".zip", ".gz", ".tgz", ".bz2", ".xz")
_MIN_QUERY_VALUE_LENGTH = 16
# Replacing a shorter secret outside a URL would corrupt the rest of the text.
_MIN_SECRET_LENGTH = 4


class UrlCredentials(NamedTuple):
    scheme: str
    """The scheme with "://", such as "git+https://"."""
    host: str
    """The host with its port, if any."""
    username: str
    password: str


def find_credentials(text: str) -> list[UrlCredentials]:
    """Return the decoded credentials of each HTTP URL in `text`."""
    return [
        UrlCredentials(match["scheme"].lower(), match["host"], *map(unquote, match["userinfo"].partition(":")[::2]))
        for match in _find_url_matches(_URL, text)
    ]


def strip_credentials(text: str, scheme_prefix: str = "") -> str:
    """Return `text` without the credentials of the HTTP URLs whose scheme starts with `scheme_prefix`."""
    return _replace_url_matches(
        _URL,
        lambda match: match["scheme"] + match["host"] if match[0].lower().startswith(scheme_prefix) else match[0],
        text,
    )


def strip_query(url: str) -> str:
    """Return `url` without its query, which may contain a token."""
    return re.sub(r"^([^?#]*)\?[^#]*", r"\1", url)


def list_tokens(text: str, *, includes_file_paths: bool = False) -> list[str]:
    """Return the possible tokens of the HTTP URLs in `text`: queries, their long values, and random path segments.

    The path of a package's file or repository usually has a public hash, so it counts only with `includes_file_paths`.
    """
    tokens = []
    for match in _find_url_matches(_PATH_AND_QUERY, text):
        if query := match["query"]:
            values = (parameter.partition("=")[2] for parameter in query.split("&"))
            tokens += [query, *(value for value in values if len(value) >= _MIN_QUERY_VALUE_LENGTH)]
        if includes_file_paths or _is_index_url(match):
            tokens += re.findall(_TOKEN_SEGMENT, match["path"])
    return tokens


def has_secrets(text: str) -> bool:
    """Return whether an HTTP URL in `text` has credentials or a possible token."""
    return bool(find_credentials(text) or list_tokens(text))


def list_secrets(text: str) -> list[str]:
    """Return each password and token of the URLs in `text`, encoded and decoded, longest first.

    In an HTTP URL, a username without a password is a token.
    """
    secrets = set(list_tokens(text))
    for match in _find_url_matches(_USERINFO, text):
        username, _, password = match[0].partition(":")
        if password or text.endswith(("http://", "https://"), 0, match.start()):
            secrets.add(password or username)
    secrets.update(match["userinfo"].partition(":")[2] or match["userinfo"] for match in _find_url_matches(_URL, text))
    return sorted({*secrets, *map(unquote, secrets)} - {""}, key=len, reverse=True)


def mask_urls(text: str) -> str:
    """Return `text` with `***` for the credentials, the query and the path's tokens of each URL."""
    return _mask_tokens(
        _replace_url_matches(_USERINFO, "***", _replace_url_matches(_URL, r"\g<scheme>***@\g<host>", text))
    )


def redact_secrets(text: str, secrets: list[str]) -> str:
    """Return `text` without `secrets`, and without the credentials and the tokens of any URL."""
    text = _mask_tokens(strip_credentials(text))
    for secret in secrets:
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, "***")
    return text


def _is_index_url(match: re.Match[str]) -> bool:
    """Return whether the `match` of `_PATH_AND_QUERY` is neither a package's file nor a repository."""
    return "+" not in match["origin"].partition(":")[0] and not match["path"].rstrip(");:.").endswith(_FILE_SUFFIXES)


def _mask_tokens(text: str) -> str:
    def mask_match(match: re.Match[str]) -> str:
        path = re.sub(_TOKEN_SEGMENT, "***", match["path"]) if _is_index_url(match) else match["path"]
        return f"{match['origin']}{path}{'?***' if match['query'] else ''}"

    return _replace_url_matches(_PATH_AND_QUERY, mask_match, text)


def _find_url_matches(pattern: str, text: str) -> Iterable[re.Match[str]]:
    """Return the matches in `text` of `pattern`, which must match only in a URL."""
    return re.finditer(pattern, text) if "://" in text else ()


def _replace_url_matches(pattern: str, replacement: str | Callable[[re.Match[str]], str], text: str) -> str:
    """Return `text` with `replacement` for each match of `pattern`, which must match only in a URL."""
    return re.sub(pattern, replacement, text) if "://" in text else text
