"""Import errors for a stub that would silently lose an option or a default."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from airflow.exceptions import AirflowClusterPolicyViolation
from airflow.sdk import get_parsing_context

from dagwire.airflow.configuration import conf
from dagwire.airflow.execution.startup_message import build_host_details
from dagwire.airflow.relay.server import Relay
from dagwire.airflow.stubs.options import ESSENTIAL_OPTIONS, declare_stub, find_lost_options
from dagwire.airflow.stubs.routing import Route, get_route, index_bundles
from dagwire.bundle_format import has_dagwire_signature
from dagwire.errors import DagError
from dagwire.host.handler_discovery import load_handlers
from dagwire.host.signature_check import find_handler, find_lost_defaults
from dagwire.protocol.parsing import HandlerDeclaration


def validate_stubs(dag: Any, stubs: Sequence[Any]) -> None:
    """Raise AirflowClusterPolicyViolation with every essential option and default that one of `stubs` would lose."""
    if get_parsing_context().task_id is not None:  # a task's process relies on the Dag processor's parse
        return
    stubs_by_queue: dict[str, list[Any]] = {}
    for stub in stubs:
        if _relies_on_defaults(stub) or any(_find_errors(stub, None)):  # other stubs need no bundle lookup
            stubs_by_queue.setdefault(stub.queue, []).append(stub)
    errors: list[str] = []
    for queue, tasks in stubs_by_queue.items():
        errors += _validate_queue(dag, get_route(queue), tasks)
    if errors:
        raise AirflowClusterPolicyViolation("\n".join(errors))


def _validate_queue(dag: Any, route: Route, stubs: Sequence[Any]) -> Iterator[str]:
    if not (route.is_dagwire_queue or route.is_airflow_coordinator):
        return
    root = _get_handler_directory(dag, route)
    bundles = index_bundles(root, as_airflow_coordinator=route.is_airflow_coordinator).get(dag.dag_id, [])
    if not bundles and route.is_dagwire_queue:
        for stub in stubs:
            note = f"No bundle under {root} has handlers for this Dag"
            yield from (f"{error}. {note}" for error in _find_errors(stub, None))
    for bundle in filter(has_dagwire_signature, bundles):
        try:
            handlers = load_handlers(bundle, Relay().handle_request, build_host_details)
        except DagError as error:
            yield f"the options of the stubs of Dag {dag.dag_id!r} cannot be compared with their handlers: {error}"
            continue
        for stub in stubs:
            yield from _find_errors(stub, find_handler(handlers, dag.dag_id, stub.task_id))


def _find_errors(stub: Any, handler: HandlerDeclaration | None) -> Iterator[str]:
    declaration = declare_stub(stub)
    yield from (error for name, error in find_lost_options(stub, declaration, handler) if name in ESSENTIAL_OPTIONS)
    if handler and _relies_on_defaults(stub):
        for error in find_lost_defaults(declaration, handler):
            yield f"{declaration.label} would lose a default: {error}"


def _relies_on_defaults(stub: Any) -> bool:
    """Return whether `stub` has parameters and is called with no arguments, for which Airflow sends no defaults."""
    return not (stub.is_mapped or stub.op_args or stub.op_kwargs) and bool(declare_stub(stub).parameters)


def _get_handler_directory(dag: Any, route: Route) -> Path:
    if route.handler_bundle_name and route.handler_bundle_name != getattr(dag, "bundle_name", None):
        from dagwire.airflow.adapter.supervisor import initialize_dag_bundle

        return Path(initialize_dag_bundle(route.handler_bundle_name).path)
    relative_path = PurePath(dag.relative_fileloc or dag.fileloc)
    # Outside a Dag bundle, as in a test's DagBag, Airflow leaves the path absolute.
    if relative_path.is_absolute():
        dags_directory = Path(conf.get("core", "dags_folder"))
        return dags_directory if relative_path.is_relative_to(dags_directory) else Path(relative_path.parent)
    return Path(dag.fileloc).parents[len(relative_path.parts) - 1]
