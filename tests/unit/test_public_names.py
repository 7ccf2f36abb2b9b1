"""Tests of the exports of `dagwire` and `dagwire.testing`, and of their code completion."""

import ast
import inspect
import itertools
import subprocess
import sys
import typing
from collections.abc import Generator
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace

import jedi
import pytest

import dagwire
import dagwire.testing

EXPECTED_NAMES = """
AirflowError AliasName ApprovalOptions Asset AssetAlias AssetCondition AssetEvent AssetLike AssetOrTime AssetRef
AsyncClient Bundle ChannelError Client Connection Context Cron Dag DagError DagOptions DagRun DagwireError DefaultArgs
Delta EventAsset Events FailTask GroupOptions HandlerOptions HumanInputOptions HumanResponse InletEvents InvalidValue Label Loop
LoopDecision NamedTaskOptions Node NotFoundError OutletEvent OutletEvents Param PartialTask PastEvents PokeReturnValue
PreviousTask RetryRule RunState RunType Schedule SensorDecorator SensorOptions SensorTask SensorWrapper
ShortCircuitDecorator ShortCircuitOptions ShortCircuitTask ShortCircuitWrapper SkipTask Task TaskCancelled
TaskDecorator TaskError TaskGroup TaskHandler TaskInstance TaskOptions TaskRef TaskStateName TaskWrapper Timetable
Trigger TriggerOptions TriggerRule TriggeringEvents UsageError get_client get_current_context literal storage_path
""".split()
PACKAGE_DIRECTORY = Path(dagwire.__file__).parent
EXPORTS = {name: getattr(module, name) for module in (dagwire, dagwire.testing) for name in module.__all__}
# Users receive instances of these classes and never call their constructors.
INTERNALLY_CONSTRUCTED = (
    "AsyncClient Client Context Loop PartialTask SensorTask ShortCircuitTask Task TaskGroup TaskRef".split()
)


def is_defined_in_dagwire(definition):
    return getattr(definition, "__module__", "").startswith("dagwire.")


@cache
def parse_module(module):
    return ast.parse(inspect.getsource(sys.modules[module]))


@cache
def build_type_namespace(module):
    """Return the globals of `module`, including the names that it imports only for type checkers."""
    scope = dict(vars(sys.modules[module]))
    for node in parse_module(module).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(ast.unparse(node.body), scope)
    return scope


def iter_public_methods(cls):
    """Yield the public methods, properties and operators of `cls`, including those inherited from dagwire classes."""
    for base in filter(is_defined_in_dagwire, cls.__mro__):
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                member = member.fget if isinstance(member, property) else member.func
            member = inspect.unwrap(member)
            if (
                inspect.isfunction(member)
                and is_defined_in_dagwire(member)
                and (name.endswith("__") or not name.startswith("_"))
            ):
                yield name, member


def iter_annotations(exported):
    """Yield each public annotation of `exported`, with the name of the module that contains it."""
    functions = [exported] if inspect.isfunction(exported) else []
    if isinstance(exported, type):
        for base in filter(is_defined_in_dagwire, exported.__mro__):
            fields = inspect.get_annotations(base)
            yield from ((fields[name], base.__module__) for name in fields if not name.startswith("_"))
        for name, function in iter_public_methods(exported):
            if name != "__init__" or exported.__name__ not in INTERNALLY_CONSTRUCTED:
                functions.append(function)
        # A Protocol's overloaded `__call__` has no implementation, so look the overloads up by name.
        call = SimpleNamespace(__module__=exported.__module__, __qualname__=f"{exported.__name__}.__call__")
        functions += typing.get_overloads(call)
    for function in functions:
        for overload in typing.get_overloads(function) or [function]:
            # The client supplies a call's `dispatcher`.
            yield from (
                (hint, overload.__module__) for name, hint in overload.__annotations__.items() if name != "dispatcher"
            )


def iter_classes(hint, module):
    if isinstance(hint, typing.ForwardRef):
        hint = hint.__forward_arg__
    if isinstance(hint, str):
        hint = eval(hint, build_type_namespace(module))
    origin, type_arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return
    if origin is Generator:  # a client call, of which only the result type is public
        type_arguments = type_arguments[-1:]
    if isinstance(hint, typing.TypeVar):
        type_arguments, module = [hint.__bound__], hint.__module__
    if isinstance(origin or hint, type):
        yield origin or hint
    for type_argument in hint if isinstance(hint, list) else type_arguments:
        yield from iter_classes(type_argument, module)


def test_public_modules_export_the_expected_names():
    assert dagwire.__all__ == EXPECTED_NAMES
    assert dagwire.testing.__all__ == ["Kit", "LogRecord", "RunResult", "TaskResult"]


def test_only_public_modules_define_dunder_all():
    paths = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if "__all__" in path.read_text()
    }
    assert paths == {"__init__.py", "airflow/__init__.py", "testing/__init__.py"}


def test_type_checking_imports_match_the_lazy_exports():
    imports = [node for node in ast.walk(parse_module("dagwire")) if isinstance(node, ast.ImportFrom)]
    static_imports = {(node.module, alias.name) for node in imports for alias in node.names} - {
        ("dagwire.version", "VERSION")
    }
    assert static_imports == {
        (f"dagwire.{module}", name) for module, names in dagwire._NAMES_BY_MODULE.items() for name in names.split()
    }
    assert sorted(name for _, name in static_imports) == EXPECTED_NAMES


def test_importing_dagwire_does_not_import_typing():
    code = "import sys, dagwire; print('typing' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-S", "-c", code], cwd=PACKAGE_DIRECTORY.parent, text=True)
        == "False\n"
    )


def test_every_class_in_a_public_signature_is_exported():
    referenced_classes = {
        cls
        for exported in EXPORTS.values()
        for hint, module in iter_annotations(exported)
        for cls in iter_classes(hint, module)
        if is_defined_in_dagwire(cls)
    }
    # The traversal covers properties, overloads, options, fields and the client's calls.
    assert {
        dagwire.Loop,
        dagwire.SensorWrapper,
        dagwire.DefaultArgs,
        dagwire.AliasName,
        dagwire.PreviousTask,
    } <= referenced_classes
    # These two classes only describe the signature of a user-defined function.
    unexported = {cls.__name__ for cls in referenced_classes if EXPORTS.get(cls.__name__) is not cls}
    assert unexported == {"_TakesAnything", "ContextBase"}


def get_docstring(name, exported):
    if typing.get_origin(exported):  # an alias, whose docstring is the statement after it
        (module,) = (module for module, names in dagwire._NAMES_BY_MODULE.items() if name in names.split())
        statements = itertools.pairwise(parse_module(f"dagwire.{module}").body)
        next_statement = next(
            next_statement
            for statement, next_statement in statements
            if ast.unparse(statement).startswith(f"{name}: TypeAlias")
        )
        return isinstance(next_statement, ast.Expr) and next_statement.value.value
    # Read the source, because a dataclass generates a docstring.
    statements = parse_module(exported.__module__).body
    return ast.get_docstring(next(node for node in statements if getattr(node, "name", "") == name))


def test_every_public_name_has_a_docstring():
    missing = [name for name, exported in EXPORTS.items() if not get_docstring(name, exported)]
    missing += [
        f"{cls.__name__}.{name}"
        for cls in EXPORTS.values()
        if isinstance(cls, type)
        for name, function in iter_public_methods(cls)
        if not name.startswith("_") and not function.__doc__
    ]
    assert missing == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("dag = Dag('d')\ndag.", {"task", "sensor", "task_group", "dag_id"}),
        ("def run_task(ctx: Context):\n    ctx.", {"ti", "client", "params", "defer"}),
        ("def run_task(ctx: Context):\n    ctx.client.", {"get_variable", "xcom_pull"}),
        ("def run_task(ctx: Context):\n    ctx.ti.", {"try_number", "map_index"}),
    ],
    ids=["dag", "ctx", "ctx.client", "ctx.ti"],
)
def test_jedi_completions_include_the_public_attributes(code, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(
        f"from dagwire import Context, Dag\n{code}",
        project=jedi.Project(tmp_path),
        environment=jedi.create_environment(sys.executable, safe=False),
    )
    assert expected <= {completion.name for completion in script.complete()}
