"""Compilation of one function of an inline task, at its original lines and columns."""

import __future__

import ast
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CellType, FunctionType
from typing import Any, NoReturn, cast

from dagwire.errors import UsageError
from dagwire.protocol.inline import InlineFunction

_DEFINITION_TYPES = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


def compile_function(
    record: InlineFunction, lines: list[str], namespace: dict[str, Any], cells: Mapping[str, CellType]
) -> FunctionType:
    """Compile `record` from the `lines` of its file, with the globals `namespace` and the closure variables `cells`.

    Each default is None unless it is in `record.evaluated_defaults`. With invalid syntax, the function raises
    UsageError when it is called, so a helper that the task never calls has no effect.
    """
    try:
        statement = _parse_definition(record, lines)
        return _create_function(statement, record.path, namespace, cells)
    except SyntaxError as error:
        return _create_failing_function(record, error)


def run_global_definitions(record: InlineFunction, lines: list[str], namespace: dict[str, Any]) -> None:
    """Run only the imports and definitions in the body of `record`, if it declares one of the definitions `global`.

    A task passes such a definition to `multiprocessing` by name, so a child process that does not fork needs it too.
    """
    if record.is_lambda:
        return
    node = _parse_definition(record, lines)
    declarations = [statement for statement in node.body if isinstance(statement, ast.Global)]
    statements = [statement for statement in _iterate_statements(node.body) if isinstance(statement, _DEFINITION_TYPES)]
    global_names = {name for declaration in declarations for name in declaration.names}
    if any(getattr(statement, "name", None) in global_names for statement in statements):
        function: Any = ast.parse("def define_globals(): pass").body[0]
        function.body = [*declarations, *map(_suppress_exceptions, statements)]
        _create_function(function, record.path, namespace, {})()


def _iterate_statements(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield `statements`, except that a `try` or `with` statement is replaced with its body."""
    for statement in statements:
        yield from _iterate_statements(statement.body) if isinstance(statement, ast.Try | ast.With) else [statement]


def _suppress_exceptions(statement: ast.stmt) -> ast.stmt:
    """Return `statement` inside `try`, since it may use a local variable that only the task's process has."""
    handler = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
    return ast.fix_missing_locations(ast.copy_location(ast.Try([statement], [handler], [], []), statement))


def _parse_definition(record: InlineFunction, lines: list[str]) -> Any:
    """Return the `def` statement of `record`, or an assignment of its lambda, with placeholders for the defaults."""
    first_line, first_column, last_line, end_column = record.span
    selected_lines = lines[first_line - 1 : last_line]
    padding = "\n" * (first_line - 1)
    if record.is_lambda:
        encoded = "".join(selected_lines[:-1]).encode() + selected_lines[-1].encode()[:end_column]
        text = f"_lambda = ({padding}{' ' * first_column}{encoded[first_column:].decode()})"
    elif record.is_dedented:
        margin = selected_lines[0][:first_column]
        text = padding + "".join(line.removeprefix(margin) if line.strip(" \t\n") else "\n" for line in selected_lines)
    else:
        text = ("if True:" if first_column else "") + padding + "".join(selected_lines)
    statement: Any = ast.parse(text, record.path).body[0]
    if isinstance(statement, ast.If):
        statement = statement.body[0]
    if record.is_dedented and first_column:  # tracebacks show the original lines
        for child in ast.walk(statement):
            for name in vars(child).keys() & {"col_offset", "end_col_offset"}:
                setattr(child, name, getattr(child, name) + first_column)
    node = statement.value if record.is_lambda else statement
    replaced_nodes = {value for name, value in get_default_nodes(node).items() if name not in record.evaluated_defaults}
    for defaults in (node.args.defaults, node.args.kw_defaults):
        defaults[:] = [ast.copy_location(ast.Constant(None), old) if old in replaced_nodes else old for old in defaults]
    return statement


def _create_function(
    statement: Any, path: str, namespace: dict[str, Any], cells: Mapping[str, CellType]
) -> FunctionType:
    name = getattr(statement, "name", "_lambda")
    module = ast.Module([statement], [])
    if cells:  # a closure variable must be a local variable of an enclosing function
        declaration = "" if name in cells else f"global {name}; "  # omits the factory from each __qualname__
        module = ast.parse(f"def create_function({', '.join(cells)}): {declaration}return {name}")
        factory: Any = module.body[0]
        factory.body.insert(-1, statement)
    code = compile(module, path, "exec", __future__.annotations.compiler_flag, dont_inherit=True)
    local_names: dict[str, Any] = {}
    exec(code, namespace, local_names)
    if not cells:
        function: FunctionType = local_names[name]
        return function
    template = local_names["create_function"](*[None] * len(cells))
    if declaration:
        del namespace[name]
    own_cells = zip(template.__code__.co_freevars, template.__closure__ or (), strict=True)
    closure = tuple(cells.get(variable, cell) for variable, cell in own_cells)
    function = FunctionType(template.__code__, namespace, None, template.__defaults__, closure)
    function.__kwdefaults__, function.__annotations__ = template.__kwdefaults__, template.__annotations__
    function.__qualname__ = function.__name__
    return function


def _create_failing_function(record: InlineFunction, error: SyntaxError) -> FunctionType:
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    message = (
        f"{record.path}:{error.lineno} has syntax that Python {version}, of the task's environment, does not support "
        f"({error.msg}). Rewrite that line, or select a newer Python with python_version= or python="
    )

    def raise_syntax_error(*_: object, **__: object) -> NoReturn:
        raise UsageError(message)

    return cast(FunctionType, raise_syntax_error)


def get_default_nodes(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> dict[str, ast.expr]:
    """Return the default expressions of the function `node` by parameter name."""
    arguments = node.args
    positional = zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults), strict=False)
    keyword_only = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {parameter.arg: default for parameter, default in (*positional, *keyword_only) if default}


def set_defaults(function: FunctionType, defaults: Mapping[str, object]) -> None:
    """Replace the default values of the parameters of `function` that are in `defaults`."""
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    function.__defaults__ = tuple(map(defaults.get, names, values)) or None
    keyword_defaults = function.__kwdefaults__ or {}
    keyword_defaults.update({name: defaults[name] for name in keyword_defaults.keys() & defaults.keys()})


def apply_lru_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    """Return `function` with an empty cache. `parameters` are those of `functools.lru_cache`."""
    return functools.lru_cache(**parameters)(function)
