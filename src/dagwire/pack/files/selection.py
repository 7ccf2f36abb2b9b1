"""Selection of the files to pack. Secrets and paths outside the project are omitted unless `include` names them."""

import glob
import json
import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from pathspec import GitIgnoreSpec

from dagwire.bundle_format import is_bundle
from dagwire.pack.dependencies.relocation import copy_files
from dagwire.pack.errors import PackError
from dagwire.pack.files.credentials import find_credential
from dagwire.pack.files.ignore_rules import IgnoreRules
from dagwire.pack.files.secret_files import contains_secret, has_secret_name, strip_backup_suffix
from dagwire.pack.project import Project

# Dependency lists may contain a private index's URL and password, and nothing reads them on the worker.
_BUILD_TIME_FILES = GitIgnoreSpec.from_lines(
    """
    *.py[co] /uv.lock /pylock.toml /pylock.*.toml *.py.lock /requirements*.txt /requirements*.lock /poetry.lock
    /pdm.lock /Pipfile /Pipfile.lock /pixi.lock
    """.split()
)
# Any other hidden file is listed, since a task might read it, as dlt reads .dlt/config.toml.
_HIDDEN_TOOL_FILES = GitIgnoreSpec.from_lines(
    """
    .git* .*ignore .*keep .*cache .*-version .pre-commit* .editorconfig .vscode .idea .devcontainer .circleci .DS_Store
    .coverage* .tox .nox .flake8 .pylintrc .ruff.toml .readthedocs* .hypothesis .ipynb_checkpoints .*.sw? .#* .hg .svn
    """.split()
)
_BUILD_OUTPUT = GitIgnoreSpec.from_lines("*.egg-info/ node_modules/ /build/ /dist/".split())
# A virtual environment and a conda environment.
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")
# No task reads these, so one that contains a credential is omitted without an error.
_DEVELOPMENT_ONLY = GitIgnoreSpec.from_lines(
    "tests/ /test/ docker-compose*.y*ml compose.y*ml compose.*.y*ml Dockerfile* *.dockerfile Makefile".split()
)


class _Omission(Enum):
    IGNORED = auto()
    UNLISTED = auto()
    """Hidden files, build output and build-time files, whose contents `pack` does not report."""


@dataclass
class FileSelection:
    files: dict[str, Path] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """The paths that Git ignores. A directory represents its contents if none of them is packed."""
    hidden: list[str] = field(default_factory=list)
    """Hidden files and directories that Git does not ignore, other than those of development tools."""

    def create_snapshot(self, directory: Path, omitted_names: Container[str]) -> None:
        """Point `files` at copies in `directory`, so that a concurrent build or edit cannot change what is packed."""
        files = {name: path for name, path in self.files.items() if name not in omitted_names}
        copy_files(files, directory)
        self.files = {name: directory / name for name in files}


class FileSelector:
    def __init__(self, project: Project, output: Path) -> None:
        self._project = project
        self._root = project.root
        self._output = output.resolve()
        self._include = GitIgnoreSpec.from_lines(project.settings.include)
        self._exclude = GitIgnoreSpec.from_lines(project.settings.exclude)
        self._ignore_rules = IgnoreRules(project.root)
        self._selection = FileSelection()
        self._errors: dict[str, str] = {}
        """The error message of each file that must be listed in `include` or `exclude`."""

    def select_files(self) -> FileSelection:
        self._visit_entries(self._root, "", parent_omission=None, ancestors={self._root})
        entry = self._project.entry
        name = entry.relative_to(self._root).as_posix()
        if not self._is_included_by_name(name):
            hint = "which Airflow would show. Keep it in a Connection"
            if contains_secret(entry):
                raise PackError(f"{entry} holds a private key, {hint}")
            if credential := find_credential(name, entry):
                raise PackError(f"{entry}:{credential.line_number} holds {credential.kind}, {hint}")
        self._errors.pop(name, None)
        self._raise_errors()
        self._selection.files[name] = entry
        hidden_files = (file for file in self._selection.files if "/." in f"/{file}")
        parents = {f"{parent}/" for file in hidden_files for parent in Path(file).parents}
        self._selection.hidden = [hidden_name for hidden_name in self._selection.hidden if hidden_name not in parents]
        return self._selection

    def add_wheel_files(self, wheel: Mapping[str, Path]) -> None:
        """Add the metadata and generated files of the project's `wheel`. Other code comes from the source tree."""
        source_prefixes = self._find_source_prefixes(wheel)
        for name, path in sorted(wheel.items()):
            source_names = [prefix + name for prefix in source_prefixes if (self._root / prefix / name).exists()]
            name = f"src/{name}" if (self._root / "src" / name.partition("/")[0]).exists() else name
            is_omitted = (self._root / name).exists() and path.suffix != ".so" and path.name != "_version.py"
            if is_omitted or name in self._selection.files or any(map(self._exclude.match_file, [name, *source_names])):
                continue
            is_accepted = ".dist-info/" in name or any(map(self._is_included_by_name, source_names))
            if is_accepted or self._check_contents(name, path, is_secret=has_secret_name(name)):
                self._selection.files[name] = path
        self._raise_errors()
        self._selection.ignored = [name for name in self._selection.ignored if name not in self._selection.files]

    def _find_source_prefixes(self, wheel: Mapping[str, Path]) -> set[str]:
        """Return the directories, such as `lib/`, from which the build copied the packages in `wheel`."""
        return {
            name[: separator.end()]
            for name in self._selection.files
            for separator in re.finditer("/", name)
            if "/" in (member := name[separator.end() :]) and member in wheel
        }

    def _raise_errors(self) -> None:
        if self._errors:
            lines = "".join(f"\n  {name} {error_message}" for name, error_message in self._errors.items())
            patterns = json.dumps([_escape_pattern(name) for name in self._errors], ensure_ascii=False)
            raise PackError(
                f"these files are not packed by default, and a task might behave differently without them:{lines}\n"
                f"Under [tool.dagwire], add each to `exclude` to leave it out, or to `include` to pack it for "
                f"everyone who can read the bundle: {patterns}"
            )

    def _visit_entries(
        self, directory: Path, prefix: str, *, parent_omission: _Omission | None, ancestors: set[Path]
    ) -> None:
        """Select the files in `directory`, a path without symbolic links whose name in the bundle is `prefix`."""
        for path in sorted(directory.iterdir()):
            is_directory, is_link = os.path.isdir(path), path.is_symlink()
            name = prefix + path.name + "/" * is_directory
            if self._exclude.match_file(name) or path.name in (".git", "__pycache__"):
                continue
            real_path = Path(os.path.realpath(path)) if is_link else path
            if is_directory and any(os.path.exists(real_path / marker) for marker in _ENVIRONMENT_MARKERS):
                continue
            omission = self._get_omission(name, path, parent_omission)
            is_included = self._include.match_file(name) or self._include.match_file(name.rstrip("/"))
            is_external = is_link and not real_path.is_relative_to(self._root)
            is_secret = has_secret_name(name) or (
                is_link and has_secret_name(self._get_relative_path(real_path) + "/" * is_directory)
            )
            if is_directory and os.path.exists(real_path / "airflow.cfg"):  # probably an AIRFLOW_HOME
                if not omission and not is_included:
                    self._selection.secrets.append(name)
                omission = _Omission.UNLISTED
            if not (parent_omission or is_secret or is_included) and self._is_listed_as_hidden(name, path):
                self._selection.hidden.append(name)
            if is_secret and not (
                self._include if is_directory and not is_external else self._is_included_by_name(name)
            ):
                self._selection.secrets.append(name)
            elif is_link and (reason := self._find_link_error(path, real_path, ancestors, is_included=is_included)):
                # Links to local checkouts are often ignored, and the project imports them all the same.
                is_ignored_code = omission is _Omission.IGNORED and not parent_omission and _is_importable(path)
                if not omission or is_ignored_code:
                    self._errors[name.rstrip("/")] = f"is a symbolic link to {os.readlink(path)}, {reason}"
                elif omission is _Omission.IGNORED:
                    self._selection.ignored.append(name)
            elif is_directory:
                self._visit_directory(real_path, name, _Omission.UNLISTED if is_secret else omission, ancestors)
            elif path.is_file() and real_path != self._output:
                if is_included or not omission:
                    self._select_file(name, real_path, is_included=is_included)
                elif omission is _Omission.IGNORED and not (os.access(real_path, os.R_OK) and is_bundle(real_path)):
                    self._selection.ignored.append(name)

    def _visit_directory(self, directory: Path, name: str, omission: _Omission | None, ancestors: set[Path]) -> None:
        files, ignored = self._selection.files, self._selection.ignored
        file_count, ignored_count = len(files), len(ignored)
        # A directory that is left out may still hold a file that `include` names.
        if self._include or not omission:
            self._visit_entries(directory, name, parent_omission=omission, ancestors=ancestors | {directory})
        if omission is _Omission.IGNORED and len(files) == file_count and _has_visible_entries(directory):
            ignored[ignored_count:] = [name]

    def _get_omission(self, name: str, path: Path, parent_omission: _Omission | None) -> _Omission | None:
        """Return why `path` is omitted unless `include` names it, or None if it is packed."""
        is_built = _BUILD_OUTPUT.match_file(name) and not self._ignore_rules.is_tracked(path)
        if is_built or "/." in f"/{name}" or _BUILD_TIME_FILES.match_file(name):
            return _Omission.UNLISTED
        return parent_omission or (_Omission.IGNORED if self._ignore_rules.is_ignored(path) else None)

    def _is_listed_as_hidden(self, name: str, path: Path) -> bool:
        is_hidden = path.name.startswith(".") and not _HIDDEN_TOOL_FILES.match_file(name)
        return is_hidden and not self._ignore_rules.is_ignored(path)

    def _find_link_error(self, link: Path, real_path: Path, ancestors: set[Path], *, is_included: bool) -> str | None:
        """Return why `link`, which resolves to `real_path`, is not followed."""
        if not os.path.exists(link):
            return "which does not resolve, so it can only be excluded"
        if any(ancestor.is_relative_to(real_path) for ancestor in ancestors):
            return "which contains the link, so it can only be excluded"
        if is_included:
            return None
        if not real_path.is_relative_to(self._root):
            return "which is outside the project"
        is_ignored = real_path.is_dir() and self._ignore_rules.is_ignored(real_path) and _has_visible_entries(real_path)
        return "which Git ignores" if is_ignored else None

    def _get_relative_path(self, real_path: Path) -> str:
        """Return `real_path` relative to its common ancestor with the project root."""
        return real_path.relative_to(os.path.commonpath([real_path, self._root])).as_posix()

    def _select_file(self, name: str, path: Path, *, is_included: bool) -> None:
        is_packed = self._check_contents(name, path, is_secret=has_secret_name(self._get_relative_path(path)))
        if is_packed and (is_included or not is_bundle(path)):
            try:
                name.encode()
            except UnicodeEncodeError:
                raise PackError(f"the name of {os.fsencode(path)!r} is not UTF-8; rename or exclude it") from None
            self._selection.files[name] = path

    def _check_contents(self, name: str, path: Path, *, is_secret: bool) -> bool:
        """Return whether the file at `path` may be packed. If not, record `name` as a secret or as an error."""
        if is_secret or contains_secret(path):
            error_message = None
        elif credential := find_credential(strip_backup_suffix(name), path):
            error_message = f"holds {credential.kind} on line {credential.line_number}"
        else:
            return True
        if self._is_included_by_name(name):
            return True
        if error_message and not _DEVELOPMENT_ONLY.match_file(name):
            self._errors[name] = error_message
        else:
            self._selection.secrets.append(name)
        return False

    def _is_included_by_name(self, name: str) -> bool:
        """Return whether an `include` pattern names the file itself. A directory's pattern does not cover secrets."""
        patterns = [pattern for pattern in self._project.settings.include if pattern.rpartition("/")[2].strip("*")]
        matches = [pattern for pattern in patterns if GitIgnoreSpec.from_lines([pattern]).match_file(name)]
        base_spec = GitIgnoreSpec.from_lines([pattern.rpartition("/")[2] for pattern in matches])
        return self._include.match_file(name) and base_spec.match_file(name.rpartition("/")[2])


def _is_importable(path: Path) -> bool:
    if not os.path.isdir(path):
        return path.suffix == ".py"
    return path.name.isidentifier() and any(any(path.glob(pattern)) for pattern in ("*.py", "*/__init__.py"))


def _has_visible_entries(directory: Path) -> bool:
    return any(name != "__pycache__" for name in glob.iglob("*", root_dir=directory))


def _escape_pattern(name: str) -> str:
    """Return a .gitignore pattern that matches only the path `name`."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", name)
