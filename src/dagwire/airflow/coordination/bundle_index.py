"""Lookup of the bundle that has a Dag's handlers, among the files that the Dag processor does not ignore."""

import os
import time
from pathlib import Path

from dagwire.airflow.adapter.supervisor import find_path_from_directory
from dagwire.airflow.configuration import conf
from dagwire.host.bundle_file import index_builds

_IGNORE_FILE = ".airflowignore"
_MAX_CACHED_SCANS = 16
_MAX_SCAN_AGE_SECONDS = 300
# File timestamps are coarse, so a change within this interval of a scan may not alter a ctime.
_TIMESTAMP_RESOLUTION_SECONDS = 2


class _DirectoryScan:
    """The bundles under a directory. A scan is valid while its directories, ignore files and bundles are unchanged."""

    def __init__(self, root: Path) -> None:
        self._scan_time = time.time()
        directories, candidates = {str(root)}, []
        for path in find_path_from_directory(root, _IGNORE_FILE, conf.get("core", "dag_ignore_file_syntax")):
            directory, name = os.path.split(path)
            while directory not in directories and len(directory) > len(str(root)):
                directories.add(directory)
                directory = os.path.dirname(directory)
            if name == _IGNORE_FILE or not Path(name).suffix:
                candidates.append(path)
        self.bundles, watched_paths = index_builds(candidates), set(candidates)
        for directory in directories:  # also watch the empty subdirectories
            watched_paths.update(
                entry.path for entry in os.scandir(directory) if entry.is_dir() or entry.name == _IGNORE_FILE
            )
        self._watched_paths = [path for path in watched_paths | directories if not path.endswith("__pycache__")]
        self._fingerprints = self._read_fingerprints()
        self._is_cacheable = all(
            abs(ctime_ns / 1e9 - self._scan_time) > _TIMESTAMP_RESOLUTION_SECONDS for _, ctime_ns in self._fingerprints
        )

    def is_directory_unchanged(self) -> bool:
        is_recent = time.time() - self._scan_time < _MAX_SCAN_AGE_SECONDS
        return self._is_cacheable and is_recent and self._read_fingerprints() == self._fingerprints

    def _read_fingerprints(self) -> list[tuple[int, int]]:
        try:
            return [(status.st_ino, status.st_ctime_ns) for status in map(os.stat, self._watched_paths)]
        except OSError:
            return [(0, time.time_ns())]


class BundleIndex:
    def __init__(self) -> None:
        self._scans: dict[Path, _DirectoryScan] = {}

    def find_bundle(self, root: Path, dag_id: str) -> Path:
        """Return the bundle under `root` for `dag_id`. Raise FileNotFoundError for none, and ValueError for several."""
        scan = self._scans.pop(root, None)
        if scan is None or len(scan.bundles.get(dag_id, ())) != 1 or not scan.is_directory_unchanged():
            scan = _DirectoryScan(root)
        self._scans = dict([*self._scans.items(), (root, scan)][-_MAX_CACHED_SCANS:])
        paths = sorted(scan.bundles.get(dag_id, ()))
        if not paths:
            raise FileNotFoundError(
                f"no bundle in {root} has handlers for Dag {dag_id!r}. Pack one into that directory, under a name "
                f"with no dot that {_IGNORE_FILE} does not list"
            )
        if len(paths) > 1:
            raise ValueError(
                f"{' and '.join(paths)} are different builds that answer for Dag {dag_id!r}. "
                f"Keep only the current one, or list the others in {_IGNORE_FILE}"
            )
        return Path(paths[0])
