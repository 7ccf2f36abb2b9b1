"""Lookup of the pylock file that `dagwire lock` wrote for an environment.

A lock file's name is a hash of the inputs of its resolution, so changed requirements never find the old pins. The hash
covers no credential and no directory name, since both differ between machines. In a directory with any lock file, every
environment that can be locked must have one.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from dagwire.environments.credentials import strip_credentials, strip_query
from dagwire.environments.lock_urls import DIRECT_URL, is_reference, list_private_urls, resolve_reference
from dagwire.environments.requirements import read_requirements
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError

_LOCK_FILE_NAME = re.compile(r"pylock\.dagwire-[0-9a-f]{12}\.toml")
_ABSOLUTE_PATH = re.compile(r"""(?:^|(?<=[\s=@]))["']?(?:file://|(?=/))(/.*?)/?["']?(?=$|\s*;|\s+--|\[|#)""")
TASKS_TABLE = "[tool.dagwire]"
"""The last table of a lock file. It lists the tasks, so that their pins are found after their requirements change."""


def is_lockable(spec: EnvironmentSpec) -> bool:
    """Return whether `spec` has requirements to resolve, and they are the same in every run."""
    return bool(spec.lock_directory and not spec.python and not spec.project and read_requirements(spec).lines)


def find_lock_file(spec: EnvironmentSpec) -> str | None:
    """Return the path of the lock file of `spec`, or None if `spec` runs unlocked.

    Raises DagwireError if `spec.lock_directory` has lock files and none of them matches `spec`.
    """
    if not is_lockable(spec):
        return None
    if os.path.isfile(path := compute_lock_path(spec)):
        return path
    if list_lock_files(os.path.dirname(path)):
        raise DagwireError(describe_missing_lock(spec))
    return None


def describe_missing_lock(spec: EnvironmentSpec) -> str:
    return (
        f"the lock files are out of date: {spec.lock_directory} has none for this task's requirements, python_version "
        "and indexes. Run `dagwire lock` on the Dag directory, and deploy the pylock files with the Dags"
    )


def compute_lock_path(spec: EnvironmentSpec) -> str:
    """Return the path that the lock file of `spec` has if it exists."""
    requirements = read_requirements(spec)
    lines, constraints, options, indexes = (
        [*map(_remove_machine_data, texts)] for texts in (*requirements, spec.declared_indexes)
    )
    inputs = sorted(set(lines)), sorted(set(constraints)), options, indexes, spec.python_version
    digest = hashlib.sha256(ascii(inputs).encode()).hexdigest()
    return f"{spec.lock_directory}/pylock.dagwire-{digest[:12]}.toml"


def list_lock_files(directory: str) -> list[str]:
    """Return the paths of the files that `dagwire lock` wrote in `directory`."""
    return [f"{directory}/{name}" for name in sorted(filter(_LOCK_FILE_NAME.fullmatch, os.listdir(directory)))]


def read_locked_packages(path: str) -> bytes:
    """Return the part of the lock file `path` that determines the installation, for use in a cache key."""
    with open(path, "rb") as file:
        return file.read().replace(b"\r\n", b"\n").partition(f"\n{TASKS_TABLE}\n".encode())[0]


def load_lock_file(path: str, spec: EnvironmentSpec, *, needs_urls: bool = True) -> dict[str, Any]:
    """Return the pylock document at `path`, with each local file's absolute path and each remote file's whole URL.

    A file outside the Dag directory does not move with the lock file, so the paths that `spec` names are searched too.
    Unless `needs_urls` is true, a package with references keeps only its version, so `spec` need not have its indexes.
    """
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
    except ValueError as error:
        raise DagwireError(f"{path} is not valid TOML: {error}. Delete it, and run `dagwire lock` again") from None
    document.pop("tool", None)
    requirements = read_requirements(spec)
    lines = [*requirements.lines, *requirements.options, *(spec.index_urls or ())]
    lines += os.environ.get("UV_FIND_LINKS", "").split(",")
    named_paths = [unquote(match[1]) for line in lines for match in _ABSOLUTE_PATH.finditer(line)]
    direct_urls = index_direct_urls(requirements.lines)
    private_urls = list_private_urls(spec)
    for package in document.get("packages", ()):
        if not needs_urls and any(is_reference(source.get("url", "")) for source in iterate_sources(package)):
            for key in ("wheels", "sdist", "archive"):
                package.pop(key, None)
        if "url" in (archive := package.get("archive", {})):
            url, separator, fragment = archive["url"].partition("#")
            archive["url"] = direct_urls.get(url, url) + separator + fragment
        for source in iterate_sources(package):
            if "url" in source:
                source["url"] = resolve_reference(source["url"], private_urls)
            if "path" in source:
                name = os.path.basename(source["path"])
                candidates = [os.path.normpath(os.path.join(os.path.dirname(path), source["path"]))]
                for named_path in named_paths:
                    candidates += [f"{named_path}/{name}", f"{named_path}/{package['name']}/{name}"]
                    candidates += [named_path] if os.path.basename(named_path) == name else []
                if source.get("hashes"):  # the path may go up to the root, and this checkout's depth may differ
                    candidates.append(os.path.normpath(f"/{source['path']}"))
                source["path"] = next(filter(os.path.exists, candidates), candidates[0])
    return document


def index_direct_urls(lines: list[str]) -> dict[str, str]:
    """Return the HTTP URL of each direct requirement in `lines`, keyed by that URL without its query.

    A lock file has the key, since a query may contain a token. URLs that differ only in their queries are omitted.
    """
    urls = {match[1] for line in lines if (match := re.match(DIRECT_URL, strip_credentials(line)))}
    keys = [*map(strip_query, urls)]
    return {key: url for key, url in zip(keys, urls, strict=True) if keys.count(key) == 1}


def iterate_sources(package: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield each table of the pylock entry `package` that has a `url` or a `path`."""
    yield from package.get("wheels", ())
    yield from (package[key] for key in ("sdist", "archive", "directory", "vcs") if key in package)


def _remove_machine_data(line: str) -> str:
    """Return `line` without credentials, and with each absolute path reduced to its last component."""
    return _ABSOLUTE_PATH.sub(lambda match: "/" + os.path.basename(match[1]), strip_credentials(line))
