"""The ignore rules of a project, from Git inside a repository and from the .gitignore files elsewhere."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from dagwire.pack.errors import PackError


class IgnoreRules:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._read_ignore_specs = cache(_read_ignore_specs)
        self._tracked_paths: set[Path] = set()
        self._unignored_paths: set[Path] | None = None
        self._repository_root = next((path for path in (root, *root.parents) if (path / ".git").exists()), root)
        if (self._repository_root / ".git").exists() and shutil.which("git") and not self._load_git_listing():
            self._repository_root = root
        # Outer rules do not apply in an ignored directory.
        if self._unignored_paths is None and self._matches_gitignore(root):
            self._repository_root = root

    def is_tracked(self, path: Path) -> bool:
        """Return whether Git tracks `path` or, for a directory, any file in it."""
        return path in self._tracked_paths

    def is_ignored(self, path: Path) -> bool:
        if not path.is_relative_to(self._root):
            return False
        return self._matches_gitignore(path) if self._unignored_paths is None else path not in self._unignored_paths

    def _load_git_listing(self) -> bool:
        """Load the tracked and unignored paths from Git. Return whether the project is part of a repository."""
        ignored = _run_git(self._root, "check-ignore", "--quiet", ".")
        if ignored.returncode < 0 or (ignored.returncode > 1 and (self._repository_root / ".git/HEAD").exists()):
            raise _create_git_error(ignored)
        if ignored.returncode != 1:
            return False
        self._unignored_paths, repositories = set(), [self._root]
        for directory in repositories:
            listing = _run_git(directory, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
            if listing.returncode:  # a partial listing would make the other files look ignored
                raise _create_git_error(listing)
            for line in listing.stdout.split(b"\0")[:-1]:
                path = directory / os.fsdecode(line[2:])
                if path != directory and not path.is_symlink() and (path / ".git").exists():  # a submodule, or a clone
                    repositories.append(path)
                _add_path_and_parents(self._unignored_paths, path)
                if not line.startswith(b"?"):
                    _add_path_and_parents(self._tracked_paths, path)
        return True

    def _matches_gitignore(self, path: Path) -> bool:
        """Return whether the innermost .gitignore file with a matching pattern ignores `path`."""
        slash = "/" if path.is_dir() else ""
        decisions = (
            spec.check_file(path.relative_to(directory).as_posix() + slash).include
            for directory in path.parents
            if directory.is_relative_to(self._repository_root)
            for spec in self._read_ignore_specs(directory)
        )
        return next((decision for decision in decisions if decision is not None), False)


def _add_path_and_parents(paths: set[Path], path: Path) -> None:
    while path not in paths:
        paths.add(path)
        path = path.parent


def _run_git(directory: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    # A Git hook's variables would point Git at another directory's index.
    hook_variables = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    variables = {name: value for name, value in os.environ.items() if name not in hook_variables}
    return subprocess.run(["git", *arguments], cwd=directory, env=variables, capture_output=True, check=False)


def _create_git_error(process: subprocess.CompletedProcess[bytes]) -> PackError:
    stderr = process.stderr.decode(errors="replace").strip()
    return PackError(f"Git cannot say which files count (exit code {process.returncode}):\n{stderr}")


def _read_ignore_specs(directory: Path) -> list[GitIgnoreSpec]:
    files = (path for path in (directory / ".gitignore", directory / ".git/info/exclude") if path.is_file())
    return [GitIgnoreSpec.from_lines(path.read_text("utf-8-sig", "surrogateescape").splitlines()) for path in files]
