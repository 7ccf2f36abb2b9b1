"""Additional Python interpreters, for bundles whose Python version differs from Airflow's."""

import subprocess
import sys
from functools import cache

from uv import find_uv_bin

from dagwire.pack.dependencies.uv import find_python

NEWEST_VERSION = "3.15"


@cache
def ensure_python(version: str) -> str:
    """Return the path of Python `version`, and install it with uv if it is missing."""
    if path := find_python(version):
        return path
    subprocess.run([find_uv_bin(), "python", "install", "--no-bin", version], check=True)
    return str(find_python(version))


def ensure_other_python() -> tuple[str, str]:
    """Return the version and path of a Python other than the running one."""
    version = "3.14" if "{}.{}".format(*sys.version_info) == NEWEST_VERSION else NEWEST_VERSION
    return version, ensure_python(version)
