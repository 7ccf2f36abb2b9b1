"""Construction of an inline task's `__main__` module from the `InlineBody` of the first frame.

Invariants:
- The module has the globals that the script of `@task.virtualenv` defines, and only those names of the Dag's module
  that the functions use.
- `__file__` is a temporary script that defines the same globals and does not call the task's function. The `spawn` and
  `forkserver` start methods of `multiprocessing` run it, so their processes can unpickle the functions.
- All functions exist before any value is unpickled, since values and functions may refer to each other.
"""

import atexit
import builtins
import functools
import io
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from types import CellType, FunctionType, ModuleType
from typing import Any

from msgspec import msgpack

from dagwire.errors import UsageError
from dagwire.protocol.inline import InlineBody, InlineModule
from dagwire.runtime.inline.functions import compile_function, run_global_definitions, set_defaults
from dagwire.runtime.log.sink import DeferredSink
from dagwire.runtime.log.stdlib_adapter import ConsoleRedirector
from dagwire.runtime.process import orphans

_SCRIPT = '''"""The globals of an inline task, for the processes that multiprocessing starts."""
__import__("dagwire.runtime.airflow_shim.install", fromlist=["is_inline_task"]).is_inline_task = True
__import__("dagwire.runtime.inline.body", fromlist=["restore_globals"]).restore_globals(globals(), {body!r})
'''
# Python closes a module's open files at exit only if the module itself is still alive.
_retained_modules: list[ModuleType] = []
explicit_preload: list[str] = []
"""The task's `preload` option, which the process's startup reads from its command."""


class _GuardedBuiltins(dict[str, Any]):
    """The builtins of a module, in which each name of `name_errors` raises NameError with its message."""

    def __init__(self, name_errors: dict[str, str]) -> None:
        super().__init__({name: value for name, value in vars(builtins).items() if name not in name_errors})
        self._name_errors = name_errors

    def __getitem__(self, name: str) -> Any:
        if name in self._name_errors:
            raise NameError(self._name_errors[name])
        return vars(builtins)[name]  # the task may have changed the builtins


def load_function(body: InlineBody) -> Callable[..., Any]:
    """Replace `__main__` with a new module that has the globals of `body`, and return the task's function."""
    module = ModuleType("__main__")
    module.__file__ = _write_script(body)
    _retained_modules.extend([sys.modules["__main__"], module])
    sys.modules["__main__"] = module
    if DeferredSink.current:  # the fork server has called `prepare_imports`
        DeferredSink.current.flush_records()
    else:
        prepare_imports(body.airflow_paths)
    # A stock task imports Airflow before its body runs, and the body may depend on the settings' side effects.
    if PathFinder.find_spec("airflow") and PathFinder.find_spec("airflow_local_settings"):
        import_module("airflow")
    import_explicit_modules(explicit_preload)
    return define_globals(vars(module), body)


def prepare_imports(airflow_paths: Iterable[str]) -> None:
    """Set the root logger as in a stock task, and add `airflow_paths` to `sys.path` if the environment has Airflow."""
    ConsoleRedirector.keeps_root_level = False  # a stock virtualenv task configures its own logging
    if PathFinder.find_spec("airflow"):
        sys.path += [path for path in airflow_paths if path not in sys.path]
    else:  # a stock task's root logger has handlers only if the import of Airflow has added them
        ConsoleRedirector.detach_default_handler()


def import_explicit_modules(names: Iterable[str]) -> None:
    """Import `names`, the task's `preload` option, so that a cold start has the modules that a fork inherits."""
    for name in names:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise UsageError(
                f"preload lists {name!r}, which the task's environment does not have. Install its package, "
                "or pass a preload= without it to the task"
            ) from None


def restore_globals(namespace: dict[str, Any], encoded_body: bytes) -> None:
    """Define the globals of the InlineBody `encoded_body` in `namespace`, in a child process of the task."""
    body = msgpack.decode(encoded_body, type=InlineBody)
    define_globals(namespace, body)
    record = next(record for record in body.functions if record.module_index == 0)
    run_global_definitions(record, linecache.getlines(record.path), namespace)


def _write_script(body: InlineBody) -> str:
    """Write the script for `body` to a private directory that is removed at exit, and return its path."""
    import tempfile

    pid = os.getpid()
    directory = tempfile.mkdtemp(prefix=orphans.format_directory_prefix(orphans.get_task_tag(pid)))
    tempfile.tempdir = None  # `mkdtemp` has cached the directory, and the task may still set TMPDIR

    @atexit.register
    def remove_directory() -> None:
        import shutil

        if os.getpid() == pid:
            shutil.rmtree(directory, ignore_errors=True)

    with open(path := f"{directory}/script.py", "w", encoding="ascii") as file:
        file.write(_SCRIPT.format(body=msgpack.encode(body)))
    return path


def define_globals(main_namespace: dict[str, Any], body: InlineBody) -> FunctionType:
    """Add the globals of `body` to `main_namespace`, and return the task's function."""
    lines_by_path = {path: io.StringIO(text).readlines() for path, text in body.sources.items()}
    for path, lines in lines_by_path.items():
        linecache.cache[path] = len(body.sources[path]), None, lines, path  # with no mtime, the file is never read
    for name in body.submodules:
        with suppress(ImportError):  # this Python lacks it, so its use raises AttributeError
            import_module(name)
    main_namespace.update(os=os, sys=sys, virtualenv_string_args=body.string_args)
    namespaces = [main_namespace, *({"__name__": module.name} for module in body.modules[1:])]
    for module, namespace in zip(body.modules, namespaces, strict=True):
        _import_names(module, namespace)
    cells: defaultdict[int, CellType] = defaultdict(CellType)
    functions = []
    for record in body.functions:
        own_cells = {name: cells[index] for name, index in record.cell_indexes.items()}
        namespace = namespaces[record.module_index]
        imported_names = dict(namespace)  # a `def` statement may assign to a global name
        functions.append(compile_function(record, lines_by_path[record.path], namespace, own_cells))
        namespace.update(imported_names)
    if body.values:
        _load_values(body.values, namespaces, cells, functions)
    # `pickle` finds a function by its name, which the Dag's module may not have as a global.
    for function in functions:
        name = function.__name__
        is_free = name not in vars(builtins) and name not in body.modules[0].name_errors
        if is_free and function.__module__ == main_namespace["__name__"]:
            main_namespace.setdefault(name, function)
    return functions[0]


def _import_names(module: InlineModule, namespace: dict[str, Any]) -> None:
    """Bind the imports of `module` in `namespace`. A name that cannot be bound raises NameError on access."""
    name_errors = dict(module.name_errors)
    for name, (module_name, attribute) in module.imports.items():
        try:
            namespace[name] = _import_attribute(module_name, attribute)
        except ImportError as error:
            name_errors[name] = (
                f"the name {name!r} cannot be imported in the task's environment, on Python {sys.version.split()[0]}: "
                f"{error}. Select an environment that has it, with requirements=, python_version= or python="
            )
    namespace["__builtins__"] = _GuardedBuiltins(name_errors) if name_errors else builtins


def _import_attribute(module_name: str, attribute: str) -> object:
    """Return `attribute` of the module `module_name` as a `from` statement would, or the module if it is empty."""
    if not attribute:
        return import_module(module_name)
    try:
        return getattr(__import__(module_name, fromlist=[attribute]), attribute)
    except AttributeError as error:
        raise ImportError(error) from None


def _load_values(
    values: bytes, namespaces: list[dict[str, Any]], cells: dict[int, CellType], functions: list[FunctionType]
) -> None:
    """Unpickle `values`, which is `InlineBody.values`, into `namespaces`, `cells` and `functions`."""
    import pickle

    class ValueUnpickler(pickle.Unpickler):
        def persistent_load(self, reference: int | str) -> object:
            return functions[reference] if isinstance(reference, int) else _import_attribute(*reference.split(":"))

    global_values, cell_values, defaults, attributes = ValueUnpickler(io.BytesIO(values)).load()
    for namespace, variables in zip(namespaces, global_values, strict=True):
        namespace.update(variables)
    for index, value in cell_values.items():
        cells[index].cell_contents = value
    for index, function_defaults in defaults.items():
        set_defaults(functions[index], function_defaults)
    for index, function_attributes in sorted(attributes.items(), reverse=True):  # inner wrappers first
        if wrapped := function_attributes.get("__wrapped__"):
            functools.update_wrapper(functions[index], wrapped)
        vars(functions[index]).update(function_attributes)
