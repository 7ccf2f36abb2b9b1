"""The command and environment variables that start dagwire's runtime in an inline task's environment.

They equal those of a stock task: the environment is not activated, and the Dag bundle's directory ends PYTHONPATH.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from dagwire.environments.entries import LeasedEnvironment
from dagwire.environments.environment import lease_environment
from dagwire.environments.runtime_files import lease_runtime, prefetch_runtime
from dagwire.environments.server_selection import select_server
from dagwire.environments.spec import EnvironmentSpec, OutputHandler
from dagwire.host.spawn import LaunchSpec
from dagwire.host.warm.preload_request import PreloadRequest
from dagwire.launcher import launcher
from dagwire.runtime.bootstrap.inline_paths import LIBRARIES_DIRECTORY, PACKAGES_DIRECTORY

_BUILD_ID = "inline"


@contextmanager
def prepare_launch(
    spec: EnvironmentSpec,
    variables: Mapping[str, str],
    report_output: OutputHandler | None,
    dag_directory: str = "",
    preload: PreloadRequest | None = None,
) -> Iterator[LaunchSpec]:
    """Yield a LaunchSpec for `spec`. Its leases last for the block, so start the process inside.

    `variables` are the task's environment variables, and the task can import the modules in `dag_directory`.
    `report_output` is as for `lease_environment`. `preload` selects the modules of the fork server.
    """
    preload = preload or PreloadRequest()
    if spec.python:
        _check_python_path(spec.python)
    with ExitStack() as exit_stack:
        with prefetch_runtime(spec, report_output):
            environment = lease_environment(spec, report_output)
            for lease in environment.leases:
                exit_stack.callback(os.close, lease.lock)
        runtime = lease_runtime(environment, spec, report_output)
        exit_stack.callback(os.close, runtime.lock)
        locks = {lease.entry_directory: lease.lock for lease in (runtime, *environment.leases)}
        # This process cannot compile bytecode for another Python version, so the task's process must.
        compiles_imports = environment.interpreter.version[:2] != sys.version_info[:2]
        config = {
            "build": _BUILD_ID,
            "packages": PACKAGES_DIRECTORY,
            "compiles_imports": compiles_imports,
            "preload": preload.explicit_names or (),
            "airflow_paths": preload.airflow_paths,
            "log_levels": preload.log_levels,
        }
        _, *arguments = launcher.build_command(config, runtime.files_directory, "", [environment.python], {}, locks)
        variables = _build_variables(variables, spec, environment, dag_directory)
        variables["_DAGWIRE_LIBRARIES"] = f"{runtime.files_directory}/{LIBRARIES_DIRECTORY}"
        command = [environment.python, *arguments]
        server = select_server(spec, environment, (runtime, *environment.leases), variables, preload)
        leases = tuple(locks.values())
        yield LaunchSpec(command, environment.python, variables, build=_BUILD_ID, leases=leases, server=server)


def _check_python_path(python: str) -> None:
    """Raise ValueError, as `ExternalPythonOperator` does, unless `python` is the absolute path of a file."""
    remedy = "Set python= to the absolute path of an interpreter that every worker has"
    if not os.path.exists(python):
        raise ValueError(f"python={python!r} does not exist. {remedy}")
    if not os.path.isfile(python):
        raise ValueError(f"python={python!r} is not a regular file. {remedy}")
    if not os.path.isabs(python):
        raise ValueError(f"python={python!r} is a relative path. {remedy}")


def _build_variables(
    task_variables: Mapping[str, str], spec: EnvironmentSpec, environment: LeasedEnvironment, dag_directory: str
) -> dict[str, str]:
    # With this variable, `import airflow` does not connect to the metadata database.
    variables = {**task_variables, **environment.variables, "PYTHON_OPERATORS_VIRTUAL_ENV_MODE": "1"}
    if dag_directory:
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), dag_directory]))
    if spec.project:  # as under `uv run`
        bin_directory = os.path.dirname(environment.python)
        variables["PATH"] = bin_directory + os.pathsep + variables.get("PATH", os.defpath)
        variables["VIRTUAL_ENV"] = os.path.dirname(bin_directory)
    return variables
