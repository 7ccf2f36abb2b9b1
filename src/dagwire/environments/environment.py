"""Leasing of the environment that an EnvironmentSpec describes.

Invariants:
- An environment's key covers its resolved packages, the contents of local ones, its interpreter and its platform.
- A resolution is a record, whose key covers the requirements and every setting that selects an index.
- If the resolution and the environment are ready, nothing here runs a subprocess or imports `installation`.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from dagwire.environments.credentials import strip_credentials
from dagwire.environments.entries import IMAGE_RECORD_KEYS, LeasedEnvironment, lease_entry
from dagwire.environments.installer_settings import describe_settings
from dagwire.environments.interpreters import find_interpreter, inspect_interpreter
from dagwire.environments.lock_files import find_lock_file, load_lock_file, read_locked_packages
from dagwire.environments.records import compute_key, compute_path_digest, get_or_create_record
from dagwire.environments.requirements import RequirementSet, read_requirements
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler

RESOLUTION_LIFETIME_SECONDS = 600


def lease_environment(spec: EnvironmentSpec, report_output: OutputHandler | None) -> LeasedEnvironment:
    """Lease the environment of `spec`, building it if necessary. `report_output` receives the build's progress.

    If `report_output` is None, nothing is resolved or built, and FileNotFoundError means that either is needed.
    """
    if spec.python:
        return LeasedEnvironment(spec.python, inspect_interpreter(spec.python, report_output))
    if spec.project:
        from dagwire.environments.projects.lease import lease_project_environment

        return lease_project_environment(spec, report_output)
    if lock_path := find_lock_file(spec):
        return _lease_locked_environment(spec, lock_path, report_output)
    return _lease_unlocked_environment(spec, report_output)


def _lease_locked_environment(
    spec: EnvironmentSpec, lock_path: str, report_output: OutputHandler | None
) -> LeasedEnvironment:
    interpreter = find_interpreter(spec, report_output)
    contents = read_locked_packages(lock_path)
    local_sources = []
    if re.search(rb"\bpath\s*=", contents):
        for package in load_lock_file(lock_path, spec).get("packages", ()):
            source = package.get("directory") or package.get("archive") or {}
            if "path" in source and not source.get("hashes"):
                local_sources.append((compute_path_digest(source["path"]), source.get("editable") and source["path"]))

    def install_packages(directory: str, report_output: OutputHandler) -> None:
        from dagwire.environments.installation.packages import install_lock

        install_lock(spec, interpreter, directory, report_output, load_lock_file(lock_path, spec))

    return _lease_packages(spec, interpreter, compute_key(contents, local_sources), install_packages, report_output)


def _lease_unlocked_environment(spec: EnvironmentSpec, report_output: OutputHandler | None) -> LeasedEnvironment:
    lifetime_seconds = float("inf") if spec.cache_directory else RESOLUTION_LIFETIME_SECONDS
    interpreter = find_interpreter(spec, report_output, lifetime_seconds)
    requirements = read_requirements(spec)
    option_files = [path for option in requirements.options if os.path.isfile(path := option.rpartition("=")[2])]
    inputs = ascii((requirements, spec.index_urls, interpreter.identity, [*map(compute_path_digest, option_files)]))
    resolution = get_or_create_record(
        compute_key("resolution", inputs, spec.cache_key if spec.cache_directory else describe_settings(spec)),
        (lambda: _create_resolution(spec, requirements, interpreter, report_output)) if report_output else None,
        image_key=compute_key("resolution", strip_credentials(inputs)),
        is_valid=_has_unchanged_paths,
        lifetime_seconds=lifetime_seconds,
        cache_directory=spec.cache_directory,
    )

    def install_packages(directory: str, report_output: OutputHandler) -> None:
        from dagwire.environments.installation.packages import install_requirements

        pins, local_names = resolution["pins"], resolution["local_names"]
        install_requirements(spec, interpreter, directory, report_output, pins=pins, local_names=local_names)

    return _lease_packages(spec, interpreter, resolution["key"], install_packages, report_output)


def _create_resolution(
    spec: EnvironmentSpec, requirements: RequirementSet, interpreter: Interpreter, report_output: OutputHandler
) -> dict[str, Any]:
    """Resolve `spec`, and return the value of its record."""
    from dagwire.environments.installation.packages import list_local_paths, resolve_requirements

    lock = resolve_requirements(spec, interpreter, report_output)
    packages, paths = lock["packages"], list_local_paths(lock)
    digests = {path: compute_path_digest(path) for path in paths}
    # These decide which of a package's files is installed, or whether the installation fails.
    file_options = [line for line in requirements.lines if re.search(r"--(no-binary|only-binary|hash|require)", line)]
    return {
        "key": compute_key(packages, digests, strip_credentials(ascii(file_options)), spec.cache_key),
        "pins": [f"{item['name']}=={item['version']}" for item in packages if item.keys() & {"wheels", "sdist"}],
        "local_names": [item["name"] for item in packages if item.keys() & {"directory", "archive"}],
        "digests": digests,
        # A worker needs no local index once the environment is built, and no source at all after `dagwire sync`.
        "required_paths": [path for path, is_direct in paths.items() if is_direct and IMAGE_RECORD_KEYS.get() is None],
    }


def _has_unchanged_paths(resolution: dict[str, Any]) -> bool:
    return all(
        compute_path_digest(path) in ((digest,) if path in resolution["required_paths"] else (digest, ""))
        for path, digest in resolution["digests"].items()
    )


def _lease_packages(
    spec: EnvironmentSpec,
    interpreter: Interpreter,
    packages_key: str,
    install_packages: Callable[[str, OutputHandler], None],
    report_output: OutputHandler | None,
) -> LeasedEnvironment:
    """Lease the environment with the packages `packages_key`. If none is ready, `install_packages` creates it."""

    def create_files(directory: str) -> None:
        from dagwire.environments.installation.bytecode import compile_requirements

        assert report_output is not None
        report_output(f"Building an environment of {interpreter.executable} in {directory}")
        install_packages(directory, report_output)
        compile_requirements(interpreter.executable, directory, spec.requirements)

    options = [*map(strip_credentials, spec.install_options)]
    key = compute_key(packages_key, interpreter.identity, spec.system_site_packages, options)
    lease = lease_entry("deps", key, create_files if report_output else None, cache_directory=spec.cache_directory)
    return LeasedEnvironment(f"{lease.files_directory}/bin/python", interpreter, (lease,))
