"""Leasing of a uv project's environment, which is two cache entries that no checkout's path affects.

The packages entry has the project's own packages. The dependencies entry is the virtual environment. It is keyed by
the exported lock, so a change to the project's metadata or to a compiled package does not install it again.
"""

import os
from contextlib import ExitStack
from functools import cache, partial
from typing import TYPE_CHECKING

from dagwire.environments.credentials import strip_credentials
from dagwire.environments.entries import LeasedEnvironment, lease_entry
from dagwire.environments.interpreters import find_interpreter
from dagwire.environments.projects.inputs import DEPENDENCIES_DIGEST_FILE, ProjectInputs, read_project_inputs
from dagwire.environments.projects.site_hook import DIRECTORY_VARIABLE, PACKAGES_VARIABLE
from dagwire.environments.records import compute_key, compute_path_digest, get_or_create_record
from dagwire.environments.spec import EnvironmentSpec, OutputHandler
from dagwire.version import VERSION

if TYPE_CHECKING:
    from dagwire.environments.projects.build import ProjectBuilder


def lease_project_environment(spec: EnvironmentSpec, report_output: OutputHandler | None) -> LeasedEnvironment:
    """Lease the environment of `spec.project`. `report_output` is as for `lease_environment`."""
    assert spec.project is not None
    inputs = read_project_inputs(spec.project)
    spec = spec._replace(python_version=spec.python_version or inputs.python_request, install_method="uv")
    interpreter = find_interpreter(spec, report_output)
    with ExitStack() as builder_stack, ExitStack() as lease_stack:

        @cache
        def open_builder() -> "ProjectBuilder":
            from dagwire.environments.projects.build import open_project_builder

            assert report_output is not None
            return builder_stack.enter_context(open_project_builder(spec, inputs, interpreter, report_output))

        def install_packages(directory: str) -> None:
            open_builder().install_packages(directory)

        def install_dependencies(directory: str) -> None:
            open_builder().install_dependencies(directory, packages.files_directory)

        lease_part = partial(lease_entry, python=interpreter.executable, cache_directory=spec.cache_directory)
        settings = VERSION, interpreter.identity, [*map(strip_credentials, spec.install_options)]
        key = compute_key(inputs.digest, settings, *_load_external_digests(spec, inputs))
        packages = lease_part("libraries", key, install_packages if report_output else None)
        lease_stack.callback(os.close, packages.lock)
        with open(f"{packages.files_directory}/{DEPENDENCIES_DIGEST_FILE}", encoding="ascii") as file:
            key = compute_key(file.read(), settings)
        dependencies = lease_part("deps", key, install_dependencies if report_output else None)
        lease_stack.pop_all()
    variables = {DIRECTORY_VARIABLE: inputs.directory, PACKAGES_VARIABLE: packages.files_directory}
    python = f"{dependencies.files_directory}/bin/python"
    return LeasedEnvironment(python, interpreter, (dependencies, packages), variables)


def _load_external_digests(spec: EnvironmentSpec, inputs: ProjectInputs) -> list[str]:
    """Return the digests of `inputs.external_files`. A missing file keeps its recorded one, as on a synced worker."""
    if not inputs.external_files:
        return []
    digests = [*map(compute_path_digest, inputs.external_files)]
    recorded_digests: list[str] = get_or_create_record(
        compute_key("external files", inputs.digest),
        lambda: digests,
        is_valid=lambda values: all(digest in ("", value) for digest, value in zip(digests, values, strict=True)),
        cache_directory=spec.cache_directory,
    )
    return recorded_digests
