"""Listing and stopping the fork servers that this user runs in this container.

A recorded process group is signalled only if its lock is held and its first process's command has the key, so a
reused id is never signalled. Each task has a session of its own, and continues when its server is killed.
"""

import fcntl
import os
import signal
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from dagwire.host.warm import server_files
from dagwire.host.warm.server_key import compute_container_id
from dagwire.runtime.cache.procfs import list_pids, read_process_file, read_stat_fields

_STOP_TIMEOUT_SECONDS = 10
_POLL_SECONDS = 0.005


class RunningServer(NamedTuple):
    """A server that holds its lock."""

    key: str
    pid: int
    """0 if /proc does not show the process."""
    group_id: int
    is_ready: bool
    is_stopped: bool
    """Whether a signal such as SIGSTOP has suspended it."""
    has_children: bool
    memory_size: int
    """The resident size of its process group in bytes, which excludes its tasks."""
    idle_seconds: float
    """The time since the last task with its key started."""


class _ProcessStatus(NamedTuple):
    state: bytes
    parent_pid: int
    group_id: int
    memory_size: int


def list_servers(root: str | os.PathLike[str]) -> list[RunningServer]:
    """Return the servers of the cache directory `root`, including those that are still starting."""
    with ExitStack() as exit_stack, suppress(FileNotFoundError):
        exit_stack.callback(os.close, directory := server_files.open_servers_directory(os.fspath(root)))
        return inspect_servers(directory, server_files.list_keys(directory))
    return []


def stop_servers(root: str | os.PathLike[str]) -> None:
    """Kill the servers of the cache directory `root`, wait until they release their locks, and remove their files."""
    with ExitStack() as exit_stack, suppress(FileNotFoundError):
        exit_stack.callback(os.close, directory := server_files.open_servers_directory(os.fspath(root)))
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for key in _select_local_keys(server_files.list_keys(directory)):
            while not server_files.remove_unused_files(directory, key):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"server {key} in {root} did not exit within {_STOP_TIMEOUT_SECONDS} s")
                for server in inspect_servers(directory, [key]):
                    kill_server(server)
                time.sleep(_POLL_SECONDS)


def kill_server(server: RunningServer) -> None:
    """Send SIGKILL to the process group of `server`, unless its pid is unknown."""
    if server.pid:
        with suppress(ProcessLookupError):
            os.killpg(server.group_id, signal.SIGKILL)


def inspect_servers(directory: int, keys: list[str]) -> list[RunningServer]:
    """Return the servers among `keys` in the open `directory`."""
    holders = {key: holder for key in _select_local_keys(keys) if (holder := _read_lock_holder(directory, key))}
    processes = _read_processes() if holders else {}
    parent_pids = {process.parent_pid for process in processes.values()}
    servers = []
    for key, (group_id, idle_seconds) in holders.items():
        if not group_id:  # a host holds the lock, and has started nothing yet
            continue
        members = {pid: process for pid, process in processes.items() if process.group_id == group_id}
        root_pids = (pid for pid, process in members.items() if process.parent_pid not in members)
        pid = next((pid for pid in root_pids if key.encode() in read_process_file(pid, "cmdline")), 0)
        server = RunningServer(
            key,
            pid,
            group_id,
            is_ready=server_files.has_socket(directory, key),
            is_stopped=pid in members and members[pid].state == b"T",
            has_children=pid in members and pid in parent_pids,
            memory_size=sum(process.memory_size for process in members.values()),
            idle_seconds=idle_seconds,
        )
        servers.append(server)
    return servers


def _select_local_keys(keys: list[str]) -> list[str]:
    container_id = compute_container_id()
    return [key for key in keys if key.startswith(container_id)]


def _read_lock_holder(directory: int, key: str) -> tuple[int, float] | None:
    """Return the recorded process group and the idle time of `key`, or None if no server can be holding its lock."""
    with ExitStack() as exit_stack, suppress(FileNotFoundError):
        exit_stack.callback(os.close, lock := server_files.open_file(directory, key + server_files.LOCK_SUFFIX))
        if not server_files.try_lock_file(lock, fcntl.LOCK_SH):
            return server_files.read_record(lock).group_id, server_files.get_idle_seconds(lock)
    return None


def _read_processes() -> dict[int, _ProcessStatus]:
    page_size = os.sysconf("SC_PAGE_SIZE")
    return {
        pid: _ProcessStatus(fields[0], int(fields[1]), int(fields[2]), int(fields[21]) * page_size)
        for pid in list_pids()
        if (fields := read_stat_fields(pid)) and fields[0] != b"Z"
    }
