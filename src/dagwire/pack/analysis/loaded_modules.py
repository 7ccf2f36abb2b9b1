"""A script that runs import statements in the bundle's environment, and lists the source files that they load.

The list decides which bytecode is packed, so it must not depend on the machine's load. An import that times out or runs
out of a resource therefore ends the process with no list. Usage: `loaded_modules.py RESULT LOG TIMEOUT < imports.json`.
"""

import errno
import faulthandler
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from dagwire.optional_libraries import import_library

_RESOURCE_ERRNOS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT)
# A RuntimeError from `threading`, and an ImportError from the dynamic linker.
_RESOURCE_MESSAGES = ("can't start new thread", "failed to map segment", "Cannot allocate memory")


class _MainThreadFinder:
    """A finder that rejects library imports in background threads, which would race with process exit."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        is_library = name.partition(".")[0] not in sys.stdlib_module_names
        if is_library and threading.current_thread() is not threading.main_thread():
            raise ImportError(f"{name} is imported by a background thread")


def _is_load_dependent(error: BaseException | None) -> bool:
    visited = set()
    while error is not None and id(error) not in visited:
        if (
            isinstance(error, MemoryError | TimeoutError | subprocess.TimeoutExpired | KeyboardInterrupt)
            or (isinstance(error, OSError) and error.errno in _RESOURCE_ERRNOS)
            or (isinstance(error, subprocess.CalledProcessError) and error.returncode < 0)
            or any(message in str(error.args) for message in _RESOURCE_MESSAGES)
        ):
            return True
        visited.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _import_names(module: str, *names: str) -> None:
    __import__(module, fromlist=names)


def _list_modules(result_path: str, log_path: str, timeout: str) -> NoReturn:
    """Write the files to `result_path`. The last line in `log_path` names the import that failed, if one did."""
    importers: list[Callable[..., object]] = [import_library, _import_names]
    sys.meta_path.insert(0, _MainThreadFinder)
    for importer, statements in zip(importers, json.load(sys.stdin), strict=True):
        for names in statements:
            with open(log_path, "a", encoding="utf-8") as log:
                print(names[0], file=log)
            faulthandler.dump_traceback_later(float(timeout), exit=True, file=2)
            try:
                importer(*names)
            except BaseException as error:  # most are optional imports, which fail in every run
                if _is_load_dependent(error):
                    os._exit(1)
    modules = [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    with open(result_path, "w", encoding="utf-8") as result:
        json.dump([file for file in files if isinstance(file, str) and file.endswith(".py")], result)
    os._exit(0)


if __name__ == "__main__":
    _list_modules(*sys.argv[1:])
