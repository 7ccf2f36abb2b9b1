"""Lock files of other tools, which uv cannot install: the command that exports each, and the versions that it holds."""

import json
import re
import shlex
from collections.abc import Iterable
from importlib.metadata import Distribution
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from dagwire.pack.errors import PackError
from dagwire.pack.project import Project, read_toml

# The other locks hold conda packages, whose names and versions need not be those of an index.
_VERIFIABLE_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock")
_FREEZE = "uv pip list --format freeze --exclude-editable --python {} > requirements.txt"


def check_source(project: Project) -> None:
    """Raise PackError if installing `project.dependencies` would ignore a lock file or Poetry's dependency table."""
    source, lock = project.dependencies, project.foreign_lock
    if lock is None:
        pyproject = project.root / "pyproject.toml"
        has_ignored_origin = source == pyproject and _has_poetry_origin(project)
        if has_ignored_origin or (source is None and project.poetry_dependencies):
            hint = _format_hint(project, project.root / "poetry.lock")
            raise PackError(f"{pyproject} lists its dependencies in [tool.poetry], which uv cannot read. {hint}")
    elif re.fullmatch(r"pylock\..+\.toml", lock.name):
        raise PackError(f"{lock.parent} has a named lock file and no pylock.toml; choose one, as in -r {lock}")
    elif source is None or source == lock or source.name == "pyproject.toml" or lock.name not in _VERIFIABLE_LOCKS:
        raise PackError(f"uv cannot install the versions that {lock} locks. {_format_hint(project, lock)}")


def check_locked_versions(project: Project, lock: Path, installed: Iterable[Distribution]) -> None:
    """Raise PackError if the project's export of `lock` installed another version or lacks a required package."""
    locked_versions = _read_versions(lock)
    missing_names = _read_required_names(project, lock)
    for distribution in installed:
        missing_names.discard(canonicalize_name(distribution.name))
        versions = locked_versions.get(canonicalize_name(distribution.name))
        if versions and canonicalize_version(distribution.version) not in map(canonicalize_version, versions):
            raise PackError(
                f"{project.dependencies} installs {distribution.name} {distribution.version}, but {lock.name} locks "
                f"{' or '.join(versions)}. {_format_hint(project, lock)}"
            )
    if missing_names:
        raise PackError(
            f"{project.dependencies} lacks {', '.join(sorted(missing_names))}, which the project requires. "
            f"{_format_hint(project, lock)}"
        )


def _has_poetry_origin(project: Project) -> bool:
    """Return whether [tool.poetry] takes a dependency of [project] from elsewhere than the default index."""
    return bool(project.pyproject.get("project", {}).get("dependencies")) and any(
        isinstance(entry, dict) and entry.keys() & {"source", "git", "path", "url"}
        for entry in project.poetry_dependencies.values()
    )


def _read_required_names(project: Project, lock: Path) -> set[str]:
    """Return the packages that Poetry or Pipenv installs on every platform. uv checks those of [project]."""
    if lock.name == "Pipfile.lock":
        entries = json.loads(lock.read_bytes())["default"].items()
        names = [name for name, entry in entries if entry.keys() <= {"version", "hashes", "index", "extras"}]
    elif lock.name == "poetry.lock" and not project.pyproject.get("project", {}).get("dependencies"):
        names = [
            name
            for name, entry in project.poetry_dependencies.items()
            if isinstance(entry, str) or (isinstance(entry, dict) and entry.keys() <= {"version", "source", "extras"})
        ]
    else:
        names = []
    return {str(canonicalize_name(name)) for name in names} - {"python", "dagwire"}


def _read_versions(lock: Path) -> dict[str, list[str]]:
    """Return the locked versions by package name. A lock may hold several, for different environment markers."""
    versions: dict[str, list[str]] = {}
    try:
        if lock.name == "Pipfile.lock":
            packages = [{"name": name, **entry} for name, entry in json.loads(lock.read_bytes())["default"].items()]
        else:
            packages = read_toml(lock).get("package", [])
        for package in packages:
            if "version" in package:
                versions.setdefault(canonicalize_name(package["name"]), []).append(package["version"].lstrip("="))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PackError(f"{lock} is not a valid lock file ({error!r}). Lock the project again") from None
    return versions


def _format_hint(project: Project, lock: Path) -> str:
    is_detected = lock.name in _VERIFIABLE_LOCKS and not project.has_requirements_option
    next_step = "pack again" if is_detected else "pack with -r requirements.txt"
    hint = f"Run this in {lock.parent}, then {next_step}:\n  {_get_export_command(project, lock.name)}"
    if is_detected and project.dependencies and "lock" in project.dependencies.name:
        return f"Delete {project.dependencies.name}. {hint}"
    return hint


def _get_export_command(project: Project, lock_name: str) -> str:
    """Return the shell command that writes the packages of the lock file to requirements.txt."""
    if lock_name == "poetry.lock":
        options = [*(f"--extras={name}" for name in project.extras), *(f"--with={name}" for name in project.groups)]
        poetry = ["uvx", "--with", "poetry-plugin-export", "poetry"]
        return shlex.join([*poetry, "export", *options, "--output", "requirements.txt"])
    if lock_name == "pdm.lock":
        options = [f"--group={name}" for name in (*project.extras, *project.groups)]
        options += [] if project.groups else ["--prod"]
        return shlex.join(["pdm", "export", *options, "--output", "requirements.txt"])
    if lock_name == "Pipfile.lock":
        return "pipenv requirements > requirements.txt"
    if lock_name == "pixi.lock":
        return f"pixi install --locked && {_FREEZE.format('.pixi/envs/default')}"
    # micromamba reads both of conda-lock's formats.
    create = ["micromamba", "create", "--yes", "--prefix", "./.conda-env", "--file", lock_name]
    return f"{shlex.join(create)} && {_FREEZE.format('./.conda-env')}"
