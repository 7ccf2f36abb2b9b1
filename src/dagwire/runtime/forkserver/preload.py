"""The libraries that a fork server imports for its tasks.

Invariants:
- The server never runs a module of the user's, also not when a library imports it.
- A library that is not on the tested list is imported only after a trial import has taken nothing from its process.
- The same holds for a plugin that any library loads. Startup code, which has already run, is repeated in a trial.
- After any import, the server has no new thread, descriptor or output, or else tasks start cold.
- A PreloadError never contains a variable's value.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from importlib.machinery import PathFinder
from typing import Any

from dagwire.runtime.forkserver.tested_libraries import is_tested_module
from dagwire.runtime.forkserver.vetting.import_tracker import ImportTracker, UserModuleRefusal
from dagwire.runtime.forkserver.vetting.process_state import find_import_effect
from dagwire.runtime.forkserver.vetting.startup_code import list_startup_modules, rerun_startup_code
from dagwire.runtime.forkserver.vetting.variable_reads import EnvironmentReadTracker
from dagwire.runtime.forkserver.vetting.watched_files import WatchedFiles
from dagwire.runtime.process.shutdown import track_finalizers


def _replace_authentication_key(module: Any) -> None:
    module.current_process().authkey = os.urandom(32)


# Python's own `random` reseeds itself at a fork.
_RESEED: dict[str, Callable[[Any], object]] = {
    "multiprocessing.process": _replace_authentication_key,
    "numpy.random": lambda module: module.seed(memoryview(os.urandom(32)).cast("I").tolist()),
    "polars": lambda module: module.set_random_seed(int.from_bytes(os.urandom(7))),
    "torch": lambda module: module.default_generator.seed(),
}


class PreloadError(Exception):
    """A condition under which tasks must start cold. The message gives the reason."""


class _PluginRefusal(BaseException):
    """Ends the import of a plugin that tasks cannot share. It is no Exception, so a loader does not catch it."""


class PreloadedLibraries:
    def __init__(
        self, names: Sequence[str], assignments: Iterable[Sequence[str]] = (), cache_entries: Iterable[str] = ()
    ) -> None:
        """Import the modules `names` into the server. Raise PreloadError if a fork would differ from a cold start.

        `assignments` lists the environment variables that the project sets, as in a bundle's config.
        `cache_entries` lists the directories whose files never change.
        """
        self.names: list[str] = []
        """The imported modules. They end before a tested name that is missing or is the user's own module."""
        assignments = list(assignments)
        self._watched_files = WatchedFiles(cache_entries)
        self._import_tracker = ImportTracker()
        read_tracker = EnvironmentReadTracker()
        startup_names = list_startup_modules()
        if startup_names and (finding := self._run_trial_import("site", lambda _: rerun_startup_code(startup_names))):
            raise PreloadError(f"a .pth file or sitecustomize {finding}")
        for name in names:
            if is_tested_module(name) and not self._is_library(name.partition(".")[0]):
                break  # the task's own import comes before those of the later names
            with read_tracker.track_reads(name) if assignments else nullcontext(), track_finalizers():
                self._import_library(name)
            self.names.append(name)
        for pattern, source_location, setter in assignments:
            # A preloaded library sets its own variables before it reads them.
            if setter not in sys.modules and (library := read_tracker.find_reader(pattern)):
                description = "variables that may be" if pattern.endswith("*") else f"{pattern}, which is"
                raise PreloadError(
                    f"{source_location} sets {description} read when {library} is imported; set them on the worker"
                )
        self._watched_files.watch_modules({name: [] for name in names} | self._import_tracker.searched_paths)

    def is_current(self) -> bool:
        """Return whether a direct start would load the same files as the server did."""
        return self._watched_files.is_unchanged()

    def refresh_library_state(self) -> None:
        """In a fork, reseed the libraries' random generators, and discard the listings of the search path."""
        for directory in self._watched_files.search_path_listings:
            sys.path_importer_cache.pop(directory, None)
        for name, reseed in _RESEED.items():
            if name in sys.modules:
                reseed(sys.modules[name])

    def _is_library(self, package: str) -> bool:
        """Return whether `package` is installed on the search path, and no module of the user's shadows it."""
        spec = PathFinder.find_spec(package)
        return bool(spec and spec.origin) and not self._import_tracker.is_user_module(package)

    def _import_library(self, name: str) -> None:
        effect = None
        try:
            # Airflow is the only tested library whose import reads configuration files.
            if name not in sys.modules and (not is_tested_module(name) or name.partition(".")[0] == "airflow"):
                with self._import_tracker.track_imports():
                    effect = self._run_trial_import(name)
            with self._import_tracker.track_imports(self._vet_plugin):
                effect = effect or find_import_effect(lambda: __import__(name))
        except UserModuleRefusal:
            pass
        except _PluginRefusal as refusal:
            effect = str(refusal)
        except (Exception, SystemExit) as error:  # the message might contain a variable's value
            effect = f"in the server raised {type(error).__name__}"
        if refused_name := self._import_tracker.refused_name:
            effect = f"would run {refused_name}, a module of the Dag bundle or of PYTHONPATH"
        if effect:
            remedy = "set `preload=[]` to omit this message" if is_tested_module(name) else "take it out of `preload`"
            raise PreloadError(f"importing {name} {effect}; {remedy}")

    def _vet_plugin(self, name: str) -> None:
        """Raise _PluginRefusal if tasks cannot share the import of the plugin module `name`."""
        package = name.partition(".")[0]
        is_trusted = package in ("airflow", "dagwire") or package in sys.stdlib_module_names or is_tested_module(name)
        if not is_trusted and (finding := self._run_trial_import(name)):
            raise _PluginRefusal(f"loads the plugin {name}, which {finding}")

    def _run_trial_import(self, name: str, import_module: Callable[[str], object] = __import__) -> str | None:
        """Import `name` in a child, and watch the files that it reads. Return why tasks cannot share the import."""
        from dagwire.runtime.forkserver.vetting.import_observer import observe_import

        report = observe_import(name, import_module)
        self._watched_files.watch_files(report.files)
        self._watched_files.watch_directories(report.directories)
        return report.finding
