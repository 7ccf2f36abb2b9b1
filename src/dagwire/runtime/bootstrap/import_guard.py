"""Isolation of dagwire's imports from an inline task's modules that have the same names.

Invariants:
- The task's code and its libraries import what they would import without dagwire, and `sys.modules` holds that module.
- An `import` statement in dagwire or in the standard library gets the internal module: the standard one, or dagwire's
  copy of msgspec.
- Nothing is installed unless a name is shadowed.
"""

import builtins
import sys
import threading
from collections.abc import Collection
from types import ModuleType
from typing import Any

from dagwire.runtime.bootstrap.module_registry import is_standard_module, load_package, remove_modules


class ImportGuard:
    """A replacement for `__import__` that separates the internal modules in `names` from the task's.

    `internal_paths` is the search path of the internal modules, and `runtime_directory` contains dagwire's files.
    """

    def __init__(self, names: Collection[str], internal_paths: list[str], runtime_directory: str) -> None:
        self._names, self._internal_paths, self._runtime_prefix = names, internal_paths, runtime_directory + "/"
        self._original_import = builtins.__import__
        self._internal_modules: dict[str, ModuleType] = {}
        self._swapped_names: set[str] = set()
        self._lock = threading.RLock()

    def install_hook(self) -> None:
        for name in self._names:
            self._internal_modules |= remove_modules(name)
        builtins.__import__ = self._import_module

    def _import_module(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        package = ((globals or {}).get("__package__") or "" if level else name).partition(".")[0]
        arguments = name, globals, locals, fromlist, level
        # C code passes a list, and then reads `sys.modules`. `pickle` imports the task's modules in this way.
        if package not in self._names or type(fromlist) is list or not self._is_internal(globals or {}):
            return self._original_import(*arguments)
        with self._lock:
            if package in self._swapped_names:
                return self._original_import(*arguments)
            module = None if level else self._internal_modules.get(name)
            if module and all(hasattr(module, attribute) for attribute in fromlist or ()):
                return module if fromlist else self._internal_modules[package]
            return self._import_internal_module(package, arguments)

    def _is_internal(self, module_globals: dict[str, Any]) -> bool:
        name, path = str(module_globals.get("__name__")), str(module_globals.get("__file__"))
        is_shared_msgspec = name.partition(".")[0] == "msgspec" and "msgspec" not in self._names
        return is_shared_msgspec or is_standard_module(name, path) or path.startswith(self._runtime_prefix)

    def _import_internal_module(self, package: str, arguments: tuple[Any, ...]) -> Any:
        """Call `__import__` with `arguments` while `sys.modules` holds the internal modules of `package`."""
        task_modules = remove_modules(package)
        sys.modules.update(remove_modules(package, self._internal_modules))
        self._swapped_names.add(package)
        try:
            load_package(package, self._internal_paths)
            return self._original_import(*arguments)
        finally:
            self._swapped_names.remove(package)
            self._internal_modules |= remove_modules(package)
            sys.modules.update(task_modules)
