"""Queries and edits of the loaded modules that an inline task's startup needs."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

STANDARD_DIRECTORY = os.path.dirname(os.__file__)


def is_standard_module(name: str, path: str) -> bool:
    """Return whether the module `name`, loaded from `path`, is part of the standard library."""
    return name.partition(".")[0] in sys.stdlib_module_names and path.startswith(STANDARD_DIRECTORY)


def remove_modules(package: str, modules: "dict[str, ModuleType]" = sys.modules) -> "dict[str, ModuleType]":
    """Remove `package` and its submodules from `modules`, and return them."""
    return {name: modules.pop(name) for name in list(modules) if name.partition(".")[0] == package}


def load_package(name: str, paths: "list[str]") -> "ModuleType":
    """Import the top-level module `name` from `paths` instead of `sys.path`, unless it is already imported."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    if name not in sys.modules:
        if not (spec := PathFinder.find_spec(name, paths)) or not spec.loader:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        try:
            spec.loader.exec_module(sys.modules.setdefault(name, module_from_spec(spec)))
        except BaseException:
            remove_modules(name)
            raise
    return sys.modules[name]
