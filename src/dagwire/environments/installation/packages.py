"""Resolution of a task's requirements, and installation of packages into a new virtual environment."""

import json
import os
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w
from packaging.utils import canonicalize_name
from packaging.version import Version

from dagwire.environments.credentials import find_credentials, redact_secrets, strip_credentials, strip_query
from dagwire.environments.installation.uv import TaskUv, open_private_directory, open_uv
from dagwire.environments.installer_settings import is_pip_selected
from dagwire.environments.lock_files import iterate_sources
from dagwire.environments.probing import probe_interpreter
from dagwire.environments.requirements import split_option
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler
from dagwire.pack.dependencies.uv import KilledError
from dagwire.pack.errors import PackError

# `uv pip compile` rejects these options of `uv pip install`, none of which affects a resolution.
_INSTALL_FLAGS = (
    "--reinstall", "--force-reinstall", "--require-hashes", "--no-require-hashes", "--verify-hashes",
    "--no-verify-hashes", "--exact", "--strict", "--no-editable", "--break-system-packages",
    "--no-break-system-packages", "--system",
)  # fmt: skip
_INSTALL_OPTIONS = ("--reinstall-package", "--no-editable-package")
# With these, uv would omit the resolution from its output, or reject a pylock file.
_QUIET_FLAGS = ("-q", "--quiet")
_RESOLUTION_OPTIONS = (
    "--constraint",
    "--override",
    "--overrides",
    "--excludes",
    "-r",
    "--requirement",
    "--requirements",
)
# A hard link would let a task modify uv's cache, and each further link would change the file's ctime.
_COPY_FILES = "--link-mode=copy"


def resolve_requirements(
    spec: EnvironmentSpec,
    interpreter: Interpreter | None,
    report_output: OutputHandler,
    *,
    is_universal: bool = False,
    previous_lock: dict[str, Any] | None = None,
    arguments: Sequence[str] = (),
) -> dict[str, Any]:
    """Resolve the requirements of `spec` for `interpreter` into a pylock document with absolute paths.

    The document has no credentials. With `is_universal`, it covers every platform. uv keeps the versions in
    `previous_lock` where it can. `arguments` are further options of `uv pip compile`.
    """
    with open_uv(spec, interpreter, report_output, reads_lines=True) as uv, tempfile.TemporaryDirectory() as directory:
        if not uv.requirements.lines and not uv.requirements.options:
            return {"lock-version": "1.0", "created-by": "dagwire", "packages": []}
        for notice in uv.configuration.notices:
            report_output(notice)
        # uv would write the credentials of a direct URL to the output file, which a killed task would leave behind.
        has_direct_credentials = any(find_credentials(line) for line in uv.requirements.lines if line[0] != "-")
        if interpreter and not (is_universal or previous_lock or has_direct_credentials):
            previous_lock = _create_system_lock(spec, interpreter)
        options = _remove_options(uv.configuration.options, (*_INSTALL_FLAGS, *_QUIET_FLAGS), _INSTALL_OPTIONS)
        command = ["pip", "compile", "--format=pylock.toml", "--no-header", "--python", uv.python, *options, *arguments]
        command += [*_write_requirements(uv, []), *(["--universal"] if is_universal else [])]
        if is_universal and not any(argument.startswith("--python-version") for argument in arguments):
            command.append(f"--python-version={uv.target.full_version}")
        base_directories = [str(uv.working_directory)]
        if previous_lock:
            Path(directory, "pylock.toml").write_text(tomli_w.dumps(previous_lock), encoding="utf-8")
            command.append(f"--output-file={directory}/pylock.toml")
            base_directories.insert(0, directory)
        lock = tomllib.loads(uv.run_command(*command))
        # uv caches the metadata of a directory until its pyproject.toml or setup.py changes.
        if names := [package["name"] for package in lock.get("packages", ()) if "directory" in package]:
            lock = tomllib.loads(uv.run_command(*command, *(f"--refresh-package={name}" for name in names)))
        for package in lock.setdefault("packages", []):
            for table in (package, *iterate_sources(package)):
                table.update({key: strip_credentials(table[key]) for key in table.keys() & {"url", "index"}})
                if "path" in table:
                    paths = [os.path.normpath(os.path.join(base, table["path"])) for base in base_directories]
                    table["path"] = next(filter(os.path.exists, paths), paths[-1])
    return lock


def _create_system_lock(spec: EnvironmentSpec, interpreter: Interpreter) -> dict[str, Any] | None:
    """Return the system packages of `interpreter` as a pylock document, if the installer for `spec` would keep them.

    pip counts a system package as installed if `system_site_packages` is true. uv does not.
    """
    if not (spec.system_site_packages and is_pip_selected(spec)) or {"-I", "--ignore-installed"} & {
        *spec.install_options
    }:
        return None
    paths = probe_interpreter(interpreter.executable)["import_paths"]
    versions = dict[str, str]()
    for distribution in metadata.distributions(path=paths):
        with suppress(KeyError, TypeError, ValueError, OSError):  # its metadata is missing or invalid
            fields = distribution.metadata
            versions.setdefault(canonicalize_name(fields["Name"], validate=True), str(Version(fields["Version"])))
    packages = [{"name": name, "version": version} for name, version in versions.items()]
    return {"lock-version": "1.0", "created-by": "dagwire", "packages": packages}


def list_local_paths(lock: dict[str, Any]) -> dict[str, bool]:
    """Return the local files and directories in `lock`, each with whether a requirement names it directly."""
    paths = {}
    for package in lock["packages"]:
        for source in iterate_sources(package):
            url = urlsplit(source.get("url", ""))
            if "vcs" not in package and (path := source.get("path") or (url.scheme == "file" and unquote(url.path))):
                paths[path] = "archive" in package or "directory" in package
    return paths


def install_requirements(
    spec: EnvironmentSpec,
    interpreter: Interpreter,
    directory: str,
    report_output: OutputHandler,
    *,
    pins: list[str],
    local_names: list[str],
) -> None:
    """Install the requirements of `spec` into the new environment `directory`, with the versions in `pins`.

    uv reads the requirements themselves, so their hashes and options apply. It builds `local_names` again.
    """
    create_virtual_environment(spec, interpreter, directory, report_output, prefers_index=not is_pip_selected(spec))
    if pins or local_names or spec.requirements or spec.install_options:
        with open_uv(spec, interpreter, report_output, reads_lines=True) as uv:
            _run_installation(
                uv, directory, local_names, *uv.configuration.options, "-r", *_write_requirements(uv, pins)
            )


def install_lock(
    spec: EnvironmentSpec, interpreter: Interpreter, directory: str, report_output: OutputHandler, lock: dict[str, Any]
) -> None:
    """Install the packages of the pylock document `lock`, except dagwire, into the new environment `directory`."""
    create_virtual_environment(spec, interpreter, directory, report_output)
    if packages := [package for package in lock.get("packages", ()) if package["name"] != "dagwire"]:
        # The file has whole URLs, so it must not outlive a killed task.
        with open_uv(spec, interpreter, report_output) as uv, open_private_directory() as lock_directory:
            path = Path(lock_directory, "pylock.toml")
            path.write_text(tomli_w.dumps(lock | {"packages": packages}), encoding="utf-8")
            options = _remove_options(uv.configuration.options, ("--require-hashes",), _RESOLUTION_OPTIONS)
            local_names = [package["name"] for package in packages if "directory" in package]
            _run_installation(uv, directory, local_names, *options, "--preview-features=pylock", "-r", str(path))


def create_virtual_environment(
    spec: EnvironmentSpec,
    interpreter: Interpreter,
    directory: str,
    report_output: OutputHandler,
    *,
    prefers_index: bool = False,
) -> None:
    """Create a virtual environment of `interpreter` in `directory`, with pip, and before Python 3.12 setuptools.

    With `prefers_index` they come from the index, as with `uv venv --seed`. Otherwise, or if the index lacks them, they
    are the wheels that `python -m venv` installs.
    """
    wheel_directories = [Path(interpreter.standard_library, "ensurepip/_bundled"), Path("/usr/share/python-wheels")]
    names = ("pip", "setuptools") if interpreter.version < (3, 12) else ("pip",)
    wheel_lists = ([wheel for name in names for wheel in path.glob(f"{name}-*.whl")] for path in wheel_directories)
    wheels = next(filter(None, wheel_lists), [])
    with open_uv(spec, interpreter, report_output) as uv:
        command = ["venv", "--quiet", "--no-project", "--allow-existing", _COPY_FILES, "--python", uv.python, directory]
        command += ["--system-site-packages"] if spec.system_site_packages else []
        if prefers_index or not wheels:
            try:
                uv.run_command(*command, "--seed", *uv.list_index_options())
            except KilledError:
                raise
            except PackError:
                report_output("The index did not provide pip, so the interpreter's own copy is used if it has one")
            else:
                return
        uv.run_command(*command)
        if wheels:
            options = ["--quiet", "--no-config", "--no-index", "--no-deps", "--no-require-hashes", _COPY_FILES]
            unconstrained_uv = replace(uv, unset_variables=["UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE"])
            unconstrained_uv.run_command("pip", "install", *options, "--python", directory, *map(str, wheels))


def _run_installation(uv: TaskUv, directory: str, local_names: list[str], *arguments: str) -> None:
    rebuild_options = [f"--reinstall-package={name}" for name in local_names]
    command = ["pip", "install", _COPY_FILES, "--python", f"{directory}/bin/python", *rebuild_options, *arguments]
    replace(uv, unset_variables=["UV_NO_EDITABLE"]).run_command(*command)
    _remove_recorded_tokens(directory, uv.secrets)


def _remove_recorded_tokens(directory: str, secrets: list[str]) -> None:
    """Remove the query and `secrets` from each direct_url.json in `directory`, which all users may read."""
    for path in Path(directory).glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
        origin = json.loads(path.read_bytes())
        if (url := redact_secrets(strip_query(origin["url"]), secrets)) != origin["url"]:
            path.write_text(json.dumps(origin | {"url": url}), encoding="utf-8")


def _write_requirements(uv: TaskUv, pins: list[str]) -> list[str]:
    """Return the path of the requirements file, then the options that apply the constraints and `pins`.

    The override drops dagwire, whose runtime is outside the environment.
    """

    def write_lines(lines: list[str]) -> str:
        return uv.write_anonymous_file(strip_credentials("\n".join(lines), "git+"))

    # Each option replaces its variable.
    constraints, overrides = (os.environ.get(name, "").split() for name in ("UV_CONSTRAINT", "UV_OVERRIDE"))
    overrides.append(write_lines(['dagwire; sys_platform == "none"']))
    if constraint_lines := [*uv.requirements.constraints, *pins]:
        constraints.append(write_lines(constraint_lines))
    options = [*(f"--constraints={path}" for path in constraints), *(f"--overrides={path}" for path in overrides)]
    return [write_lines(uv.requirements.lines), *options]


def _remove_options(options: list[str], flags: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """Return `options` without `flags`, and without the options `names` and their values."""
    remaining, arguments = [], iter(options)
    for argument in arguments:
        name, value = split_option(argument)
        if name in names:
            _ = value or next(arguments, "")
        elif name not in flags:
            remaining.append(argument)
    return remaining
