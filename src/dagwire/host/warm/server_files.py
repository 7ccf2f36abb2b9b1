"""The files in a cache root's `servers` directory, which only its owner can enter.

- `KEY.lock` exists once a task has had that key. Its modification time is that of the key's last task.
- A server holds an exclusive `flock` on that file for as long as it may accept tasks.
- Only the holder of the lock removes the file, or replaces `KEY.socket`.
- The lock file holds a StartRecord: a header from the host, then any text with which the server disabled itself.
"""

import fcntl
import os
import struct
import time
from contextlib import suppress
from typing import NamedTuple

SERVERS_DIRECTORY = "servers"
LOCK_SUFFIX, SOCKET_SUFFIX = ".lock", ".socket"
_HEADER = struct.Struct("=dII")
_MAX_RECORD_SIZE = 4096


class StartRecord(NamedTuple):
    """The last attempt to start the server of one key."""

    attempt_time: float = 0
    """The value of `time.monotonic()`."""
    start_count: int = 0
    """The number of consecutive starts in quick succession."""
    group_id: int = 0
    """The server's process group, or 0 if no server was started."""
    reason: str = ""
    """Why there is no server, if that is known."""


def read_record(lock: int) -> StartRecord:
    content = os.pread(lock, _MAX_RECORD_SIZE, 0)
    if len(content) < _HEADER.size:
        return StartRecord()
    attempt_time, start_count, group_id = _HEADER.unpack_from(content)
    return StartRecord(attempt_time, start_count, group_id, content[_HEADER.size :].decode(errors="replace"))


def write_record(lock: int, record: StartRecord) -> None:
    """Replace the content of `lock` with `record`, and seek to its end, where the server may write a reason."""
    content = _HEADER.pack(*record[:3]) + record.reason.encode()
    os.pwrite(lock, content, 0)
    os.ftruncate(lock, len(content))
    os.lseek(lock, len(content), os.SEEK_SET)


def open_servers_directory(root: str) -> int:
    """Open the `servers` directory of `root`. Raise OSError if it is a symlink, or if another user can access it."""
    directory = os.open(f"{root}/{SERVERS_DIRECTORY}", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    status = os.fstat(directory)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(directory)
        raise PermissionError(f"another user owns or can access {root}/{SERVERS_DIRECTORY}")
    return directory


def open_file(directory: int, name: str, flags: int = 0) -> int:
    """Open `name` in `directory` for reading and writing, with the additional `flags`."""
    return os.open(name, os.O_RDWR | os.O_NOFOLLOW | flags, 0o600, dir_fd=directory)


def try_lock_file(descriptor: int, operation: int = fcntl.LOCK_EX) -> bool:
    """Lock `descriptor` with `operation`, without blocking. Return false if another process's lock conflicts."""
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def get_idle_seconds(descriptor: int) -> float:
    """Return the time since the file `descriptor` was modified."""
    return time.time() - os.fstat(descriptor).st_mtime


def list_keys(directory: int) -> list[str]:
    names = (name for name in os.listdir(directory) if name.endswith((LOCK_SUFFIX, SOCKET_SUFFIX)))
    return sorted({name.rpartition(".")[0] for name in names})


def has_socket(directory: int, key: str) -> bool:
    return os.access(key + SOCKET_SUFFIX, os.F_OK, dir_fd=directory, effective_ids=True)


def remove_socket(directory: int, key: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(key + SOCKET_SUFFIX, dir_fd=directory)


def remove_unused_files(directory: int, key: str, min_idle_seconds: float = float("-inf")) -> bool:
    """Remove the files of `key` unless locked or used within `min_idle_seconds`. Return whether they were removed."""
    lock = open_file(directory, key + LOCK_SUFFIX, os.O_CREAT)  # a temp cleaner may have left only the socket
    try:
        if get_idle_seconds(lock) < min_idle_seconds or not try_lock_file(lock):
            return False
        if os.fstat(lock).st_nlink:  # otherwise the names may already belong to a new server
            remove_socket(directory, key)
            os.unlink(key + LOCK_SUFFIX, dir_fd=directory)
        return True
    finally:
        os.close(lock)
