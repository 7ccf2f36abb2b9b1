"""The bounds on the number of fork servers and on their memory.

Only a server that has long been idle is retired for a new one. With more active keys than the bounds allow, the
servers that exist remain, and the other keys start directly.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from dagwire import limits
from dagwire.host.warm.inventory import RunningServer
from dagwire.runtime.cache.procfs import read_bytes_or_empty

MIN_RETIREMENT_IDLE_SECONDS = 120
_MAX_MEMORY_FRACTION = 0.25
_MIN_AVAILABLE_SIZE = 384 * 2**20
# The assumed size of a server that has not finished its imports.
_ESTIMATED_SERVER_SIZE = 128 * 2**20


class CapacityError(Exception):
    """There is no capacity for another server."""


class MemoryStatus(NamedTuple):
    """Sizes in bytes, of the machine or of a cgroup."""

    total_size: int
    available_size: int


def select_servers_to_retire(servers: list[RunningServer], memory: MemoryStatus) -> list[RunningServer]:
    """Return which of `servers` must exit before another starts. Raise CapacityError if none may start."""
    if memory.available_size < _MIN_AVAILABLE_SIZE:
        raise CapacityError(f"only {memory.available_size // 10**6} MB of memory are available for a fork server")
    remaining, retired = servers.copy(), []
    idle_servers = (server for server in servers if server.idle_seconds >= MIN_RETIREMENT_IDLE_SECONDS)
    candidates = [server for server in idle_servers if server.pid and not server.has_children]
    candidates.sort(key=lambda server: server.idle_seconds)
    while reason := _describe_exceeded_bound(remaining, memory):
        if not candidates:
            raise CapacityError(reason)
        retired.append(candidates.pop())
        remaining.remove(retired[-1])
    return retired


def read_memory_status(file_system_root: str = "") -> MemoryStatus:
    """Return the lowest sizes among the machine, this process's cgroup and that cgroup's ancestors."""
    machine = _read_counters(f"{file_system_root}/proc/meminfo")
    statuses = [MemoryStatus(machine.get(b"MemTotal", 0) * 1024, machine.get(b"MemAvailable", 0) * 1024)]
    for directory in _iterate_cgroup_directories(file_system_root):
        for limit_name, usage_name, prefix in (
            ("max", "current", b""),
            ("high", "current", b""),
            ("limit_in_bytes", "usage_in_bytes", b"total_"),
        ):
            if (limit := read_bytes_or_empty(f"{directory}/memory.{limit_name}").strip()).isdigit():
                counters = _read_counters(f"{directory}/memory.stat")
                page_cache_size = sum(counters.get(prefix + name, 0) for name in (b"active_file", b"inactive_file"))
                used_size = int(read_bytes_or_empty(f"{directory}/memory.{usage_name}") or 0) - page_cache_size
                statuses.append(MemoryStatus(int(limit), max(int(limit) - used_size, 0)))
    return MemoryStatus(*map(min, zip(*statuses, strict=True)))


def _describe_exceeded_bound(servers: list[RunningServer], memory: MemoryStatus) -> str | None:
    """Return which bound one more server than `servers` would exceed, if any."""
    if len(servers) >= (max_count := limits.get_max_servers()):
        return f"{len(servers)} fork servers are in use, and {limits.MAX_SERVERS_SETTING} is {max_count}"
    used_size = sum(max(server.memory_size, 0 if server.is_ready else _ESTIMATED_SERVER_SIZE) for server in servers)
    if used_size + _ESTIMATED_SERVER_SIZE > (max_size := int(memory.total_size * _MAX_MEMORY_FRACTION)):
        return f"fork servers use {used_size // 10**6} MB, and another could exceed their limit, {max_size // 10**6} MB"
    return None


def _iterate_cgroup_directories(file_system_root: str) -> Iterator[str]:
    """Yield the directory of this process's memory cgroup and of each ancestor. A container mounts only some."""
    for line in os.fsdecode(read_bytes_or_empty(f"{file_system_root}/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for part_count in range(len(parts), 0, -1):
                yield f"{file_system_root}/sys/fs/cgroup/{controllers}{'/'.join(parts[:part_count])}"


def _read_counters(path: str) -> dict[bytes, int]:
    return {name: int(value) for name, value in re.findall(rb"(?m)^(\w+):? +(\d+)", read_bytes_or_empty(path))}
