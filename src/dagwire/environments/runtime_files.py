"""The cache entry with dagwire's runtime for one interpreter. It stays outside the task's environment.

`runtime.bootstrap.inline_paths` describes its directories. The files are copied from this process's installation.
Only msgspec has no pure Python form, so it is the only library that an interpreter with another ABI needs installed.
"""

import glob
import marshal
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import dagwire
from dagwire import optional_libraries
from dagwire.environments.entries import IMAGE_RECORD_KEYS, LeasedEnvironment, ensure_writable_root, lease_entry
from dagwire.environments.interpreters import find_interpreter
from dagwire.environments.records import compute_key, compute_path_digest
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler
from dagwire.errors import DagwireError
from dagwire.launcher import launcher
from dagwire.runtime.bootstrap.inline_paths import FALLBACK_DIRECTORY, LIBRARIES_DIRECTORY, PACKAGES_DIRECTORY
from dagwire.runtime.cache.image import IMAGE_POOL_PREFIX
from dagwire.runtime.cache.pool import Lease

_PACKAGE_DIRECTORY = os.path.dirname(dagwire.__file__)
# An inline task's start imports these inside functions, where `compile_imports` does not follow an import.
_STARTUP_MODULES = [
    "dagwire.optional_libraries",
    "dagwire.runtime.airflow_shim.install",
    "dagwire.runtime.bootstrap.entry_script",
    "dagwire.runtime.bootstrap.inline_paths",
    "dagwire.runtime.bootstrap.startup",
    "dagwire.runtime.cache.lease_manager",
    "dagwire.runtime.inline.body",
    "dagwire.runtime.inline.call",
    "dagwire.runtime.task.operator_handler",
]
_pinned_digest = ""


def pin_package_digest() -> None:
    """Hash dagwire's files now, for this process and its forks, unless the installation is editable."""
    global _pinned_digest
    if glob.glob("dagwire-*.dist-info", root_dir=os.path.dirname(_PACKAGE_DIRECTORY)):
        _pinned_digest = compute_path_digest(_PACKAGE_DIRECTORY, uses_cache=False)


def lease_runtime(environment: LeasedEnvironment, spec: EnvironmentSpec, report_output: OutputHandler | None) -> Lease:
    """Lease the runtime for the interpreter of `environment`. `report_output` is as for `lease_environment`."""
    interpreter = environment.interpreter
    has_host_abi = interpreter.extension_suffix == EXTENSION_SUFFIXES[0]
    own_version = None if has_host_abi else _find_msgspec_version(environment, spec)
    return _lease_runtime_entry(interpreter, own_version, spec, report_output)


def _lease_runtime_entry(
    interpreter: Interpreter, own_version: str | None, spec: EnvironmentSpec, report_output: OutputHandler | None
) -> Lease:
    """Lease the runtime for `interpreter` and an environment whose msgspec is `own_version`, or that has none."""
    has_host_abi = interpreter.extension_suffix == EXTENSION_SUFFIXES[0]

    def create_files(directory: str) -> None:
        from dagwire.environments.installation.bytecode import compile_imports
        from dagwire.pack.dependencies.runtime_dependencies import get_requirement

        assert report_output is not None
        _copy_runtime(Path(directory), has_host_abi=has_host_abi)
        if has_host_abi:
            return
        requirement, fallback_directory = get_requirement("msgspec"), f"{directory}/{FALLBACK_DIRECTORY}"
        with compile_imports(interpreter.executable, f"{directory}/{PACKAGES_DIRECTORY}", _STARTUP_MODULES):
            if not (own_version and requirement.specifier.contains(own_version, prereleases=True)):
                _install_msgspec(str(requirement), fallback_directory, interpreter, spec, report_output)

    def lease_digest_entry(digest: str, *, may_create: bool) -> Lease:
        return lease_entry(
            "libraries",
            compute_key(interpreter.extension_suffix, digest, own_version),
            create_files if may_create else None,
            python=interpreter.executable,
            cache_directory=spec.cache_directory,
        )

    if _pinned_digest:  # the files may have changed since, so they are never copied under this digest
        with suppress(FileNotFoundError):
            return lease_digest_entry(_pinned_digest, may_create=False)
    return lease_digest_entry(compute_path_digest(_PACKAGE_DIRECTORY), may_create=report_output is not None)


@contextmanager
def prefetch_runtime(spec: EnvironmentSpec, report_output: OutputHandler | None) -> Iterator[None]:
    """Create a missing runtime entry for `spec` in a thread, while the block waits for uv to build the environment.

    For another ABI, the entry depends on the environment's msgspec, which is assumed absent unless `spec` names it.
    """
    may_build = not (spec.python or spec.project) and IMAGE_RECORD_KEYS.get() is None
    interpreter = (
        find_interpreter(spec, report_output) if report_output and may_build and not _has_runtime_pool(spec) else None
    )
    names_msgspec = any("msgspec" in line.lower() for line in spec.requirements)
    if interpreter is None or (names_msgspec and interpreter.extension_suffix != EXTENSION_SUFFIXES[0]):
        yield
        return

    def create_runtime() -> None:
        with suppress(Exception):  # the caller's `lease_runtime` raises the error again
            os.close(_lease_runtime_entry(interpreter, None, spec, report_output).lock)

    thread = threading.Thread(target=create_runtime, daemon=True)
    thread.start()
    try:
        yield
    except Exception:  # a timeout or a kill is a BaseException, and must not wait for the thread
        thread.join()
        raise
    thread.join()


def _has_runtime_pool(spec: EnvironmentSpec) -> bool:
    """Return whether the image or the cache of `spec` has a runtime of any version, which may be out of date."""
    return bool(
        glob.glob(f"{IMAGE_POOL_PREFIX}.libraries.*", root_dir=launcher.list_cache_roots()[0])
        or glob.glob("libraries.*", root_dir=ensure_writable_root(spec.cache_directory))
    )


def _find_msgspec_version(environment: LeasedEnvironment, spec: EnvironmentSpec) -> str | None:
    """Return the version of the msgspec that is installed in `environment`, or None."""
    if spec.python:
        directories = [*map(Path, environment.interpreter.import_paths)]
    else:
        directories = [*Path(environment.python).parents[1].glob("lib/*/site-packages")]
    paths = (path for directory in directories for path in directory.glob("msgspec-*.dist-info"))
    return next((path.stem.partition("-")[2] for path in paths), None)


def _install_msgspec(
    requirement: str, directory: str, interpreter: Interpreter, spec: EnvironmentSpec, report_output: OutputHandler
) -> None:
    """Install `requirement` into `directory` from the indexes of `spec`, or else from those of the worker."""
    from dataclasses import replace

    from dagwire.environments.installation.uv import open_uv
    from dagwire.pack.dependencies.runtime_dependencies import PINNING_VARIABLES
    from dagwire.pack.errors import PackError

    errors: dict[object, PackError] = {}
    for source_spec in (spec, EnvironmentSpec(install_method=spec.install_method)):
        with open_uv(source_spec, interpreter, report_output) as uv:
            options = uv.list_index_options()
            source = repr((options, uv.configuration.variables, uv.working_directory))
            if source in errors:
                continue
            options += ["--python", interpreter.executable, "--target", directory, "--link-mode", "copy"]
            try:
                replace(uv, unset_variables=PINNING_VARIABLES).run_command("pip", "install", *options, requirement)
            except PackError as error:
                errors[source] = error
            else:
                return
    raise DagwireError(
        "dagwire's runtime needs {} for Python {}.{}, and no index provided it. ".format(
            requirement, *interpreter.version
        )
        + "Add it to the task's index or the worker's, install it in the task's environment, run `dagwire sync` where "
        f"an index has it, or use Airflow's Python {sys.version_info.major}.{sys.version_info.minor}, which needs no "
        f"index.\n{next(iter(errors.values()))}"
    )


def _copy_runtime(directory: Path, *, has_host_abi: bool) -> None:
    """Copy dagwire and its private libraries into `directory`. If `has_host_abi`, copy msgspec and bytecode too."""
    from dagwire.pack.archive import list_files
    from dagwire.pack.dependencies.runtime_dependencies import InstalledLibraries, get_requirement

    # The whole package: if the environment has dagwire too, its entry points make Airflow import from this copy.
    package_files = list_files(Path(_PACKAGE_DIRECTORY)).items()
    files = {name: path for name, path in package_files if path.exists()}  # an editor's lock file is a broken link
    _copy_files(files, directory / PACKAGES_DIRECTORY / "dagwire", has_host_abi)
    libraries = InstalledLibraries(sys.path, {})
    if has_host_abi:
        _copy_files(libraries.list_files(["msgspec"]), directory / FALLBACK_DIRECTORY, True)
    distributions = {name: optional_libraries.DISTRIBUTIONS[name] for name in optional_libraries.TEMPLATE_LIBRARIES}
    # Their extension modules are optional, and are specific to one ABI.
    files = {name: path for name, path in libraries.list_files(distributions.values()).items() if path.suffix != ".so"}
    _copy_files(files, directory / LIBRARIES_DIRECTORY, False)
    minimum_releases = {
        name: max(optional_libraries.parse_release(bound.version) for bound in get_requirement(distribution).specifier)
        for name, distribution in (distributions | {"msgspec": "msgspec"}).items()
    }
    (directory / LIBRARIES_DIRECTORY / optional_libraries.MINIMUM_VERSIONS_FILE).write_bytes(
        marshal.dumps(minimum_releases)
    )


def _copy_files(files: Mapping[str, Path], directory: Path, includes_bytecode: bool) -> None:
    """Copy `files` into `directory`. Modification times are preserved, so that copied bytecode stays valid."""
    import shutil

    pairs = {f"{directory}/{name}": str(path) for name, path in files.items() if path.suffix != ".pyc"}
    if includes_bytecode:
        bytecode_pairs = [[*map(_get_bytecode_path, pair)] for pair in pairs.items() if pair[0].endswith(".py")]
        pairs |= {destination: source for destination, source in bytecode_pairs if os.access(source, os.R_OK)}
    for parent in {os.path.dirname(destination) for destination in pairs}:
        os.makedirs(parent, exist_ok=True)
    for destination, source in pairs.items():
        status = os.stat(source)
        os.utime(shutil.copyfile(source, destination), ns=(status.st_atime_ns, status.st_mtime_ns))


def _get_bytecode_path(source_path: str) -> str:
    directory, name = os.path.split(source_path)
    return f"{directory}/__pycache__/{name.removesuffix('.py')}.{sys.implementation.cache_tag}.pyc"
