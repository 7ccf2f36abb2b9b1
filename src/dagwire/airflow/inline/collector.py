"""Collection of the functions, imports and constants that an inline task's function uses.

Invariants:
- Code is sent as source text, and a variable as its current value. No decorator or module-level statement runs again,
  so a decorated function is sent as the wrapper that the decorator returned, with its closure.
- The pickle contains only plain data and standard-library types whose pickles load on every supported Python. It refers
  to a function by its index, and to an import by its module and attribute.
- A name whose value cannot be sent never fails the collection. It gets a message, which the runtime raises on access.
"""

import ast
import builtins
import contextlib
import functools
import inspect
import io
import logging
import pickle
import sys
import sysconfig
import warnings
from collections import deque
from pathlib import Path, PurePath
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from dagwire.airflow.inline.definitions import (
    FunctionDefinition,
    SourceFile,
    can_dedent,
    find_definition,
    find_free_names,
    find_hash_lines,
)
from dagwire.errors import UsageError
from dagwire.protocol.inline import InlineBody, InlineFunction, InlineModule
from dagwire.runtime.inline.functions import apply_lru_cache, get_default_nodes

_DATA_TYPES = {
    "builtins": "NoneType bool int float complex str bytes bytearray tuple list dict set frozenset range ellipsis",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "re": "Pattern RegexFlag",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_DATA_TYPE_NAMES = {(module, name) for module, names in _DATA_TYPES.items() for name in names.split()}
# The globals that `__main__` defines itself. The Dag module's values never replace them.
_MAIN_NAMES = frozenset(
    "__name__ __file__ __doc__ __spec__ __package__ __loader__ __builtins__ virtualenv_string_args".split()
)
_CONTEXT_DECORATORS = {
    "contextmanager.<locals>.helper": contextlib.contextmanager,
    "asynccontextmanager.<locals>.helper": contextlib.asynccontextmanager,
}
_CACHED_FUNCTION_TYPE: Any = type(functools.cache(len))
_MISSING = object()
_IMPORT_REMEDY = "Import it inside the function, and install its package in the task's environment if it has one"
_VALUE_REMEDY = "Create it inside the function, or pass its data as an argument"


class _UnsendableValue(Exception):
    """The message is a noun phrase for the value, and then a sentence with the remedy."""


class _ImportedValue(NamedTuple):
    """A placeholder that is unpickled as the `attribute` of `module`."""

    module: str
    attribute: str


def _is_importable(module_name: object) -> bool:
    """Return whether every inline task can import `module_name`."""
    parts = module_name.split(".") if isinstance(module_name, str) else [""]
    return parts[0] in sys.stdlib_module_names or (parts[0] == "dagwire" and parts[1:2] != ["airflow"])


def _find_import(value: object) -> tuple[str, str] | None:
    """Return the importable module and the attribute that `value`, a module, class or function, comes from."""
    if isinstance(value, ModuleType):
        return (value.__name__, "") if _is_importable(value.__name__) else None
    if not (isinstance(value, type) or inspect.isroutine(value)):
        return None
    module_name, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if module_name and _is_importable(module_name):
        # A private submodule, such as `pathlib._local`, may not exist in another version of Python.
        for candidate in (module_name.partition("._")[0], module_name):
            if getattr(sys.modules.get(candidate), name, None) is value:
                return candidate, name
    return None


def _find_import_statement(file: SourceFile, name: str, value: object) -> tuple[str, str] | None:
    """Return the importable module and the attribute of the `from` statement in `file` that bound `name` to `value`."""
    for node in file.import_nodes:
        for alias in node.names if _is_importable(node.module) else ():
            attribute = name if alias.name == "*" else alias.name
            is_bound = (alias.asname or attribute) == name
            if is_bound and getattr(sys.modules.get(str(node.module)), attribute, node) is value:
                return str(node.module), attribute
    return None


def _is_library_function(function: FunctionType) -> bool:
    path = Path(function.__code__.co_filename)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib")) or path.name.startswith("<frozen")


def get_parameter_defaults(function: FunctionType) -> dict[str, object]:
    """Return the default values of `function` by parameter name, ignoring `__wrapped__` and `__signature__`."""
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    return dict(zip(names, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})


class _ValuePickler(pickle.Pickler):
    """A pickler that adds the functions in a value to `collector`, and raises _UnsendableValue for other objects."""

    def __init__(self, file: io.BytesIO, collector: "BodyCollector") -> None:
        super().__init__(file, protocol=5)
        self._collector = collector

    def persistent_id(self, value: Any) -> object:
        if (type(value).__module__, type(value).__name__) in _DATA_TYPE_NAMES:
            return None
        if reference := value if type(value) is _ImportedValue else _find_import(value):
            return ":".join(reference)
        if isinstance(value, FunctionType) and value.__code__.co_qualname not in _CONTEXT_DECORATORS:
            return self._collector.add_function(value)
        return None

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if (value_type.__module__, value_type.__name__) in _DATA_TYPE_NAMES:
            return NotImplemented
        if isinstance(value, FunctionType):
            return _CONTEXT_DECORATORS[value.__code__.co_qualname], (vars(value)["__wrapped__"],)
        if isinstance(value, _CACHED_FUNCTION_TYPE):
            return apply_lru_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, logging.Logger):
            return logging.getLogger, (self._collector.get_logger_name(value),)
        if isinstance(value, PurePath) and _is_importable(value_type.__module__):
            return value_type, (str(value),)
        if inspect.isroutine(value) and isinstance(owner := getattr(value, "__self__", None), type):
            return getattr, (owner, value.__name__)  # a class method, such as the constructor of a pickled ZoneInfo
        if isinstance(value, ModuleType):
            raise _UnsendableValue(f"the module {value.__name__}, outside the standard library. {_IMPORT_REMEDY}")
        if isinstance(value, type):
            raise _UnsendableValue(f"the class {value.__qualname__}. Define or import it inside the function")
        raise _UnsendableValue(f"an object of type {value_type.__qualname__}. {_VALUE_REMEDY}")


class BodyCollector:
    """A collector of all that `function` uses. `serializer` names the pickling library that is a global of the body.

    The constructor raises UsageError if `function` itself cannot be sent.
    """

    def __init__(self, function: FunctionType, serializer: str) -> None:
        self.errors: list[str] = []
        """The message for each required name that cannot be sent."""
        self.hash_line_locations: list[str] = []
        """The path and line of each line that starts with `#` in a multi-line string of the task's function."""
        self.shadowed_builtins: set[str] = set()
        """The builtins that the task's function reads, as in a stock task, although the Dag file rebinds them."""
        self._function = function
        self._unwrapped: FunctionType = inspect.unwrap(function)
        if not isinstance(self._unwrapped, FunctionType):
            self._unwrapped = function
        self._preimported_names = {"os", "sys", "types", serializer}
        self._sources: dict[str, str] = {}
        self._submodules: set[str] = set()
        self._modules: list[InlineModule] = []
        self._module_indexes: dict[int, int] = {}
        self._global_values: list[dict[str, object]] = []
        self._cell_indexes: dict[int, int] = {}
        self._cell_values: dict[int, object] = {}
        self._functions: list[InlineFunction] = []
        self._function_indexes: dict[FunctionType, int] = {}
        self._function_errors: dict[FunctionType, _UnsendableValue] = {}
        self._defaults: dict[int, dict[str, object]] = {}
        self._attributes: dict[int, dict[str, object]] = {}
        self._pending: deque[tuple[FunctionType, FunctionDefinition]] = deque()
        self._add_module(self._unwrapped.__globals__)
        try:
            self.add_function(function)
            self.add_function(self._unwrapped)
        except _UnsendableValue as error:
            raise UsageError(f"{function.__name__}() cannot be sent to the task's environment: it is {error}") from None
        while self._pending:
            self._add_free_names(*self._pending.popleft())
        self._reject_ambiguous_builtins()

    def build_body(self, string_args: list[str], airflow_paths: list[str]) -> InlineBody:
        state = self._global_values, self._cell_values, self._defaults, self._attributes
        has_values = any((*self._global_values, self._cell_values, self._defaults, self._attributes))
        values = self._pickle_value(state) if has_values else b""
        submodules = sorted(self._submodules)
        return InlineBody(self._sources, self._modules, self._functions, values, submodules, string_args, airflow_paths)

    def get_logger_name(self, logger: logging.Logger) -> str:
        """Return the name of `logger` in the task's process, where the Dag's module is `__main__`."""
        return "__main__" if logger.name == self._modules[0].name else logger.name

    def add_function(self, function: FunctionType) -> int:
        """Return the index of `function`, adding it on the first call. Raise _UnsendableValue if that fails."""
        if function in self._function_errors:
            raise self._function_errors[function]
        if function in self._function_indexes:
            return self._function_indexes[function]
        code, is_own = function.__code__, function.__globals__ is self._unwrapped.__globals__
        if not is_own and _is_library_function(function):
            module_name = function.__globals__.get("__name__")
            raise _UnsendableValue(f"the function {code.co_qualname} of the library {module_name}. {_IMPORT_REMEDY}")
        file, node = definition = find_definition(function)
        self._sources[file.path] = file.text
        evaluated, is_dedented = [], False
        if function is self._unwrapped:
            evaluated, is_dedented = self._find_evaluated_defaults(definition), can_dedent(definition)
            self.hash_line_locations = [f"{file.path}:{line}" for line in find_hash_lines(definition)]
        span = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
        module_index, is_lambda = self._add_module(function.__globals__), isinstance(node, ast.Lambda)
        index = self._function_indexes[function] = len(self._functions)
        self._functions.append(InlineFunction(module_index, file.path, span, is_lambda, {}, evaluated, is_dedented))
        defaults = {name: value for name, value in get_parameter_defaults(function).items() if name not in evaluated}
        for name, value in defaults.items():
            if cause := self._diagnose_value(value):
                message = f"a function whose default for {name!r} refers to {cause}"
                raise self._function_errors.setdefault(function, _UnsendableValue(message))
        if defaults:
            self._defaults[index] = defaults
        if attributes := {name: value for name, value in vars(function).items() if not self._diagnose_value(value)}:
            self._attributes[index] = attributes
        self._pending.append((function, definition))
        return index

    def _reject_ambiguous_builtins(self) -> None:
        """Add an error for each of `shadowed_builtins` whose value in the Dag file another function reads."""
        module, global_values = self._modules[0], self._global_values[0]
        for name in sorted(self.shadowed_builtins & {*module.imports, *global_values}):
            module.imports.pop(name, None)
            global_values.pop(name, None)
            module.name_errors[name] = (
                f"{name!r} is a builtin in {self._unwrapped.__name__}(), as under @task.virtualenv, but a function "
                "that it uses reads the Dag file's global of that name. Rename that global"
            )
            self.errors.append(module.name_errors[name])

    def _add_module(self, namespace: dict[str, Any]) -> int:
        if id(namespace) not in self._module_indexes:
            self._module_indexes[id(namespace)] = len(self._modules)
            self._modules.append(InlineModule(str(namespace.get("__name__"))))
            self._global_values.append({})
        return self._module_indexes[id(namespace)]

    def _find_evaluated_defaults(self, definition: FunctionDefinition) -> list[str]:
        """Return the parameters whose defaults, such as `os.getenv("A")`, a stock task evaluates in its process."""
        function, file = self._unwrapped, definition.file
        enclosing_names = {
            name
            for code in file.code_objects
            if function.__code__.co_qualname.startswith(f"{code.co_qualname}.")
            for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        }
        shadowed_names = (vars(builtins).keys() - _MAIN_NAMES) & {*function.__globals__, *enclosing_names}
        stock_names = vars(builtins).keys() | _MAIN_NAMES | self._preimported_names
        evaluated_defaults = []
        for parameter, expression in get_default_nodes(definition.node).items():
            nodes = list(ast.walk(expression))
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            local_names = {node.arg for node in nodes if isinstance(node, ast.arg)}
            local_names |= {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
            is_multiline = expression.lineno != expression.end_lineno  # its strings may be dedented
            if (names or is_multiline) and names - local_names <= stock_names:
                evaluated_defaults.append(parameter)
                self.shadowed_builtins |= (names - local_names) & shadowed_names
                self._modules[0].imports.update({name: (name, "") for name in names & self._preimported_names})
        return evaluated_defaults

    def _add_free_names(self, function: FunctionType, definition: FunctionDefinition) -> None:
        """Add the global and closure variables that `function` reads."""
        record = self._functions[self._function_indexes[function]]
        module = self._modules[record.module_index]
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        nodes = list(ast.walk(definition.node))
        attribute_names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        # The `def` statement creates its own type parameters.
        own_names = {parameter.name for parameter in getattr(definition.node, "type_params", ())}
        own_names |= _MAIN_NAMES if record.module_index == 0 else {"__name__", "__builtins__"}
        nonlocal_names = {name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names}
        for name, is_required in find_free_names(function, definition.node).items():
            if name in own_names:
                continue
            cause = None
            try:
                value = self._read_variable(function, name, cells.get(name))
            except KeyError:
                value = None
                if name in cells:
                    cause = f"a closure variable that has no value. {_VALUE_REMEDY}"
                elif name not in self._preimported_names or record.module_index:
                    continue
                else:
                    module.imports[name] = name, ""
                    continue
            is_stock_name = function is self._unwrapped and name not in {function.__code__.co_name, *nonlocal_names}
            if is_stock_name and vars(builtins).get(name, value) is not value:
                self.shadowed_builtins.add(name)
                continue
            reference = _find_import_statement(definition.file, name, value) or _find_import(value)
            if reference:
                self._add_submodules(value, attribute_names)
            else:
                cause = cause or self._diagnose_variable(function, value, is_global=name not in cells)
            if name in cells and (not cause or name in nonlocal_names or name in function.__globals__):
                # An empty cell also raises NameError, and hides a global variable of the same name.
                index = self._cell_indexes.setdefault(id(cells[name]), len(self._cell_indexes))
                record.cell_indexes[name] = index
                if not cause:
                    self._cell_values[index] = _ImportedValue(*reference) if reference else value
            elif reference or (cause and name in self._preimported_names):
                module.imports[name] = reference or (name, "")
                continue
            elif not cause:
                self._global_values[record.module_index][name] = value
            if cause:
                message = (
                    f"{function.__code__.co_name}() at {record.path}:{record.span[0]} uses the name {name!r}, which "
                    f"cannot be sent to the task's environment: it refers to {cause}"
                )
                module.name_errors.setdefault(name, message)
                self.errors += [message] if is_required else []

    def _read_variable(self, function: FunctionType, name: str, cell: CellType | None) -> object:
        """Return the value of `name` for `function`, from `cell` or else its globals. Raise KeyError if it is unset."""
        value: Any = _MISSING
        with contextlib.suppress(ValueError, KeyError):
            value = function.__globals__[name] if cell is None else cell.cell_contents
        task_function = self._unwrapped
        # As in a stock task, the function's name denotes the function, and not the result of the task decorator.
        is_task_name = name == task_function.__code__.co_name and function.__globals__ is task_function.__globals__
        if is_task_name and (function is task_function or not isinstance(value, FunctionType)):
            return self._function
        if value is _MISSING:
            raise KeyError(name)
        # Airflow's task decorator replaces the module's `warnings` with a proxy.
        is_proxy = name == "warnings" and getattr(value, "warn_explicit", None) is warnings.warn_explicit
        return warnings if is_proxy else value

    def _add_submodules(self, value: object, attribute_names: set[str]) -> None:
        """If `value` is a package, add its imported submodules that `attribute_names` can reach."""
        for name in attribute_names if isinstance(value, ModuleType) else ():
            full_name = f"{vars(value)['__name__']}.{name}"
            if _is_importable(full_name) and (submodule := sys.modules.get(full_name)):
                self._submodules.add(full_name)
                self._add_submodules(submodule, attribute_names - {name})

    def _diagnose_variable(self, function: FunctionType, value: object, is_global: bool) -> str | None:
        """Return why `value`, which `function` reads from a variable, cannot be sent, or None."""
        if is_global and isinstance(value, FunctionType) and value is not self._function:
            namespace = getattr(inspect.unwrap(value), "__globals__", value.__globals__)
            if namespace is not function.__globals__ and value.__globals__ is not function.__globals__:
                return f"a function of the module {namespace.get('__name__')}. {_IMPORT_REMEDY}"
        return self._diagnose_value(value)

    def _diagnose_value(self, value: object) -> str | None:
        """Return why `value` cannot be sent, or None. This adds the functions that `value` contains."""
        try:
            self._pickle_value(value)
        except _UnsendableValue as error:
            return str(error)
        except UsageError as error:
            return f"a function with no usable source: {error}"
        except (RecursionError, pickle.PicklingError) as error:
            return f"a value that cannot be pickled ({error}). {_VALUE_REMEDY}"
        return None

    def _pickle_value(self, value: object) -> bytes:
        file = io.BytesIO()
        _ValuePickler(file, self).dump(value)
        return file.getvalue()
