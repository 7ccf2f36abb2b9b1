"""Starting and parsing a bundle, from source or packed."""

import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anyio
import msgspec

from dagwire import limits, runtime
from dagwire.bundle_format import describe_damage, has_dagwire_signature, is_bundle
from dagwire.host.bundle_file import BundleFile
from dagwire.host.parsing import PARSE_TIMEOUT_SECONDS, ParseSession, Result, build_handlers_request
from dagwire.host.preload_table import TaskReference
from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.supervisor import Supervisor
from dagwire.local.api_server import LocalApiServer
from dagwire.local.database import InMemoryDatabase
from dagwire.local.errors import LocalError
from dagwire.pack.errors import PackError
from dagwire.pack.project import Project, find_project
from dagwire.protocol import parsing


async def supervise_process(supervisor: Supervisor, first_message: object) -> int:
    """Serve `supervisor` on the event loop, and return the exit code. Cancellation kills the process tree."""
    with supervisor:
        supervisor.send_first_frame(first_message)
        for timeout in supervisor.iterate_poll_timeouts():
            with anyio.move_on_after(timeout):
                await anyio.wait_readable(supervisor.fileno())
            supervisor.handle_events()
    return supervisor.exit_code or 0


# Run by path, since `-m` would search the working directory first, and children would inherit a `-P`.
_SERVE_SCRIPT = str(Path(runtime.__file__).with_name("__main__.py"))
# The idle timeout of a server that no later command can use. It covers the gap between two tasks of a run.
_TEMPORARY_SERVER_IDLE_SECONDS = 3


def _build_launch_spec(path: Path, database: InMemoryDatabase, *, is_temporary: bool = False) -> LaunchSpec:
    """Return the LaunchSpec of the script or bundle `path`. With `is_temporary`, only this command runs that bundle."""
    environment = build_task_environment(database)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # otherwise each task would recompile every module
    environment["DAGWIRE_LOCAL"] = "run"
    file = str(path.absolute())
    # pytest's variable names the current test, and is part of a server's key.
    if is_temporary or path.suffix == ".py" or "PYTEST_CURRENT_TEST" in environment:
        idle_seconds = min(limits.get_server_idle_seconds(), _TEMPORARY_SERVER_IDLE_SECONDS)
        environment["DAGWIRE_SERVER_IDLE"] = f"{idle_seconds:.3f}"
    if corruption := describe_damage(path):
        raise LocalError(corruption)
    if is_bundle(path):
        if has_dagwire_signature(path):
            return BundleFile(file).build_shell_launch_spec(environment)
        return LaunchSpec(["/bin/sh", file], file, environment)
    if path.suffix != ".py":
        raise LocalError(f"{path} is neither a Python script nor a packed bundle")
    if project := _find_optional_project(path):
        environment["_DAGWIRE_PATHS"] = os.pathsep.join(str(project.root / root) for root in project.import_paths)
    command = [sys.executable, _SERVE_SCRIPT, file]
    # The server is unique to this command, since dagwire and the installed packages may be edited before the next.
    return LaunchSpec(command, file, environment, build="not packed", server=ServerSpec(uuid.uuid4().hex))


def select_task_server(launch_spec: LaunchSpec, task: TaskReference) -> LaunchSpec:
    """Return `launch_spec` with the fork server for `task`, if it runs a packed bundle."""
    if isinstance(bundle_file := launch_spec.descriptor_owner, BundleFile):
        return launch_spec._replace(server=bundle_file.build_server_spec(task))
    return launch_spec


@contextmanager
def prepare_launch_spec(
    path: Path, database: InMemoryDatabase, notify: Callable[[str], object]
) -> Iterator[LaunchSpec]:
    """Yield a LaunchSpec for `path`. A script whose dependencies are not installed is packed temporarily."""
    project = _find_optional_project(path) if path.suffix == ".py" else None
    if not (project and project.dependencies) or _has_dependencies_installed(project):
        yield _build_launch_spec(path, database)
        return
    from dagwire.pack.build import pack_entry_script

    notify(f"{path.name} needs packages that are not installed here, so it is packed first ...")
    with tempfile.TemporaryDirectory(prefix="dagwire-run-") as temporary_directory:
        bundle_path = Path(temporary_directory, path.stem.replace(".", "_"))
        pack_entry_script(path, bundle_path, settings=_export_variables(database))
        yield _build_launch_spec(bundle_path, database, is_temporary=True)


def build_task_environment(database: InMemoryDatabase) -> dict[str, str]:
    """Return `os.environ` without the variables that would shadow the Variables and Connections of `database`."""
    overridden = _export_variables(database)
    return {name: value for name, value in os.environ.items() if name not in overridden}


def _export_variables(database: InMemoryDatabase) -> dict[str, str]:
    variables = {f"AIRFLOW_VAR_{key.upper()}": text for key, text in database.variables.items()}
    connections = database.connections.items()
    return variables | {f"AIRFLOW_CONN_{key.upper()}": connection.get_uri() for key, connection in connections}


def _has_dependencies_installed(project: Project) -> bool:
    """Return whether uv finds the project's declared dependencies in this interpreter's environment."""
    from dagwire.pack.dependencies.install import Installer
    from dagwire.pack.dependencies.uv import Uv
    from dagwire.pack.target import choose_target

    with tempfile.TemporaryDirectory(prefix="dagwire-run-") as temporary_directory:
        uv = Uv(choose_target(None, None), sys.executable, project.root)
        return Installer(project, uv, Path(temporary_directory)).is_satisfied()


def _find_optional_project(path: Path) -> Project | None:
    try:
        return find_project(path)
    except PackError:  # a script that cannot be packed may still run
        return None


async def parse_dags(launch_spec: LaunchSpec, database: InMemoryDatabase) -> dict[str, Any]:
    """Parse the bundle of `launch_spec`, and return its serialized Dags by id."""
    request = parsing.DagFileParseRequest(launch_spec.path, os.path.dirname(launch_spec.path), "local")
    result = await _parse_bundle(launch_spec, database, request, parsing.DagFileParsingResult)
    dags = (msgspec.msgpack.decode(dag.data)["dag"] for dag in result.serialized_dags)
    return {dag["dag_id"]: dag for dag in dags}


async def parse_handlers(
    launch_spec: LaunchSpec, database: InMemoryDatabase
) -> dict[str, list[parsing.HandlerDeclaration]]:
    request = build_handlers_request(launch_spec.path)
    return (await _parse_bundle(launch_spec, database, request, parsing.TaskHandlerParsingResult)).task_handlers


async def _parse_bundle(
    launch_spec: LaunchSpec, database: InMemoryDatabase, request: object, result_type: type[Result]
) -> Result:
    parse = ParseSession(launch_spec, result_type, LocalApiServer(database, None).handle_request)
    with anyio.move_on_after(PARSE_TIMEOUT_SECONDS):
        await supervise_process(parse.supervisor, request)
    if parse.error_message:
        raise LocalError(database.masker.redact_text(parse.error_message))
    return parse.result
