"""Removal of idle cache entries, by age and to keep the cache within its size limit. Only a cold start loads this."""

import errno
import fcntl
import marshal
import os
import re
from contextlib import suppress

from dagwire.runtime.cache.mounts import is_network_file_system
from dagwire.runtime.cache.pool import (
    MAX_IDLE_SECONDS,
    POOL_SUFFIX,
    SIZE_FILE,
    VERIFIED_MARKER,
    discard_entry,
    is_idle,
    list_pool_entries,
    lock_entry,
    remove_directory,
    trim_pool,
    try_lock_path,
)
from dagwire.runtime.cache.procfs import has_orphan_processes, read_bytes_or_empty

DEFAULT_SIZE_LIMIT = "10GB"
_BLOCK_SIZE = 4096
# Eviction leaves this share of the file system free if it can, for bytecode and for what tasks write.
_RESERVE_FRACTION, _MAX_RESERVE = 0.05, 2**28
_POOL_PATTERN = r"(deps|libraries|app)\.[0-9a-f]{24}\.[0-9a-f]+"
# Release 0.1.0 has one entry in place of a pool, with the time of its last use in `ready`.
_UNPOOLED_PATTERN = r"(deps|app)-[0-9a-f]{24}(-[0-9a-f]+)?"
# Earlier releases reject an entry with an unknown file, so the sizes of their entries are stored in the root.
_LEGACY_SIZES = "legacy-sizes"


class CacheEntry:
    """A cache entry that eviction may remove."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.last_use = os.stat(path).st_mtime

    def measure_size(self) -> int:
        recorded_size = read_bytes_or_empty(f"{self.path}/{SIZE_FILE}")
        return int(recorded_size) if recorded_size.isdigit() else measure_directory(self.path)

    def acquire_lock(self) -> "int | None":
        """Return a descriptor that holds the exclusive lock, or None if the entry is leased."""
        return lock_entry(self.path, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def is_leased(self) -> bool:
        with suppress(OSError):
            if (lock := self.acquire_lock()) is not None:
                os.close(lock)
                return False
        return True

    def try_evict_entry(self) -> bool:
        """Remove the entry unless it is in use. Return whether it was removed."""
        return discard_entry(self.path, is_eviction=True)


class LegacyEntry(CacheEntry):
    """An entry of an earlier release, whose lease is a lock on the directory."""

    def __init__(self, path: str, cached_sizes: "dict[tuple[str, int], int]") -> None:
        super().__init__(path)
        self._cached_sizes, self.key = cached_sizes, (path, os.stat(path).st_ino)
        with suppress(FileNotFoundError):
            self.last_use = max(self.last_use, os.stat(path + "/ready").st_mtime)

    def measure_size(self) -> int:
        if self.key not in self._cached_sizes:
            if not any(os.path.exists(f"{self.path}/{name}") for name in ("seal", "ready")):
                return measure_directory(self.path)  # extraction may be in progress
            self._cached_sizes[self.key] = measure_directory(self.path)
        return self._cached_sizes[self.key]

    def is_expired(self) -> bool:
        return is_idle(self.path, MAX_IDLE_SECONDS) and is_idle(self.path + "/ready", MAX_IDLE_SECONDS)

    def acquire_lock(self) -> "int | None":
        # Another machine's lock on a directory is not visible here, so only a marker shows that the last task exited.
        is_released = os.path.exists(f"{self.path}/{VERIFIED_MARKER}") or self.is_expired()
        if not is_released and is_network_file_system(self.path):
            return None
        return try_lock_path(self.path, os.O_RDONLY | os.O_DIRECTORY, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def try_evict_entry(self) -> bool:
        if (lock := self.acquire_lock()) is None:
            return False
        try:
            if has_orphan_processes(self.path):
                return False
            for name in (VERIFIED_MARKER, "ready"):  # first, so that no start trusts what remains
                with suppress(FileNotFoundError):
                    os.unlink(f"{self.path}/{name}")
            remove_directory(self.path)
            return True
        finally:
            os.close(lock)


def parse_size_limit(text: str) -> int:
    """Parse the DAGWIRE_CACHE_SIZE value `text` into bytes. Raise ValueError if it is not a size."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise ValueError(f"DAGWIRE_CACHE_SIZE is {text!r}, which is not a size. Set it to one such as 500MB or 20GiB.")
    exponent = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** exponent)


def round_to_blocks(size: int) -> int:
    return size + -size % _BLOCK_SIZE


def measure_directory(path: str) -> int:
    total_size = 0
    for directory, _, names in os.walk(path):
        total_size += _BLOCK_SIZE
        for name in names:
            with suppress(OSError):
                total_size += round_to_blocks(os.lstat(f"{directory}/{name}").st_size)
    return total_size


def reserve_space(entry_directory: str, total_size: int, unwritten_size: int, size_limit: int) -> None:
    """Evict idle entries in LRU order until `entry_directory` fits both `size_limit` and the file system.

    `total_size` is what the entry will count against the limit, which entries in use may exceed. `unwritten_size` is
    what must still be written. If no eviction could make that fit, raise OSError and evict nothing.
    """
    root = os.path.dirname(os.path.dirname(entry_directory))
    remove_expired_entries(root)
    sizes = {entry: size for entry, size in measure_entries(root).items() if entry.path != entry_directory}
    status = os.statvfs(root)
    reserve = min(status.f_blocks * status.f_frsize * _RESERVE_FRACTION, _MAX_RESERVE)
    free_size = _get_free_size(root)
    if free_size < unwritten_size:
        free_size += sum(size for entry, size in sizes.items() if not entry.is_leased())
        if free_size < unwritten_size:
            raise OSError(f"{unwritten_size / 1e6:.1f} MB are needed, and at most {free_size / 1e6:.1f} MB can be free")
    cache_size = sum(sizes.values()) + total_size
    for entry, size in sizes.items():
        if cache_size <= size_limit and _get_free_size(root) >= unwritten_size + reserve:
            break
        with suppress(OSError):
            if entry.try_evict_entry():
                cache_size -= size
    with open(f"{entry_directory}/{SIZE_FILE}", "wb") as file:
        file.write(b"%d" % total_size)


def evict_entries_after_error(root: str, error: OSError) -> bool:
    """If `error` reports a full disk or quota, evict the older half of the entries. Return whether any was evicted.

    This covers what `reserve_space` cannot predict: quotas, inodes, and other writers.
    """
    eviction_count = 0
    if error.errno in (errno.ENOSPC, errno.EDQUOT) and os.path.isdir(root):
        entries = list_entries(root, {})
        for entry in entries:
            with suppress(OSError):
                eviction_count += entry.try_evict_entry()
            if 2 * eviction_count >= len(entries):
                break
    return eviction_count > 0


def remove_expired_entries(root: str) -> None:
    for entry in list_entries(root, {}):
        with suppress(OSError):
            if isinstance(entry, LegacyEntry) and entry.is_expired():
                entry.try_evict_entry()
    for name in os.listdir(root):
        with suppress(OSError):  # the pool is not empty, or another process removed it
            if re.fullmatch(_POOL_PATTERN, name.removesuffix(POOL_SUFFIX)):
                if name.endswith(POOL_SUFFIX):
                    trim_pool(f"{root}/{name}")
                if is_idle(f"{root}/{name}", MAX_IDLE_SECONDS):
                    os.rmdir(f"{root}/{name}")


def list_entries(root: str, cached_sizes: "dict[tuple[str, int], int]") -> "list[CacheEntry]":
    """Return the entries of every bundle in `root`, least recently used first, except those of `dagwire unpack`."""
    entries = list[CacheEntry]()
    for name in os.listdir(root):
        paths = []
        with suppress(OSError):
            if re.fullmatch(_POOL_PATTERN, name.removesuffix(POOL_SUFFIX)):
                paths = list_pool_entries(f"{root}/{name}")
            elif re.fullmatch(_UNPOOLED_PATTERN, name):
                paths = [f"{root}/{name}"]
        for path in paths:
            with suppress(OSError):
                entries.append(CacheEntry(path) if name.endswith(POOL_SUFFIX) else LegacyEntry(path, cached_sizes))
    return sorted(entries, key=lambda entry: entry.last_use)


def measure_entries(root: str) -> "dict[CacheEntry, int]":
    """Return the size of each entry in `root`, least recently used first."""
    path = f"{root}/{_LEGACY_SIZES}"
    try:
        stored_sizes = dict(marshal.loads(read_bytes_or_empty(path)))
    except (EOFError, ValueError, TypeError):
        stored_sizes = {}
    cached_sizes = stored_sizes.copy()
    sizes = {entry: entry.measure_size() for entry in list_entries(root, cached_sizes)}
    keys = {entry.key for entry in sizes if isinstance(entry, LegacyEntry)}
    current_sizes = {key: size for key, size in cached_sizes.items() if key in keys}
    if current_sizes != stored_sizes:
        with suppress(OSError), open(path, "wb") as file:
            file.write(marshal.dumps(current_sizes))
    return sizes


def _get_free_size(path: str) -> float:
    status = os.statvfs(path)
    return status.f_bavail * status.f_frsize if status.f_blocks else float("inf")  # some report no size
