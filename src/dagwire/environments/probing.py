"""Inspection of an interpreter by running it."""

import json
import os
import platform
import subprocess
import sys
import sysconfig
from typing import Any

from dagwire.errors import DagwireError

# This must run on Python 2.7 too, so that an unsupported version is reported as such.
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, os, platform, sysconfig
print("\\ndagwire:" + json.dumps({
    "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "version": list(sys.version_info[:3]),
    "extension_suffix": sysconfig.get_config_var("EXT_SUFFIX"),
    "import_paths": sys.path,
    "standard_library": os.path.dirname(os.__file__),
    "build": [sys.version, platform.machine(), platform.libc_ver()],
}))
"""


def describe_base_interpreter(python: str) -> dict[str, Any]:
    """Return the description of the base interpreter of the virtual environment's `python`, without import paths.

    No subprocess is needed if this process runs on the same base interpreter.
    """
    executable = os.path.realpath(python)
    if executable != os.path.realpath(sys.executable):
        return probe_interpreter(python) | {"import_paths": []}
    return {
        "executable": executable,
        "version": list(sys.version_info[:3]),
        "extension_suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "import_paths": [],
        "standard_library": os.path.dirname(os.__file__),
        "build": [sys.version, platform.machine(), list(platform.libc_ver())],
    }


def probe_interpreter(python: str) -> dict[str, Any]:
    """Run the program `python` and return its description. Raise DagwireError if it is not a working interpreter."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    try:
        process = subprocess.run(
            [python, "-c", _PROBE], env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
    except OSError as error:
        reason = str(error)
    else:
        for line in process.stdout.splitlines():  # a wrapper script may print other lines
            if line.startswith(b"dagwire:"):
                return dict(json.loads(line.removeprefix(b"dagwire:")))
        reason = f"exit status {process.returncode}. {process.stderr.decode(errors='replace').strip()}".strip()
    raise DagwireError(f"{python} is not a working Python interpreter ({reason}). Repair it, or select another")
