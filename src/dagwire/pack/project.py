"""The project that an entry script belongs to: its root, its settings, and where its dependencies are listed."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from dagwire.pack.errors import PackError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

    from packaging.specifiers import SpecifierSet

_SCRIPT_BLOCK = re.compile(r"^# /// script\s*$(?P<body>(?:\n#(?: .*)?$)*?)\n# ///\s*$", re.MULTILINE)
_LISTS = ("uv.lock", "pylock.toml", "pyproject.toml", "requirements.txt")


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """`[tool.dagwire]`. Patterns are written as in .gitignore."""

    include: list[str] = []
    exclude: list[str] = []
    extras: list[str] = []
    groups: list[str] = []
    preload: list[str] = []


@dataclass(frozen=True)
class Project:
    entry: Path
    root: Path
    pyproject: dict[str, Any]
    """The root's pyproject.toml, or the entry's PEP 723 block in the same shape."""
    dependencies: Path | None
    """A lock file, pyproject.toml, a requirements file, or the entry itself."""
    is_list_given: bool = False
    """Whether `dependencies` was named on the command line."""
    more: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The extras and the groups that the command line adds."""

    @property
    def extras(self) -> list[str]:
        return [*self.settings.extras, *self.more[0]]

    @property
    def groups(self) -> list[str]:
        return [*self.settings.groups, *self.more[1]]

    @property
    def uv_settings(self) -> tuple[Path, dict[str, Any]]:
        """The settings that uv reads in the project, and the folder that their paths start from."""
        start = workspace_root(self.root) or self.root
        for folder in (start, *start.parents):
            if (folder / "uv.toml").is_file():
                return folder, read_toml(folder / "uv.toml")
            if (found := _pyproject_in(folder).get("tool", {}).get("uv")) is not None:
                return folder, found
        return start, {}

    @property
    def settings(self) -> Settings:
        try:
            return msgspec.convert(self.pyproject.get("tool", {}).get("dagwire", {}), Settings)
        except msgspec.ValidationError as error:
            raise PackError(
                f"[tool.dagwire] takes the lists `include`, `exclude`, `extras`, `groups` and `preload`: {error}"
            ) from None

    @property
    def pythons(self) -> "SpecifierSet":
        from packaging.specifiers import SpecifierSet

        text = self.pyproject.get("project", {}).get("requires-python", "")
        try:
            return SpecifierSet(text)
        except (ValueError, TypeError):
            raise PackError(f"the project's requires-python is {text!r}; write a range, such as '>=3.11'") from None

    def patches_of(self, version: str) -> list[int]:
        """The patch levels of a minor version that the project allows."""
        pythons = self.pythons
        return [patch for patch in range(50) if f"{version}.{patch}" in pythons]

    def unmet(self, installed: Iterable["Distribution"], markers: dict[str, str] | None = None) -> list[str]:
        """The declared requirements that `installed` does not meet. Paths and options are passed over."""
        from packaging.requirements import InvalidRequirement, Requirement
        from packaging.utils import canonicalize_name

        versions = {canonicalize_name(each.name): each.version for each in installed if each.name}
        found = []
        for text in self.declared:
            try:
                wanted = Requirement(text.partition(" #")[0].rstrip(" \\"))
            except InvalidRequirement:
                continue
            version = versions.get(name := canonicalize_name(wanted.name))
            is_needed = name != "dagwire" and (not wanted.marker or wanted.marker.evaluate(markers))
            if is_needed and not (version and wanted.specifier.contains(version, prereleases=True)):
                found.append(str(wanted))
        return found

    @property
    def declared(self) -> list[str]:
        if self.dependencies and self.dependencies.suffix == ".txt":
            return self.dependencies.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        table = self.pyproject.get("project", {})
        lists = [table.get("optional-dependencies", {}).get(name, ()) for name in self.extras]
        lists += [self.pyproject.get("dependency-groups", {}).get(name, ()) for name in self.groups]
        return [each for listed in (table.get("dependencies", ()), *lists) for each in listed if isinstance(each, str)]

    @property
    def is_package(self) -> bool:
        return "build-system" in self.pyproject and self.pyproject.get("tool", {}).get("uv", {}).get("package", True)

    @property
    def import_paths(self) -> list[str]:
        """Relative to the root, in the order in which Python searches them."""
        folders = [self.entry.parent, self.root, self.root / "src"]
        return list(dict.fromkeys(each.relative_to(self.root).as_posix() for each in folders if each.is_dir()))


def find_project(
    entry: Path, requirements: Path | None = None, extras: Iterable[str] = (), groups: Iterable[str] = ()
) -> Project:
    project = _project_around(entry.parent.resolve() / entry.name, has_list=requirements is not None)
    listed = requirements.absolute() if requirements else project.dependencies
    return replace(project, dependencies=listed, is_list_given=bool(requirements), more=(tuple(extras), tuple(groups)))


def _project_around(entry: Path, *, has_list: bool) -> Project:
    if (block := _script_block(entry)) is not None:
        lock = entry.with_name(f"{entry.name}.lock")
        pyproject = {"project": block, "tool": block.get("tool", {})}
        return Project(entry, entry.parent, pyproject, lock if lock.is_file() else entry)
    for folder in entry.parents:
        pyproject = _pyproject_in(folder)
        lists = [folder / name for name in _LISTS if (folder / name).is_file()]
        table = pyproject.get("project", {})
        if not table.get("dependencies") and "dependencies" not in table.get("dynamic", ()):
            lists = [each for each in lists if each.name != "pyproject.toml"]
        if not has_list and not lists and pyproject.get("tool", {}).get("poetry", {}).get("dependencies"):
            raise PackError(f"{folder} lists its dependencies for Poetry only; export them, and pass -r FILE")
        if lists or "project" in pyproject or "dagwire" in pyproject.get("tool", {}):
            workspace = workspace_root(folder) if "project" in pyproject else None
            if workspace and (workspace / "uv.lock").is_file():
                lists = [workspace / "uv.lock"]
            return Project(entry, folder, pyproject, next(iter(lists), None))
        # A stray file in a home or temp folder must not make all of that folder the project.
        if (folder / ".git").exists() or folder.parent in (Path.home(), Path("/tmp"), Path("/")):
            break
    return Project(entry, entry.parent, {}, None)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise PackError(f"{path} is not valid TOML in UTF-8: {error}") from None


def read_source(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise PackError(f"{path} is not Python source in UTF-8: {error}") from None


def _script_block(entry: Path) -> dict[str, Any] | None:
    if not (match := _SCRIPT_BLOCK.search(read_source(entry))):
        return None
    try:
        return tomllib.loads("\n".join(line[2:] for line in match["body"].splitlines()))
    except ValueError as error:
        raise PackError(f"the `# /// script` block of {entry} is not valid TOML: {error}") from None


def _pyproject_in(folder: Path) -> dict[str, Any]:
    return read_toml(folder / "pyproject.toml") if (folder / "pyproject.toml").is_file() else {}


def workspace_root(member: Path) -> Path | None:
    for folder in member.parents:
        if (workspace := _pyproject_in(folder).get("tool", {}).get("uv", {}).get("workspace")) is not None:
            members, others = (
                {
                    path.resolve()
                    for pattern in workspace.get(key, ())
                    if Path(pattern).parts
                    for path in folder.glob(pattern)
                }
                for key in ("members", "exclude")
            )
            return folder if member in members - others else None
    return None
