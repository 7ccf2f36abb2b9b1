"""The files among which Airflow's coordinator chooses a stub's bundle.

The coordinator searches an entire Dag bundle and passes only the resolved path that it chose, so the root is
derived from Airflow's settings.
"""

import os
from collections.abc import Iterator

import msgspec

from dagwire import settings


class _DagBundleOptions(msgspec.Struct):
    path: str | None = None
    subdir: str | None = None


class _DagBundleConfig(msgspec.Struct):
    name: str
    classpath: str
    kwargs: _DagBundleOptions = msgspec.field(default_factory=_DagBundleOptions)


def list_candidates(bundle_path: str) -> list[str]:
    """Return the files without a dot in their name in the Dag bundle that contains `bundle_path`.

    A file with a dot is a copy, possibly a partial one, and exits with an error next to another build.
    """
    real_path = os.path.realpath(bundle_path)
    roots = sorted(map(os.path.realpath, _iterate_roots(real_path)), key=len, reverse=True)
    for root in roots:  # the innermost first
        if real_path.startswith(os.path.join(root, "")):
            return list(_iterate_files(root, set()))
    for root in roots:  # a symbolic link may lead out of a root
        if real_path in map(os.path.realpath, paths := list(_iterate_files(root, set()))):
            return paths
    return list(_iterate_files(os.path.dirname(bundle_path), set()))


def _iterate_roots(bundle_path: str) -> Iterator[str]:
    """Yield each configured Dag bundle's root. For a versioned one, use the version that contains `bundle_path`."""
    get_setting = settings.get_settings().get_raw_value
    dags_directory = get_setting("core", "dags_folder") or f"{settings.get_airflow_home()}/dags"
    default_storage = f"{os.environ.get('TMPDIR') or '/tmp'}/airflow/dag_bundles"
    storage_directory = get_setting("dag_processor", "dag_bundle_storage_path") or default_storage
    configs_json = get_setting("dag_processor", "dag_bundle_config_list")
    try:
        configs = msgspec.json.decode(configs_json, type=list[_DagBundleConfig])
    except msgspec.DecodeError:  # the setting is empty
        configs = []
    if not configs:
        yield dags_directory
    for config in configs:
        if config.classpath.endswith(".LocalDagBundle"):
            yield config.kwargs.path or dags_directory
            continue
        base_directory = os.path.realpath(f"{storage_directory}/{config.name}")
        if bundle_path.startswith(prefix := f"{base_directory}/versions/"):
            version = bundle_path.removeprefix(prefix).partition("/")[0]
            yield os.path.join(prefix, version, config.kwargs.subdir or "")
        elif bundle_path.startswith(f"{base_directory}/"):
            yield base_directory


def _iterate_files(directory: str, visited: set[tuple[int, int]]) -> Iterator[str]:
    """Yield the files under `directory`, following symlinks as Airflow does. Skip hidden paths: `.git` is large."""
    try:
        status = os.stat(directory)
        entries = [] if (status.st_dev, status.st_ino) in visited else os.listdir(directory)
    except OSError:
        return
    visited.add((status.st_dev, status.st_ino))
    for name in entries:
        path = os.path.join(directory, name)
        if name.startswith(".") or name == "__pycache__":
            continue
        if os.path.isdir(path):
            yield from _iterate_files(path, visited)
        elif "." not in name:
            yield path
