"""The client of preload_driver.py."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.integration.pack.conftest import write_tree


@contextmanager
def start_preload_driver(**variables):
    """Yield a function that writes `files` to `directory`, preloads `names`, and returns the driver's response."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("preload_driver.py"))]
    environment = os.environ | variables
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as driver:

        def preload_modules(directory, files, names=("sample",), after_preload="", site_directories=()):
            write_tree(directory, {"dags/dag.py": "", "site/other.py": "", **files})
            request = {"names": names, "after_preload": after_preload, "site_directories": site_directories}
            print(json.dumps({"directory": str(directory), **request}), file=driver.stdin, flush=True)
            return json.loads(driver.stdout.readline())

        yield preload_modules
