"""The environment variables that an import reads, which the user's code would set too late in a fork."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagwire.runtime.forkserver.vetting.watched_files import list_loaded_binaries

# Native code reads variables with these prefixes without `os.environ`, often under computed names.
_NATIVE_PREFIXES = "OMP_ GOMP_ KMP_ OPENBLAS_ GOTO_ MKL_ BLIS_ NPY_ RAYON_ ARROW_ MIMALLOC_ _RJEM_ CUDA_ TF_"


class EnvironmentReadTracker:
    """A record of the environment variables that preloaded libraries may read on import.

    Each dict maps a variable name, a name prefix or a binary's path to the library.
    """

    def __init__(self) -> None:
        self._library_by_name: dict[str, str] = {}
        self._library_by_prefix: dict[str, str] = {}
        self._library_by_binary: dict[str, str] = {}

    @contextmanager
    def track_reads(self, library: str) -> Iterator[None]:
        environ_type: Any = type(os.environ)
        original_getitem, modules, binaries = environ_type.__getitem__, set(sys.modules), _list_environment_binaries()

        def record_read(environment: object, name: str | bytes) -> object:
            self._library_by_name.setdefault(os.fsdecode(name), library)
            return original_getitem(environment, name)

        environ_type.__getitem__ = record_read
        try:
            yield
        finally:
            environ_type.__getitem__ = original_getitem
        packages = {name.partition(".")[0] for name in sys.modules.keys() - modules} - sys.stdlib_module_names
        packages.discard("airflow")  # a bundle's Airflow is isolated from the worker's AIRFLOW_* variables
        new_binaries = _list_environment_binaries() - binaries
        prefixes = [f"{name.upper()}_" for name in packages] + (_NATIVE_PREFIXES.split() if new_binaries else [])
        self._library_by_prefix = dict.fromkeys(prefixes, library) | self._library_by_prefix
        self._library_by_binary |= dict.fromkeys(new_binaries, library)

    def find_reader(self, pattern: str) -> str | None:
        """Return the library that may read `pattern`, which is a variable name or a prefix followed by `*`."""
        prefix = pattern.removesuffix("*")
        for table in (self._library_by_name, self._library_by_prefix):
            for name, library in table.items():
                is_covered = prefix.startswith(name) if table is self._library_by_prefix else prefix == name
                if is_covered or (prefix != pattern and name.startswith(prefix)):
                    return library
        if "_" in pattern:  # a plain word, such as DEBUG, is in any binary
            text = b"\0" + os.fsencode(prefix) + (b"\0" if prefix == pattern else b"")
            for path, library in self._library_by_binary.items():
                if _contains_bytes(path, text):
                    return library
        return None


def _list_environment_binaries() -> set[str]:
    """Return the paths of the loaded shared libraries that are installed under `sys.prefix`."""
    prefix = os.path.realpath(sys.prefix)
    return {path for path in list_loaded_binaries() if path.startswith(prefix)}


def _contains_bytes(path: str, text: bytes) -> bool:
    import mmap

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text) >= 0
