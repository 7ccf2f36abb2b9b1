"""Selection and inspection of interpreters. Each result is a record, so a later task runs no subprocess."""

import os
import shutil
from typing import Any

from dagwire.environments.installer_settings import is_pip_selected
from dagwire.environments.records import compute_key, get_or_create_record
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler
from dagwire.errors import DagwireError
from dagwire.runtime.cache.procfs import read_bytes_or_empty

_DISCOVERY_VARIABLES = ("PATH", "PYENV_VERSION", "UV_PYTHON", "UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON")


def find_interpreter(
    spec: EnvironmentSpec, report_output: OutputHandler | None, lifetime_seconds: float = float("inf")
) -> Interpreter:
    """Return the base interpreter for `spec.python_version`, which uv installs if it is missing.

    The search is repeated after `lifetime_seconds`. `report_output` is as for `lease_environment`.
    """

    def search_interpreter() -> dict[str, Any]:
        from dagwire.environments.installation.discovery import discover_interpreter

        assert report_output is not None
        description = discover_interpreter(spec, report_output)
        return description | {"fingerprint": _compute_fingerprint(description["executable"])}

    variables = sorted(item for item in os.environ.items() if item[0].startswith(_DISCOVERY_VARIABLES))
    on_path = shutil.which(f"python{spec.python_version or ''}")
    description = get_or_create_record(
        compute_key("interpreter", spec.python_version, is_pip_selected(spec), variables, on_path),
        search_interpreter if report_output else None,
        image_key=compute_key("interpreter", spec.python_version),
        is_valid=lambda value: value["fingerprint"] == _compute_fingerprint(value["executable"]),
        lifetime_seconds=lifetime_seconds,
    )
    return _create_interpreter(description)


def inspect_interpreter(python: str, report_output: OutputHandler | None) -> Interpreter:
    """Return the Interpreter that the program `python` runs. `report_output` is as for `lease_environment`.

    A script is run each time, since it may select another interpreter without being modified.
    """

    def run_probe() -> dict[str, Any]:
        from dagwire.environments.probing import probe_interpreter

        return probe_interpreter(python)

    python = shutil.which(python) or python
    try:
        with open(python, "rb") as file:
            is_script = file.read(2) == b"#!"
    except OSError:  # the probe reports the error, unless the file is execute-only
        is_script = False
    if is_script:
        if report_output is None:
            raise FileNotFoundError(f"{python} is a script, whose interpreter is not recorded")
        return _create_interpreter(run_probe())
    settings = read_bytes_or_empty(os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg"))
    key = compute_key("inspection", os.path.abspath(python), _compute_fingerprint(python), settings)
    return _create_interpreter(get_or_create_record(key, run_probe if report_output else None))


def _compute_fingerprint(python: str) -> str:
    """Return a value that changes when the file `python` is replaced, and that an image's layers preserve."""
    try:
        status = os.stat(python)
    except OSError:
        return ""
    return f"{os.path.realpath(python)} {status.st_size} {int(status.st_mtime)}"


def _create_interpreter(description: dict[str, Any]) -> Interpreter:
    executable, (major, minor, patch) = description["executable"], description["version"]
    if (major, minor) < (3, 11):
        raise DagwireError(
            f"dagwire needs Python 3.11 or later, and {executable} is Python {major}.{minor}.{patch}. "
            "Select a newer one with python_version or python, or keep the stock operator for this task"
        )
    return Interpreter(
        executable,
        (major, minor, patch),
        compute_key(executable, description["extension_suffix"], description["build"]),
        description["extension_suffix"],
        tuple(description["import_paths"]),
        description["standard_library"],
    )
