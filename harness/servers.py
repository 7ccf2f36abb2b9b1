"""The fork servers of the caches under a directory. They are detached, so no process tree contains them."""

from contextlib import suppress
from pathlib import Path

import psutil

from dagwire.host.warm import inventory
from dagwire.runtime.cache.procfs import SERVER_NAME

SERVER_PROCESS_NAME = SERVER_NAME.decode().strip()
_MAX_CACHE_DEPTH = 3


def _list_caches(directory: Path) -> list[Path]:
    patterns = ("*/" * depth + "servers" for depth in range(_MAX_CACHE_DEPTH + 1))
    return [path.parent for pattern in patterns for path in directory.glob(pattern) if any(path.glob("*.lock"))]


def list_fork_servers(directory: Path) -> list[psutil.Process]:
    """Return the running fork servers of every cache under `directory`, including those that are still starting."""
    processes = []
    for cache in _list_caches(directory):
        for server in inventory.list_servers(cache):
            with suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(server.pid))
    return processes


def kill_fork_servers(directory: Path) -> None:
    """Kill the fork servers of every cache under `directory`, and remove their files."""
    for cache in _list_caches(directory):
        with suppress(PermissionError):  # a test has made the cache unusable, so it has no server
            inventory.stop_servers(cache)
