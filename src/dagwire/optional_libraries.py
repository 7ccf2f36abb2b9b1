"""Imports of the libraries that only some tasks need, which must coexist with any version that the project pins.

A bundle uses the project's copy if that version is compatible. Otherwise `pack` adds a private copy under
`dagwire._private`. The project never imports the private copy, and the private copy never imports the project's copies
of its dependencies.

An inline task always has the private copies, since its environment may change. It chooses at the first import.
"""

from __future__ import annotations

import builtins
import importlib
import marshal
import os
import sys
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from dagwire.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Sequence

PRIVATE_PACKAGE = "dagwire._private"
# Distribution names by import name.
DISTRIBUTIONS = {
    "croniter": "croniter",
    "dateutil": "python-dateutil",
    "jinja2": "jinja2",
    "jsonschema": "jsonschema",
    "pendulum": "pendulum",
}
TEMPLATE_LIBRARIES = frozenset(["dateutil", "jinja2", "pendulum"])
# Few templates use these, and Babel is 30 MB, so a bundle has them only if its project lists them.
_OPT_IN_DISTRIBUTIONS = {"babel": "babel", "yaml": "pyyaml"}

# The file, among an inline task's private copies, that has the lowest supported version of each library.
MINIMUM_VERSIONS_FILE = "minimum-versions"

used_libraries: set[str] = set()
# The launcher sets this variable, and a task's child processes inherit it.
_PRIVATE_DIRECTORY = os.environ.get("_DAGWIRE_LIBRARIES", "")
_private_names = (
    {name.partition(".")[0] for name in os.listdir(_PRIVATE_DIRECTORY)} if os.path.isdir(_PRIVATE_DIRECTORY) else set()
)


class MissingLibrary(UsageError):
    """An optional library that `pack` omitted because it detected no use of it."""


def import_library(module: str, *, required_by: str = "") -> Any:
    """Import `module` of an optional library. A dependency is imported from the same location as `required_by`."""
    library = required_by or module.partition(".")[0]
    used_libraries.add(library)
    if library in _private_names and not _has_supported_copy(library):
        if _PrivateLibraryFinder not in sys.meta_path:
            sys.meta_path.insert(0, _PrivateLibraryFinder)
        return _import_module(module)
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != library:
            raise
    if MINIMUM_VERSIONS_FILE in _private_names:
        distribution_name = (DISTRIBUTIONS | _OPT_IN_DISTRIBUTIONS)[library]
        raise MissingLibrary(f'this needs {library}. Add "{distribution_name}" to the task\'s environment')
    if distribution := _OPT_IN_DISTRIBUTIONS.get(library):
        raise MissingLibrary(
            f'this needs {library}. Add "{distribution}" to the project\'s dependencies, and pack again'
        )
    raise MissingLibrary(
        f"this needs {library}, which the bundle lacks, since its Dags had no use for it when it was packed. "
        f"Add {DISTRIBUTIONS[library]} to the project's dependencies, and pack again"
    )


def parse_release(version: str) -> tuple[int, ...]:
    """Return the leading numbers of `version`, such as (2, 9, 0) for "2.9.0.post0"."""
    release = version[: len(version) - len(version.lstrip("0123456789."))]
    return tuple(int(number) for number in release.split(".") if number)


def is_supported_version(library: str, version: str) -> bool:
    """Return whether an inline task's runtime can use `version` of the library with the import name `library`."""
    with open(f"{_PRIVATE_DIRECTORY}/{MINIMUM_VERSIONS_FILE}", "rb") as file:
        minimum_release: tuple[int, ...] = marshal.loads(file.read())[library]
    return parse_release(version) >= minimum_release


@cache
def _has_supported_copy(library: str) -> bool:
    """Return whether this is an inline task whose environment has a supported version of `library`."""
    if MINIMUM_VERSIONS_FILE not in _private_names:
        return False
    from importlib import metadata

    try:
        return is_supported_version(library, metadata.version(DISTRIBUTIONS[library]))
    except metadata.PackageNotFoundError:
        return False


def _resolve_module_name(name: str) -> str:
    return f"{PRIVATE_PACKAGE}.{name}" if name.partition(".")[0] in _private_names else name


def _import_module(name: str, package: str | None = None) -> ModuleType:
    return importlib.import_module(_resolve_module_name(name), package)


def _import_private(
    name: str, module_globals: Any = None, module_locals: Any = None, names: Sequence[str] = (), level: int = 0
) -> Any:
    """Implement `__import__` for the private copies, redirecting imports of private libraries to `dagwire._private`."""
    if level or _resolve_module_name(name) == name:
        if name == "importlib" and "import_module" in (names or ()):
            return SimpleNamespace(**vars(__import__(name, fromlist=names)) | {"import_module": _import_module})
        return __import__(name, module_globals, module_locals, names, level)
    module = __import__(_resolve_module_name(name), fromlist=names or ["__name__"])
    return module if names else sys.modules[_resolve_module_name(name.partition(".")[0])]


class _PrivateLibraryLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_private}
        super().exec_module(module)


class _PrivateLibraryFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        if name == PRIVATE_PACKAGE:
            package = ModuleSpec(name, None)
            package.submodule_search_locations = [_PRIVATE_DIRECTORY]
            return package
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{PRIVATE_PACKAGE}.") else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _PrivateLibraryLoader(name, spec.loader.path)
        return spec
