"""Type checks for `make lint`: mypy and pyright on the documentation's examples, and pyright on tests/typing."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import humanize

from harness.airflow import AIRFLOW_BIN, ROOT
from tests.support.docs import PAGES

# Strict, except that an example may omit annotations.
MYPY_FLAGS = "--strict --allow-untyped-defs --allow-untyped-calls --no-warn-return-any --no-error-summary".split()
# `a >> b` is a statement, and in tests/typing a line with an ignore must be an error.
PYRIGHT_CONFIG = {"reportUnusedExpression": False, "reportUnnecessaryTypeIgnoreComment": True}


def write_examples(page, directory):
    """Write each code block of `page` to the file in `directory` named on its first line. Preserve line numbers."""
    text, files = page.read_text(), {}
    for block in re.finditer(r"^```python\n(# (\S+)\n.*?)^```$", text, re.MULTILINE | re.DOTALL):
        previous_code = files.get(block[2], "")
        files[block[2]] = (
            previous_code + "\n" * (text.count("\n", 0, block.start(1)) - previous_code.count("\n")) + block[1]
        )
    for name, code in files.items():
        (directory / page.name).mkdir(exist_ok=True)
        (directory / page.name / Path(name).name).write_text(code)


def run_mypy(files, python, directory, *flags):
    cache = ROOT / ".mypy_cache" / Path(python).parents[1].name
    return run_checker(
        "mypy", *MYPY_FLAGS, *flags, "--python-executable", python, "--cache-dir", cache, *files, directory=directory
    )


def run_pyright(files, python, directory):
    return run_checker(
        "pyright", "--warnings", "--pythonpath", python, "--project", directory, *files, directory=directory
    )


def run_checker(*command, directory):
    environment = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # disables pyright's update check
    return subprocess.run([sys.executable, "-m", *command], cwd=directory, env=environment, check=False).returncode == 0


def check_examples(directory):
    (directory / "pyrightconfig.json").write_text(json.dumps(PYRIGHT_CONFIG))
    for page in PAGES:
        write_examples(page, directory)
    stock_files = sorted(directory.glob("*/stock_*.py"))
    dagwire_files = sorted(set(directory.glob("*/*.py")) - set(stock_files))
    for page in sorted({file.parent for file in dagwire_files}):  # several pages have an app.py
        yield run_mypy([file for file in dagwire_files if file.parent == page], sys.executable, directory)
    yield run_pyright([*dagwire_files, ROOT / "tests/typing"], sys.executable, directory)
    # Airflow's own environment lacks the packages that a virtualenv task imports, and a stub has no body.
    (directory / "humanize").symlink_to(Path(humanize.__file__).parent)
    yield run_mypy(
        stock_files, AIRFLOW_BIN / "python", directory, "--follow-imports=silent", "--disable-error-code=empty-body"
    )
    yield run_pyright(stock_files, AIRFLOW_BIN / "python", directory)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        sys.exit(0 if all(list(check_examples(Path(temporary_directory)))) else 1)
