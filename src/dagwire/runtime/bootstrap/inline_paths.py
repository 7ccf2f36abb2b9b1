"""The module search path of an inline task, whose interpreter has no dagwire of its own, or another version.

The runtime's cache entry has three directories:
- `packages` has only dagwire. It is `sys.path[0]`, where a stock task has its script's temporary directory.
- `fallback` has msgspec. It is searched last, and only if the environment has no usable msgspec.
- `libraries` has the private libraries of `optional_libraries`, and is never on `sys.path`.
"""

import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder

from dagwire.runtime.bootstrap.module_registry import (
    STANDARD_DIRECTORY,
    is_standard_module,
    load_package,
    remove_modules,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence, Set

PACKAGES_DIRECTORY, FALLBACK_DIRECTORY, LIBRARIES_DIRECTORY = "packages", "fallback", "libraries"


class InlinePaths:
    """The transition from the search path that `main` set for dagwire's imports to `task_paths`, the original one."""

    def __init__(self, task_paths: list[str]) -> None:
        self._packages_directory, self._task_paths = sys.path[0], task_paths
        self._runtime_directory = os.path.dirname(self._packages_directory)
        self._fallback_paths: list[str] = []
        self._shadowed_names: set[str] = set()

    def is_immutable(self, name: str, path: str) -> bool:
        """Return whether the module `name` at `path` belongs to dagwire or the interpreter, not to the environment."""
        return is_standard_module(name, path) or path.startswith(self._packages_directory + "/")

    def import_msgspec(self) -> None:
        """Import the environment's msgspec if it is compatible, and otherwise dagwire's copy."""
        if (spec := PathFinder.find_spec("msgspec", self._task_paths)) and spec.origin:
            if _try_load_msgspec(self._task_paths):
                return
            remove_modules("msgspec")
            self._shadowed_names.add("msgspec")
        self._fallback_paths = [f"{self._runtime_directory}/{FALLBACK_DIRECTORY}"]
        if not _try_load_msgspec(self._fallback_paths):
            sys.exit(f"dagwire: {sys.executable} cannot import msgspec. Install its latest release in that environment")

    def restore_task_paths(self) -> None:
        """Set the task's `sys.path`, and protect dagwire's later imports from any module that it shadows."""
        index = self._task_paths.index(STANDARD_DIRECTORY)
        if names := self._shadowed_names | find_shadowed_names(self._task_paths[:index], sys.stdlib_module_names):
            from dagwire.runtime.bootstrap.import_guard import ImportGuard

            ImportGuard(names, self._fallback_paths + self._task_paths[index:], self._runtime_directory).install_hook()
        sys.path[:] = [self._packages_directory, *self._task_paths, *self._fallback_paths]


def _try_load_msgspec(paths: list[str]) -> bool:
    """Import msgspec from `paths`, and return whether dagwire can use it."""
    from dagwire.optional_libraries import is_supported_version

    try:
        return is_supported_version("msgspec", getattr(load_package("msgspec", paths), "__version__", ""))
    except ImportError:  # such as a build for another Python, in a directory of PYTHONPATH
        return False


def find_shadowed_names(directories: "Sequence[str]", module_names: "Set[str]") -> set[str]:
    """Return those of the top-level `module_names` that an import would find in `directories` instead."""
    names: set[str] = set()
    for directory in directories:
        try:
            names.update(name.partition(".")[0] for name in os.listdir(directory))
        except OSError:
            continue
    names.discard("typing")  # the interpreter reads it from `sys.modules` whenever dagwire defines a generic class
    return {
        name
        for name in names & module_names
        if not (BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name))
        and (spec := PathFinder.find_spec(name, directories))
        and spec.origin  # a directory without `__init__.py` shadows nothing
    }
