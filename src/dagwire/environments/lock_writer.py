"""Creation of the pylock files of `dagwire lock`.

A file's content depends only on the resolution and the names of its tasks. It has no secret and no absolute path,
and it is valid on every platform, since workers may differ from the machine that writes it.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w

from dagwire.environments.credentials import list_tokens, strip_query
from dagwire.environments.installation.packages import resolve_requirements
from dagwire.environments.installation.uv import open_uv
from dagwire.environments.installer_settings import is_pip_selected
from dagwire.environments.interpreters import find_interpreter
from dagwire.environments.lock_files import (
    TASKS_TABLE,
    compute_lock_path,
    index_direct_urls,
    iterate_sources,
    list_lock_files,
    load_lock_file,
)
from dagwire.environments.lock_urls import create_reference, list_expanded_urls, list_private_urls
from dagwire.environments.requirements import read_requirements
from dagwire.environments.spec import EnvironmentSpec, OutputHandler
from dagwire.errors import DagwireError
from dagwire.pack.errors import PackError
from dagwire.pack.project import read_toml

_HEADER = "# Written by `dagwire lock`. Do not edit or rename this file.\n"
_OLDEST_PYTHON_MINOR = 11


def build_lock_text(
    spec: EnvironmentSpec, task_names: list[str], report_output: OutputHandler, *, should_upgrade: bool
) -> str:
    """Resolve `spec`, which the tasks in `task_names` use, and return its lock file's content.

    Unless `should_upgrade` is true, the pins of those tasks' previous lock file are kept where they still fit.
    """
    path = compute_lock_path(spec)
    previous_path = None if should_upgrade else _find_previous_lock(path, task_names)
    previous_lock = load_lock_file(previous_path, spec, needs_urls=False) if previous_path else None
    document = _resolve_universally(spec, previous_lock, report_output)
    _prefer_remote_files(document, spec, report_output)
    private_urls = list_private_urls(spec)
    direct_urls = {*index_direct_urls(read_requirements(spec).lines).values()} - {*list_expanded_urls(spec)}
    for package in document.get("packages", ()):
        _remove_tokens(package, private_urls, direct_urls)
        _make_paths_relative(package, os.path.dirname(path))
    _reject_remaining_tokens(document, spec)
    return f"{_HEADER}{tomli_w.dumps(document)}\n{TASKS_TABLE}\n{tomli_w.dumps({'tasks': task_names})}"


def write_lock_file(path: str, text: str) -> bool:
    """Replace the file `path` atomically, unless it already contains `text`. Return whether it was replaced."""
    if os.path.isfile(path) and Path(path).read_text(encoding="utf-8-sig", errors="replace") == text:
        return False
    temporary_path = Path(f"{path}.{os.getpid()}.tmp")
    try:
        temporary_path.write_text(text, encoding="utf-8")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return True


def _find_previous_lock(path: str, task_names: list[str]) -> str | None:
    """Return `path` if it exists, or else the lock file in its directory that lists one of `task_names`."""
    if os.path.isfile(path):
        return path
    for candidate in list_lock_files(os.path.dirname(path)):
        if set(task_names) & set(read_toml(Path(candidate)).get("tool", {}).get("dagwire", {}).get("tasks", ())):
            return candidate
    return None


def _resolve_universally(
    spec: EnvironmentSpec, previous_lock: dict[str, Any] | None, report_output: OutputHandler
) -> dict[str, Any]:
    """Resolve `spec` for all platforms, and for the widest range of Python versions that has a solution.

    Without `python_version` a task uses the worker's Python, which may be older or newer than this one.
    """
    errors = []
    for version in _iterate_lower_bounds(spec, report_output):
        arguments = [f"--python-version={version}"]
        try:
            return resolve_requirements(
                spec, None, _discard_output, is_universal=True, previous_lock=previous_lock, arguments=arguments
            )
        except PackError as error:
            if "No solution found" not in str(error):
                raise
            errors.append(error)
    raise errors[-1]


def _iterate_lower_bounds(spec: EnvironmentSpec, report_output: OutputHandler) -> Iterator[str]:
    """Yield the Python versions from which to resolve `spec`, oldest first."""
    if re.fullmatch(r"3(\.\d+){1,2}", spec.python_version or ""):  # this machine need not have that Python
        yield str(spec.python_version)
        return
    if not spec.python_version:
        yield f"3.{_OLDEST_PYTHON_MINOR}"
    _, minor, patch = find_interpreter(spec, report_output).version
    if spec.python_version:
        yield f"3.{minor}"
    else:
        newest_minor = max(minor, sys.version_info.minor)
        yield from (f"3.{number}" for number in range(_OLDEST_PYTHON_MINOR + 1, newest_minor + 1))
    if minor >= sys.version_info.minor or spec.python_version:
        yield f"3.{minor}.{patch}"


def _prefer_remote_files(document: dict[str, Any], spec: EnvironmentSpec, report_output: OutputHandler) -> None:
    """Replace the files in `document` from a local index of pip's settings, if a remote index has identical ones.

    Such a directory may be missing on a worker, and usually has the wheels of one platform only.
    """
    local_packages = [package for package in document["packages"] if any(map(_is_local, package.get("wheels", ())))]
    if not (local_packages and is_pip_selected(spec)):
        return
    with suppress(PackError):  # a package exists only in a local index
        remote_document = _resolve_universally(spec._replace(uses_local_indexes=False), document, report_output)
        for package, remote_package in product(local_packages, remote_document["packages"]):
            digests, remote_digests = _list_digests(package), _list_digests(remote_package)
            if package["name"] == remote_package["name"] and None not in digests and digests <= remote_digests:
                for key in ("index", "sdist", "wheels"):
                    package.pop(key, None)
                    package.update({key: remote_package[key]} if key in remote_package else {})


def _is_local(source: dict[str, Any]) -> bool:
    return "path" in source or source["url"].startswith("file:")


def _list_digests(package: dict[str, Any]) -> set[str | None]:
    return {source.get("hashes", {}).get("sha256") for source in iterate_sources(package)}


def _discard_output(line: str) -> None:
    """Ignore uv's `line`. A failed attempt is not an error unless it is the last, whose PackError has the lines."""


def _remove_tokens(package: dict[str, Any], private_urls: list[str], direct_urls: set[str]) -> None:
    """Rewrite the URLs of the pylock entry `package` so that none reveals a query or one of `private_urls`.

    `load_lock_file` restores the query of each of `direct_urls`. No installation reads `index`.
    """
    index_url = package.get("index", "")
    private_hosts = {urlsplit(url).hostname for url in private_urls if url}
    if list_tokens(index_url) or urlsplit(index_url).hostname in private_hosts:
        del package["index"]
    for source in iterate_sources(package):
        if source is package.get("archive") and source.get("url", "").partition("#")[0] in direct_urls:
            source["url"] = strip_query(source["url"])
        elif source.get("url", "").startswith("http"):
            source["url"] = create_reference(source["url"], [] if "vcs" in package else private_urls)


def _reject_remaining_tokens(document: dict[str, Any], spec: EnvironmentSpec) -> None:
    """Raise DagwireError if a URL in `document` has a token of an index that pip's or uv's own settings name."""
    with open_uv(spec, None, _discard_output, reads_lines=True) as uv:
        tokens = set(uv.tokens)
    for package in document.get("packages", ()):
        for url in (urlsplit(source.get("url", "")) for source in iterate_sources(package)):
            if url.scheme.startswith("http") and tokens.intersection(url.path.split("/")):
                raise DagwireError(
                    f"cannot lock {package['name']}: the path of its index on {url.hostname}, which pip's or uv's "
                    "settings name, may contain a token. Put that index's URL in a Connection, and list it in the "
                    "task's index_urls_from_connection_ids"
                )


def _make_paths_relative(package: dict[str, Any], directory: str) -> None:
    """Rewrite each local path and `file:` URL of the pylock entry `package` as a path relative to `directory`."""
    if package.get("index", "").startswith(("file:", "/")):
        del package["index"]
    for source in iterate_sources(package):
        if source.get("url", "").startswith("file:") and source is not package.get("vcs"):
            source["path"] = unquote(urlsplit(source.pop("url")).path)
        if os.path.isabs(source.get("path", "")):
            source["path"] = os.path.relpath(source["path"], directory)
