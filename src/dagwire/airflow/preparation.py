"""The work done for a task while its Dag file is imported: validation in a parse, or an early start in a worker."""

import ast
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from airflow.sdk import get_parsing_context

from dagwire.airflow.adapter.attributes import has_pre_execute_hook
from dagwire.airflow.option_selection import format_task_label, parse_preload_option, resolve_path
from dagwire.errors import DagError


def prepare_task(
    task: Any, options: Mapping[str, Any], function: Callable[..., Any] | None, keywords: Collection[str] | None
) -> None:
    """Validate the call of a bundle's `task` during a parse. In the task's own process, start it early instead."""
    context = get_parsing_context()
    if context.task_id is None:
        if options.get("preload") is not None:  # a mapped task has no operator to validate it
            parse_preload_option(format_task_label(task), options["preload"])
        if options.get("bundle"):
            _validate_declaration(task, function)
            _validate_call(task, options, function, keywords)
    elif (context.dag_id, context.task_id) == (task.dag_id, task.task_id) and _can_start_early(task, options):
        _start_early_process(task, options, function)


def resolve_bundle_path(task: Any, bundle: str | os.PathLike[str], declaration: Callable[..., Any] | None) -> str:
    """Resolve `bundle` against the directory of the file of `declaration`, or else of the Dag file of `task`."""
    if declaration:
        return resolve_path(bundle, declaration)
    dag = task.get_dag()
    return os.path.abspath(os.path.join(os.path.dirname(dag.fileloc if dag else ""), bundle))


def _can_start_early(task: Any, options: Mapping[str, Any]) -> bool:
    """Return whether neither impersonation nor a hook can change this process before `task` executes."""
    from dagwire.airflow.configuration import conf

    is_impersonating = task.run_as_user or conf.get("core", "default_impersonation", fallback=None)
    return not (is_impersonating or has_pre_execute_hook(options) or task.on_execute_callback)


def _start_early_process(task: Any, options: Mapping[str, Any], function: Callable[..., Any] | None) -> None:
    from dagwire.airflow.execution.process import OperatorProcess, guess_dag_directory
    from dagwire.airflow.inline.preloading import build_preload_request

    env_vars, inherit_env = options.get("env_vars") or {}, options.get("inherit_env", True)
    preload = build_preload_request(task, options, function)
    if bundle := options.get("bundle"):
        path = resolve_bundle_path(task, bundle, function)
        OperatorProcess.start_early_process(path, env_vars, inherit_env, preload=preload)
    elif function and task.get_dag():
        from dagwire.airflow.inline.options import predict_environment_spec

        if spec := predict_environment_spec(task, function, options):
            OperatorProcess.start_early_process(
                spec, env_vars, inherit_env, guess_dag_directory(task.get_dag()), preload
            )


def _validate_declaration(task: Any, declaration: Callable[..., Any] | None) -> None:
    """Raise DagError if `declaration` has a body, which the bundle's handler would replace."""
    if declaration is None:
        return
    try:
        source = inspect.getsource(declaration)
        # A nested function is indented, and dedenting it would fail for a less indented multi-line string.
        module = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, TypeError, SyntaxError):  # a generated function has no source, and a lambda's may be a fragment
        return
    definition = next(
        (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)), None
    )
    if definition and not all(map(_is_placeholder, definition.body)):
        raise DagError(
            f"{format_task_label(task)}: the body of {definition.name}() would never run, because bundle= runs the "
            "bundle's handler. Replace the body with `...`, or remove bundle= to run the body "
            "(pass bundle=None if default_args set it)"
        )


def _is_placeholder(statement: ast.stmt) -> bool:
    """Return whether `statement` is a docstring, `...`, `pass`, an empty `return` or `raise NotImplementedError`."""
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant(None)):
            return True
        case ast.Return(ast.Constant(value)):
            return value is ...
        case ast.Raise(ast.Name("NotImplementedError") | ast.Call(ast.Name("NotImplementedError"))):
            return True
    return False


def _validate_call(
    task: Any, options: Mapping[str, Any], declaration: Callable[..., Any] | None, keywords: Collection[str] | None
) -> None:
    """Raise DagError unless the bundle in `options` has a handler that matches `declaration` and `keywords`."""
    from dagwire.airflow.execution.process import build_bundle_variables, open_operator_bundle
    from dagwire.airflow.execution.startup_message import build_host_details
    from dagwire.airflow.relay.server import Relay
    from dagwire.host.handler_discovery import load_handlers
    from dagwire.host.signature_check import validate_call

    bundle, dag = os.fspath(options["bundle"]), task.get_dag()
    dag_id = dag.dag_id if dag else None
    variables = build_bundle_variables(options.get("env_vars") or {})
    try:
        path = open_operator_bundle(resolve_bundle_path(task, bundle, declaration)).path
        handlers = load_handlers(path, Relay().handle_request, build_host_details, variables)
        errors = validate_call(bundle, handlers, dag_id, task.task_id, options["handler"], declaration, keywords)
    except DagError as error:
        errors = [f"{format_task_label(task)}: {error}"]
    if errors:
        raise DagError("\n".join(errors))
