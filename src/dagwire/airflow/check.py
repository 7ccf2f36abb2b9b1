"""The part of `dagwire check` that compares each task with its bundle."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from dagwire.airflow import policy
from dagwire.airflow.adapter.files import list_visible_files
from dagwire.airflow.inline.declared_options import get_declared_option
from dagwire.airflow.option_selection import get_task_function
from dagwire.airflow.preparation import resolve_bundle_path
from dagwire.airflow.stubs.options import declare_stub, find_lost_options
from dagwire.airflow.stubs.routing import get_route, index_bundles
from dagwire.authoring.config import DEFAULT_QUEUE
from dagwire.bundle_format import describe_damage, has_dagwire_signature
from dagwire.errors import DagwireError
from dagwire.host import signature_check
from dagwire.host.bundle_metadata import has_conflict
from dagwire.host.signature_check import Handlers, describe_mismatch, describe_unknown_handler, find_handler
from dagwire.values.introspection.signature import get_signature


@dataclass
class CheckResult:
    task_count: int = 0
    errors: list[str] = field(default_factory=list)


def check_bundles(
    dags: Mapping[str, Any],
    dag_directory: Path,
    handler_directory: Path,
    queues: Collection[str],
    get_handlers: Callable[[str], Handlers],
) -> CheckResult:
    """Validate `dags`, which are in `dag_directory`, against the bundles under `handler_directory`.

    Only stubs on `queues` are checked, or all stubs if `queues` is empty. `get_handlers` takes a bundle's path.
    """
    result = CheckResult()
    errors = result.errors
    # Airflow skips a damaged bundle, and its native Dags disappear with no import error.
    visible_files = {path for directory in (dag_directory, handler_directory) for path in list_visible_files(directory)}
    errors += filter(None, map(describe_damage, sorted(visible_files)))
    stubs: dict[str, list[Any]] = {}
    for dag_id, dag in sorted(dags.items()):
        for task in dag.tasks:
            if policy.is_stub(task) and (not queues or task.queue in queues):
                stubs.setdefault(dag_id, []).append(task)
                result.task_count += 1
            elif policy.is_dagwire_task(task):  # the operator validated its call during the parse
                result.task_count += 1
                errors += _validate_defaults(task, get_handlers)
    routes = map(get_route, {stub.queue for tasks in stubs.values() for stub in tasks} or {DEFAULT_QUEUE})
    as_airflow_coordinator = any(route.is_airflow_coordinator for route in routes)
    bundles = index_bundles(handler_directory, as_airflow_coordinator=as_airflow_coordinator)
    for dag_id, paths in sorted(bundles.items()):
        if len(paths) > 1 and (dag_id in stubs or any(has_conflict(*pair, dag_id) for pair in combinations(paths, 2))):
            errors.append(f"{' and '.join(paths)} answer for Dag {dag_id!r}, and Airflow would pick either. Keep one")
    for dag_id, tasks in stubs.items():
        errors += _validate_serialization(dags[dag_id])
        for path in bundles.get(dag_id, ()):
            errors += _validate_stubs(path, tasks, get_handlers) if has_dagwire_signature(path) else ()
        if dag_id not in bundles:
            errors.append(
                f"{dags[dag_id].fileloc}: no bundle under {handler_directory} has handlers for the stubs of "
                f"Dag {dag_id!r} ({', '.join(task.task_id for task in tasks)}). Pack one there, under a name with no "
                "dot that .airflowignore does not list, or pass --handlers-in or --queue"
            )
    result.errors = list(dict.fromkeys(errors))
    return result


def _validate_defaults(task: Any, get_handlers: Callable[[str], Handlers]) -> list[str]:
    """Return an error for each default of the declaration of `task` that differs from its handler's."""
    bundle, function = get_declared_option(task, "bundle"), get_task_function(task)
    if not (bundle and function):
        return []
    try:
        handlers = get_handlers(resolve_bundle_path(task, bundle, function))
    except DagwireError:  # the parse loaded the handlers, with the task's `env_vars`
        return []
    name = get_declared_option(task, "handler") or function.__name__
    return signature_check.validate_defaults(str(bundle), handlers, task.dag_id, task.task_id, name, function)


def _validate_serialization(dag: Any) -> Iterator[str]:
    """Yield the error from serializing `dag`, since Airflow rejects some stub calls only at that point."""
    from airflow.serialization.serialized_objects import LazyDeserializedDAG

    try:
        LazyDeserializedDAG.from_dag(dag)
    except Exception as error:
        yield f"{dag.fileloc}: {error}"


def _validate_stubs(bundle: str, stubs: list[Any], get_handlers: Callable[[str], Handlers]) -> Iterator[str]:
    try:
        handlers = get_handlers(bundle)
    except DagwireError as error:
        yield str(error)
        return
    for task in stubs:
        declaration = declare_stub(task)
        if (handler := find_handler(handlers, task.dag_id, task.task_id)) is None:
            yield describe_unknown_handler(declaration, bundle, handlers, [(task.dag_id, task.task_id)])
        else:
            bind_call = get_signature(task.python_callable).bind_partial
            passed_names = None if task.is_mapped else bind_call(*task.op_args, **task.op_kwargs).arguments
            mismatches = signature_check.validate_stub(declaration, handler, passed_names)
            yield from (describe_mismatch(declaration, bundle, handler, text) for text in mismatches)
        yield from (error for _, error in find_lost_options(task, declaration, handler))
