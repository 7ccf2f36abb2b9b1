"""Lookup of the libraries that a task has imported, which determine the type of an unannotated value.

A warm task inherits the preloaded modules, and a cold task must decode the same values. A module that may be preloaded
therefore counts as imported, and is imported when a value depends on it.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

# The bundle's `preload` setting, and the operator's option.
preload_names: list[str] = []
# A function that returns the leading imports of the task's function.
list_task_imports: Callable[[], Iterable[str]] = tuple


def resolve_loaded_library(library: str) -> Any:
    """Return the module of `library`, or None. If it is not loaded, first import the modules that may be preloaded."""
    global list_task_imports
    if library not in sys.modules:
        names, list_task_imports = [*preload_names, *list_task_imports()], tuple
        for name in names:
            with suppress(Exception):  # a server fails to import it too, or it is an attribute of an imported module
                import_module(name)
    return sys.modules.get(library)
