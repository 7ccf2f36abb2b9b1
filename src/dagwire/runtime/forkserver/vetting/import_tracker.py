"""A record of the modules that a server's imports search for, and the refusal of the user's own modules."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from types import FrameType, ModuleType

from dagwire.runtime.cache.procfs import read_bytes_or_empty

# The functions that import a module by a name from an entry point, or from Airflow's configuration.
_PLUGIN_LOADERS = ("EntryPoint.load", "import_string")


class UserModuleRefusal(BaseException):
    """Ends an import that would run the user's code. It is no Exception, so a library's fallback does not catch it."""


class ImportTracker:
    """A meta path finder that finds nothing."""

    def __init__(self) -> None:
        self.searched_paths: dict[str, list[str]] = {}
        """The search path of each module that was searched for. That of a top-level module is empty."""
        self.refused_name: str | None = None
        self._vet_plugin: Callable[[str], None] | None = None
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._user_directories = {os.path.abspath(entry) for entry in entries}

    @contextmanager
    def track_imports(self, vet_plugin: Callable[[str], None] | None = None) -> Iterator[None]:
        """Track the block's imports. Call `vet_plugin` with the name of each plugin that a library loads."""
        self._vet_plugin = vet_plugin
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        """Record the search for `name` in `path`. Raise UserModuleRefusal if it would find the user's own module."""
        self.searched_paths[name] = list(path or ())
        # A submodule of a regular package is as safe as the package. A namespace package can span directories.
        is_in_regular_package = getattr(sys.modules.get(name.rpartition(".")[0]), "__file__", None)
        if not is_in_regular_package and self.is_user_module(name, path):
            self.refused_name = name
            raise UserModuleRefusal
        if (vet_plugin := self._vet_plugin) and _is_loading_plugin():
            self._vet_plugin = None  # the trial import searches for `name` too
            try:
                vet_plugin(name)
            finally:
                self._vet_plugin = vet_plugin

    def is_user_module(self, name: str, path: Sequence[str] | None = None) -> bool:
        """Return whether `name` resolves to a file of a PYTHONPATH directory that no installer put there."""
        spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return False
        directory = os.path.abspath(spec.origin)
        for _ in range(name.count(".") + 1 + (spec.submodule_search_locations is not None)):
            directory = os.path.dirname(directory)
        return directory in self._user_directories and not _is_installed(spec.origin, directory)


def _is_loading_plugin() -> bool:
    """Return whether one of _PLUGIN_LOADERS has started the innermost import."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        if frame.f_code.co_qualname in _PLUGIN_LOADERS:
            return True
        frame = frame.f_back
    return False


def _is_installed(path: str, directory: str) -> bool:
    """Return whether the RECORD of a distribution in `directory` lists the file `path`."""
    line_start = b"\n" + os.fsencode(os.path.relpath(path, directory)) + b","
    with suppress(OSError):  # `directory` is a ZIP file
        records = (f"{directory}/{name}/RECORD" for name in os.listdir(directory) if name.endswith(".dist-info"))
        return any(line_start in b"\n" + read_bytes_or_empty(record) for record in records)
    return False
