"""A temporary copy of a uv project. uv and build backends run in it, since they write into the source directory."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from dagwire.environments.projects.inputs import ProjectInputs, iterate_ancestors, iterate_source_files
from dagwire.pack.dependencies.relocation import copy_files, symlink_files
from dagwire.pack.errors import PackError

_BUILD_OUTPUT_SUFFIXES = (".py", ".so", ".dylib", ".a", ".o", ".c", ".cpp", ".lock")
_MAX_COPIED_DATA_SIZE = 2**20
_COPY_TIME = 10**9
"""The modification time of every copy, which distinguishes it from a file that a build wrote."""


class ProjectMirror:
    """The project's directories under `prefix`, each at its absolute path, so that relative paths still resolve."""

    def __init__(self, inputs: ProjectInputs, prefix: Path) -> None:
        self.prefix = str(prefix.resolve())
        files: dict[str, Path] = {}
        git_roots = {package.git_root for package in inputs.packages if package.git_root}
        directories = sorted({inputs.directory, *(package.directory for package in inputs.packages), *git_roots})
        for directory in directories:
            paths = (Path(directory, name) for name in iterate_source_files(directory))
            files |= {str(path)[1:]: path for path in paths if os.access(path, os.R_OK)}
        large_files = {name: files.pop(name) for name, path in [*files.items()] if _is_large_data_file(path)}
        copy_files(files, prefix)
        symlink_files(large_files, prefix)
        for name in files:
            os.utime(prefix / name, (_COPY_TIME, _COPY_TIME))
        for root in git_roots:
            self._link_git_directory(Path(root, ".git"))
        configuration_files = [Path(inputs.lock_path), *(Path(path, "pyproject.toml") for path in directories)]
        text = b"".join(path.read_bytes() for path in configuration_files if path.is_file())
        depth = max((len(parents) // len("../") for parents in re.findall(rb"(?:\.\./)+", text)), default=0)
        for directory in directories:
            for ancestor in islice(iterate_ancestors(directory), 1, depth + 1):
                with suppress(PermissionError):
                    self._link_files(ancestor, set(os.listdir(ancestor)) - {".git"})
            for ancestor in iterate_ancestors(directory):
                self._link_files(ancestor, {"uv.toml"})

    def get_copy_path(self, path: str | Path) -> Path:
        return Path(self.prefix + self.get_original_path(path))

    def get_original_path(self, path: str | Path) -> str:
        return os.path.normpath(path).removeprefix(self.prefix)

    def is_build_output(self, path: Path) -> bool:
        """Return whether the file `path` in the mirror was created or modified after the copy."""
        return path.stat().st_mtime != _COPY_TIME

    def _link_files(self, directory: str, names: set[str]) -> None:
        """Link each of `names` in `directory` that exists and has no copy."""
        for name in names:
            link = self.get_copy_path(f"{directory}/{name}")
            if os.path.exists(f"{directory}/{name}") and not os.path.lexists(link):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(f"{directory}/{name}")

    def _link_git_directory(self, git_directory: Path) -> None:
        """Copy the top-level files of `git_directory`, since `git describe` rewrites the index, and link the rest."""
        for path in git_directory.iterdir() if git_directory.is_dir() else [git_directory]:
            self.get_copy_path(path).parent.mkdir(exist_ok=True)
            if path.is_file():
                shutil.copyfile(path, self.get_copy_path(path))
            else:
                self.get_copy_path(path).symlink_to(path)


def _is_large_data_file(path: Path) -> bool:
    """Return whether `path` is too large to copy, and of a type that no build overwrites."""
    return path.suffix not in _BUILD_OUTPUT_SUFFIXES and path.stat().st_size > _MAX_COPIED_DATA_SIZE


@contextmanager
def open_mirror(inputs: ProjectInputs) -> Iterator[ProjectMirror]:
    """Yield a mirror of `inputs`. A PackError from the block is raised with the original paths in its message."""
    with tempfile.TemporaryDirectory(prefix="dagwire-") as prefix:
        mirror = ProjectMirror(inputs, Path(prefix))
        try:
            yield mirror
        except PackError as error:
            raise type(error)(str(error).replace(mirror.prefix, "")) from None
