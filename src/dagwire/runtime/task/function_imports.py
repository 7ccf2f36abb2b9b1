"""The leading imports of a task's function, which a fork server may have run before the task's values are decoded."""

from functools import partial
from itertools import takewhile
from types import CodeType, FunctionType, MethodType

from dagwire.runtime.forkserver.leading_imports import find_leading_imports
from dagwire.runtime.forkserver.tested_libraries import is_tested_module


def is_preloadable_in_bundle(name: str) -> bool:
    """Return whether `name` is tested, and is not of Airflow, which a bundle configures when a task imports it."""
    return is_tested_module(name) and name.partition(".")[0] != "airflow"


def get_function_code(function: object) -> CodeType | None:
    """Return the code that a call of `function` runs first, or None if it is not a function, method or `partial`."""
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    return function.__code__ if isinstance(function, FunctionType) else None


def list_function_imports(function: object) -> tuple[str, ...]:
    """Return the names that `function` imports from tested libraries before any other statement."""
    code = get_function_code(function)
    return tuple(takewhile(is_preloadable_in_bundle, find_leading_imports(code))) if code else ()
