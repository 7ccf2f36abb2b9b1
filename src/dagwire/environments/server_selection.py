"""Selection of an inline task's fork server.

Invariants:
- A task starts directly if a fork could differ from a new interpreter before any library is imported.
- The identity changes if the interpreter is replaced, or if a cache entry is rebuilt at the same path.
- Only installed libraries are preloaded. A module of the Dag directory, of PYTHONPATH or of a project is not.
"""

import glob
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from dagwire.environments.entries import LeasedEnvironment
from dagwire.environments.spec import EnvironmentSpec
from dagwire.host.spawn import ServerSpec
from dagwire.host.warm.preload_request import PreloadRequest
from dagwire.runtime.bootstrap.inline_paths import find_shadowed_names
from dagwire.runtime.cache.pool import Lease

# A server imports these at startup, so one in PYTHONPATH would run there once, and not in each task.
_STARTUP_NAMES = sys.stdlib_module_names | {"msgspec", "sitecustomize", "usercustomize"}
_SITE_DIRECTORY_NAMES = ("site-packages", "dist-packages")


def select_server(
    spec: EnvironmentSpec,
    environment: LeasedEnvironment,
    leases: Iterable[Lease],
    variables: Mapping[str, str],
    request: PreloadRequest,
) -> ServerSpec | None:
    """Return the server for a task in `environment` that holds `leases`, or None if the task must start directly."""
    python_path = variables.get("PYTHONPATH")
    user_paths = [*map(os.path.abspath, python_path.split(os.pathsep))] if python_path else []
    # Python reads the index of a zip archive once in each process.
    if any(map(os.path.isfile, user_paths)) or find_shadowed_names(user_paths, _STARTUP_NAMES):
        return None
    try:
        if spec.python and _is_wrapper(environment):
            return None
        paths = [environment.python, *(lease.files_directory for lease in leases)]
        fingerprints = [(path, (status := os.stat(path)).st_ino, status.st_ctime_ns) for path in paths]
    except OSError:
        return None
    modules = _select_modules(spec, environment, user_paths, request)
    import_state = (request.airflow_paths, request.log_levels) if modules else None
    identity = ascii((environment.interpreter.identity, fingerprints, import_state))
    return ServerSpec(identity, modules, is_preload_explicit=bool(modules and request.explicit_names))


def _is_wrapper(environment: LeasedEnvironment) -> bool:
    """Return whether `environment.python` is a program that starts the interpreter, and so must run for each task."""
    with open(environment.python, "rb") as file:
        is_script = file.read(2) == b"#!"
    # A virtual environment may have a copy of the interpreter.
    return is_script or os.path.getsize(environment.python) != os.path.getsize(environment.interpreter.executable)


def _select_modules(
    spec: EnvironmentSpec, environment: LeasedEnvironment, user_paths: Sequence[str], request: PreloadRequest
) -> tuple[str, ...]:
    """Return the installed modules of `request` that the task imports before any of the user's code runs."""
    if not (request.explicit_names or request.leading_names):
        return ()
    from dagwire.runtime.forkserver.leading_imports import has_module, resolve_modules

    library_paths = _list_library_paths(spec, environment)
    paths = [*user_paths, *library_paths, *environment.interpreter.import_paths]
    if has_module("airflow", paths) and has_module("airflow_local_settings", [*paths, *request.airflow_paths]):
        return ()  # it runs before any import of the task's
    names = [*(request.explicit_names or ()), *request.leading_names]
    shadowed_names = find_shadowed_names(user_paths, {name.partition(".")[0] for name in names})
    end = next((index for index, name in enumerate(names) if name.partition(".")[0] in shadowed_names), None)
    return resolve_modules(names[:end], library_paths)


def _list_library_paths(spec: EnvironmentSpec, environment: LeasedEnvironment) -> list[str]:
    """Return the directories of the standard library and of the installed packages of `environment`."""
    interpreter = environment.interpreter
    paths = [interpreter.standard_library]
    if not spec.python:
        prefix = glob.escape(os.path.dirname(os.path.dirname(environment.python)))
        paths += glob.glob(f"{prefix}/lib/*/site-packages")
    if spec.python or spec.system_site_packages:
        paths += [path for path in interpreter.import_paths if path.endswith(_SITE_DIRECTORY_NAMES)]
    if spec.system_site_packages and not spec.python:
        paths.append(f"{interpreter.standard_library}/site-packages")
    return paths
