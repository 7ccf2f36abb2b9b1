"""The modules that a task's fork server imports: those of its `preload` option, and its function's leading imports."""

import ast
import builtins
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from dagwire.airflow.option_selection import format_task_label, parse_preload_option
from dagwire.errors import UsageError
from dagwire.host.warm.preload_request import PreloadRequest

# A default expression can call these without any effect on a later import.
_PURE_CALLS = frozenset(
    "os.getenv os.environ.get os.path.join bool dict float frozenset int list range set str tuple".split()
)
# The task's process evaluates a default expression only if each name in it is a builtin or one of these.
_PREIMPORTED_NAMES = frozenset("os sys types pickle dill cloudpickle".split())


def build_preload_request(task: Any, options: Mapping[str, Any], function: Callable[..., Any] | None) -> PreloadRequest:
    """Return the request for `task`, which has `options` and `function`. Raise DagError if `preload` is invalid."""
    explicit_names = parse_preload_option(format_task_label(task), options.get("preload"))
    if options.get("bundle"):
        return PreloadRequest(explicit_names, (task.dag_id, task.task_id, options["handler"]))
    if explicit_names == () or not isinstance(function, FunctionType):
        return PreloadRequest(explicit_names)
    from dagwire.runtime.forkserver.leading_imports import find_leading_imports

    # The outermost wrapper runs first, so the imports of a function that it wraps are not leading.
    leading_names = find_leading_imports(function.__code__, explicit_names or ())
    if leading_names and _has_impure_default(inspect.unwrap(function)):
        leading_names = ()
    if not (explicit_names or leading_names):
        return PreloadRequest()
    from dagwire.airflow.configuration import conf
    from dagwire.airflow.inline.source import get_airflow_paths

    level, namespace_levels = (conf.get("logging", key, fallback="") for key in ("logging_level", "namespace_levels"))
    log_levels = level or "", namespace_levels or ""
    return PreloadRequest(explicit_names, None, leading_names, tuple(get_airflow_paths()), log_levels)


def _has_impure_default(function: Callable[..., Any]) -> bool:
    """Return whether the task's process may evaluate a default of `function` that affects or observes an import."""
    if not (isinstance(function, FunctionType) and (function.__defaults__ or function.__kwdefaults__)):
        return False
    from dagwire.airflow.inline.definitions import find_definition
    from dagwire.runtime.inline.functions import get_default_nodes

    try:
        return any(map(_is_impure_expression, get_default_nodes(find_definition(function).node).values()))
    except UsageError:  # `extract_body` raises the error again
        return True


def _is_impure_expression(expression: ast.expr) -> bool:
    nodes = list(ast.walk(expression))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    calls = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    may_be_evaluated = not (names.isdisjoint(_PREIMPORTED_NAMES) and names.isdisjoint(vars(builtins)))
    return may_be_evaluated and ("sys" in names or not calls <= _PURE_CALLS)
