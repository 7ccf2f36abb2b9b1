"""Compilation, on two cores, of the modules that a new cache entry's first task is likely to import.

The task would compile them on one core, and they would be compiled again at its exit, since a task's bytecode is not
trusted. Bytecode that is written during the build is trusted.
"""

import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SCRIPT = os.path.join(os.path.dirname(__file__), "compile_imports.py")
# This bounds the delay of a task that imports few of its requirements.
_TIMEOUT_SECONDS = 2.0
# A container may have a lower processor limit than the machine reports, so the count is fixed.
_PROCESS_COUNT = 2


@contextmanager
def compile_imports(python: str, directory: str, modules: list[str]) -> Iterator[None]:
    """Compile `modules` in `directory` and their imports with `python`, during the block and then until a timeout.

    Failures are ignored, since an import compiles whatever is missing.
    """
    with ExitStack() as exit_stack:
        processes = []
        for _ in range(_PROCESS_COUNT if modules else 0):
            command = [python, "-IS", _SCRIPT, str(os.getpid()), directory, *modules]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            processes.append(exit_stack.enter_context(process))
            exit_stack.callback(process.kill)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        yield
        with suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(deadline - time.monotonic())


def compile_requirements(python: str, environment: str, lines: Iterable[str]) -> None:
    """Compile the top-level modules of the requirements `lines` in the directory `environment`, and their imports."""
    names = {_normalize_name(match[0]) for line in lines if (match := re.match(r"\w[\w.-]*", line))}
    for directory in Path(environment).glob("lib/python*/site-packages"):
        modules = [
            module
            for path in directory.glob("*.dist-info/RECORD")
            if _normalize_name(path.parent.name.partition("-")[0]) in names
            for module in re.findall(r"(?m)^(\w+)(?:/__init__)?\.py,", path.read_text("utf-8", "replace"))
        ]
        with compile_imports(python, str(directory), modules):
            pass


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
