"""The search for the interpreter from which the stock operator would create a virtual environment."""

import re
import shutil
import sys
import tempfile
from contextlib import suppress
from typing import Any

from dagwire.environments.installation.uv import open_uv
from dagwire.environments.installer_settings import is_pip_selected
from dagwire.environments.probing import describe_base_interpreter, probe_interpreter
from dagwire.environments.spec import EnvironmentSpec, OutputHandler
from dagwire.errors import DagwireError
from dagwire.pack.dependencies.uv import KilledError, find_python
from dagwire.pack.errors import PackError


def discover_interpreter(spec: EnvironmentSpec, report_output: OutputHandler) -> dict[str, Any]:
    """Return the description of the interpreter for `spec.python_version`. uv installs it if none is found."""
    version = spec.python_version or ""
    is_version_number = not version or version[0].isdigit()
    request = f"python{version}" if is_version_number else version
    if (match := re.match(r"(\d+)(?:\.(\d+))?", version)) and (int(match[1]), int(match[2] or 11)) < (3, 11):
        raise DagwireError(
            f"dagwire needs Python 3.11 or later, and python_version is {version!r}. "
            "Select a newer one, or keep the stock operator for this task"
        )
    if is_pip_selected(spec) and (python := shutil.which(request)):
        with suppress(DagwireError):  # a version manager's shim fails unless its version is selected
            return probe_interpreter(python)
    # The indexes are irrelevant here, and pip's must not disable the configuration files that select uv's interpreters.
    uv_spec = EnvironmentSpec(project=spec.project, install_method="uv")
    with open_uv(uv_spec, None, report_output) as uv, tempfile.TemporaryDirectory() as directory:
        command = ["venv", "--quiet", "--no-project", "--allow-existing", "--python", request, directory]
        try:
            uv.run_command(*command)
        except KilledError:
            raise
        except PackError:
            if python := (is_version_number and find_python(version) if version else sys.executable) or None:
                return probe_interpreter(python)
            report_output(f"Python {version} was not found. Installing it with uv")
            process = uv.run_process(command, {}, allows_python_downloads=True)
            if process.returncode:
                raise DagwireError(
                    f"uv cannot find or install Python {version}. Install it on the worker, or change python_version:\n"
                    + process.stderr.strip()
                ) from None
        return describe_base_interpreter(f"{directory}/bin/python")
