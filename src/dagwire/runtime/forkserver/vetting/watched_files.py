"""The files and directories whose change would make a direct start load something else than a server did.

Invariants:
- A check makes one `stat` for each file and one listing for each directory. It skips cache entries, which their
  leases verify, and the standard library's modules, which change with the interpreter's binary.
- A file that changed after the watch began counts as changed, since the import may have read either version.
- A new or edited Dag file changes nothing, unless it has the name of a module that was imported or searched for.
"""

import os
import stat
import sys
import time
from collections.abc import Iterable, Mapping
from types import ModuleType

from dagwire.runtime.bootstrap.module_registry import is_standard_module
from dagwire.runtime.cache.procfs import read_bytes_or_empty

_INSTALLER_SUFFIXES = (".pth", ".dist-info", ".egg-info", ".egg-link")
_MISSING = (0, 0, 0)


class WatchedFiles:
    def __init__(self, cache_entries: Iterable[str]) -> None:
        """Begin to watch the search path, except under the directories `cache_entries`. Call this before importing."""
        self._start_time = time.time_ns()
        self._immutable_prefixes = tuple(f"{entry}/" for entry in cache_entries)
        self._fingerprints: dict[str, tuple[int, int, int] | None] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._module_names = {*sys.stdlib_module_names, "sitecustomize", "usercustomize"}
        self.search_path_listings: dict[str, frozenset[str]] = {}
        self._watch_search_path()

    def is_unchanged(self) -> bool:
        for directory, listing in self.search_path_listings.items():
            for name in listing ^ _list_directory(directory):
                if name.endswith(_INSTALLER_SUFFIXES) or name.partition(".")[0] in self._module_names:
                    return False
        return all(_list_directory(directory) == listing for directory, listing in self._listings.items()) and all(
            _read_fingerprint(path) == fingerprint for path, fingerprint in self._fingerprints.items()
        )

    def watch_files(self, paths: Iterable[str]) -> None:
        """Watch the content of each of `paths`, or its absence."""
        for path in filter(self._is_mutable, paths):
            fingerprint = _read_fingerprint(path)
            is_modified = self._start_time <= fingerprint[0] <= time.time_ns()
            self._fingerprints.setdefault(path, None if is_modified else fingerprint)

    def watch_directories(self, directories: Iterable[str]) -> None:
        """Watch the names in each of `directories`. In one on the search path, only module names matter."""
        for directory in filter(self._is_mutable, directories):
            if directory not in self.search_path_listings:
                self._listings.setdefault(directory, _list_directory(directory))

    def watch_modules(self, searched_paths: Mapping[str, list[str]]) -> None:
        """Watch the loaded modules and binaries, and `searched_paths`, the search path by module name."""
        self._watch_search_path()  # an import may have extended it
        self._module_names.update(name.partition(".")[0] for name in (*sys.modules, *searched_paths))
        for name, module in list(sys.modules.items()):
            # `getattr` would load a lazy module.
            is_module = issubclass(type(module), ModuleType)
            path = object.__getattribute__(module, "__dict__").get("__file__") if is_module else None
            if isinstance(path, str) and not is_standard_module(name, path):
                self.watch_files([path])
        for name in searched_paths.keys() - sys.modules.keys():
            self.watch_directories(searched_paths[name])
        for directory, listing in self.search_path_listings.items():
            self.watch_files(f"{directory}/{name}" for name in listing if name.endswith(".pth"))
            initializers = (f"{directory}/{name}/__init__.py" for name in listing & self._module_names)
            self.watch_files(path for path in initializers if not os.path.exists(path))
        self.watch_files([sys.executable, f"{sys.prefix}/pyvenv.cfg", *list_loaded_binaries(), *_list_data_files()])

    def _watch_search_path(self) -> None:
        site = sys.modules.get("site")
        user_site = [site.USER_SITE] if site and site.ENABLE_USER_SITE and site.USER_SITE else []
        for entry in filter(self._is_mutable, map(os.path.abspath, [*sys.path, *user_site])):
            if os.path.isfile(entry):
                self.watch_files([entry])
            elif entry not in self.search_path_listings:
                self.search_path_listings[entry] = _list_directory(entry)

    def _is_mutable(self, path: str) -> bool:
        return not f"{path}/".startswith(self._immutable_prefixes)


def list_loaded_binaries() -> set[str]:
    """Return the paths of the loaded shared libraries."""
    paths = (os.fsdecode(line.split(None, 5)[-1]) for line in read_bytes_or_empty("/proc/self/maps").splitlines())
    return {path for path in paths if ".so" in path}


def _list_data_files() -> list[str]:
    """Return the files that native code reads once: the time zone, and the CA bundle, which requests 2.32 loads."""
    zone = os.environ.get("TZ", "").removeprefix(":") or "/etc/localtime"
    paths = [os.path.join(os.environ.get("TZDIR", "/usr/share/zoneinfo"), zone)]
    if certifi_path := getattr(sys.modules.get("certifi"), "__file__", None):
        paths.append(f"{os.path.dirname(certifi_path)}/cacert.pem")
    return paths


def _read_fingerprint(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return _MISSING
    if not stat.S_ISREG(status.st_mode):  # a symbolic link to a directory may get another target
        return 0, status.st_ino, 1
    # uv links one file into many environments, and each new link changes its ctime.
    change_time = status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns
    return change_time, status.st_ino, status.st_size


def _list_directory(directory: str) -> frozenset[str]:
    try:
        return frozenset(os.listdir(directory)) - {"__pycache__"}
    except OSError:
        return frozenset()
