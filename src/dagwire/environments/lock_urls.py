"""References that replace, in a lock file, the URLs that may contain a token.

Invariants:
- A reference is `dagwire-url:N/PATH`: the file at PATH relative to item N of `list_private_urls`. A final "?" means
  that item's query. `dagwire-url:N` is the item itself.
- The order of the items depends only on what a lock file's name covers, so a changed Connection keeps the lock valid.
"""

import posixpath
import re
from urllib.parse import urlsplit

from dagwire.environments.credentials import list_tokens, strip_credentials, strip_query
from dagwire.environments.requirements import read_requirements
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError

DIRECT_URL = r"(?:[^-].*?@\s*)??(https?://[^\s#]*?);?(?=$|[\s#])"
_INDEX_URL = r"""(?i)(?:-[\w-]+?[\s=]*)?["']?(?:[\w-]+=)?(https?://[^\s"']+)"""
_REFERENCE = r"dagwire-url:(\d+)(?:/([^?#]*)(\?)?)?(#.*)?"


def list_expanded_urls(spec: EnvironmentSpec) -> list[str]:
    """Return the direct URLs of `spec` whose path is not in its text, since a variable or an included file has it."""
    text = strip_credentials("\n".join(spec.requirements))
    return [url for url in _list_direct_urls(spec) if strip_query(url) not in text]


def list_private_urls(spec: EnvironmentSpec) -> list[str]:
    """Return the indexes and direct URLs of `spec`, without credentials. Each that a lock may contain is ""."""
    requirements = read_requirements(spec)
    declared_urls = set(map(strip_credentials, spec.declared_indexes))
    indexes = map(strip_credentials, spec.index_urls or ())
    urls = [
        url if url.lower().startswith("http") and (url not in declared_urls or list_tokens(url)) else ""
        for url in indexes
    ]
    lines = sorted({strip_credentials(line) for line in (*requirements.lines, *requirements.constraints)})
    texts = [*map(strip_credentials, requirements.options), *(line for line in lines if line.startswith("-"))]
    urls += [match[1] if list_tokens(match[1]) else "" for text in texts if (match := re.match(_INDEX_URL, text))]
    direct_urls, expanded_urls = _list_direct_urls(spec), list_expanded_urls(spec)
    return urls + [url if list_tokens(url, includes_file_paths=url in expanded_urls) else "" for url in direct_urls]


def create_reference(url: str, private_urls: list[str]) -> str:
    """Return the reference to the file `url` through one of `private_urls`, or `url` if none has its origin.

    Raises DagwireError if the result would have a query, or a token of `private_urls`.
    """
    location, separator, fragment = url.partition("#")
    if location in private_urls:
        return f"dagwire-url:{private_urls.index(location)}{separator}{fragment}"
    parts, references = urlsplit(location), []
    for index, base in enumerate(map(urlsplit, private_urls)):
        if base.netloc and (base.scheme, base.netloc.lower()) == (parts.scheme, parts.netloc.lower()):
            path = posixpath.relpath(parts.path or "/", base.path or "/")
            if parts.query in ("", base.query):
                references.append(f"dagwire-url:{index}/{path}{'?' if parts.query else ''}")
    reference = min(references, key=len, default=location)
    tokens = list_tokens("\n".join(private_urls))
    if reference.partition("?")[2] or any(token in reference for token in tokens):
        raise DagwireError(
            f"cannot lock {posixpath.basename(parts.path)}: its URL on {parts.hostname} has a "
            "query or a token that a worker cannot derive from the task's indexes. Use an index URL with a password "
            "and unsigned links, or pin the versions in requirements and move the Dag to a directory without lock files"
        )
    return reference + separator + fragment


def is_reference(url: str) -> bool:
    return bool(re.fullmatch(_REFERENCE, url))


def resolve_reference(url: str, private_urls: list[str]) -> str:
    """Return the URL that `url` denotes if it is a reference through `private_urls`, and otherwise `url`."""
    if not (match := re.fullmatch(_REFERENCE, url)):
        return url
    index, path, fragment = int(match[1]), match[2], match[4] or ""
    if index >= len(private_urls) or not private_urls[index]:
        raise DagwireError(
            "the lock file refers to an HTTP index that the task no longer has. Delete it, and run `dagwire lock` again"
        )
    if path is None:
        return private_urls[index] + fragment
    base = urlsplit(private_urls[index])
    path = posixpath.normpath(posixpath.join(base.path or "/", path))
    return base._replace(path=path, query=base.query if match[3] else "", fragment=fragment[1:]).geturl()


def _list_direct_urls(spec: EnvironmentSpec) -> list[str]:
    lines = map(strip_credentials, read_requirements(spec).lines)
    return sorted({match[1] for line in lines if (match := re.match(DIRECT_URL, line))})
