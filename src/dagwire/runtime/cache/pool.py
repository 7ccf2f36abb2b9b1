"""Acquisition and release of leases on the entries of a pool.

The last process to release an entry verifies it and writes a marker. A process that finds no valid marker verifies the
entry before using it.

Every lock is on a regular file, opened for writing if the lock may be exclusive. NFS forwards no other lock to its
server.
"""

import fcntl
import os
import time

from dagwire.runtime.cache.bytecode_index import INDEX_FILE, INDEX_LOCK_FILE, BytecodeIndex
from dagwire.runtime.cache.integrity import FILES_DIRECTORY, INTEGRITY_FILE, is_unchanged
from dagwire.runtime.cache.procfs import (
    LOCK_FILE,
    ORIGIN_FILE,
    get_client_id,
    has_orphan_processes,
    is_foreign,
    read_bytes_or_empty,
    record_origin,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# The marker is renamed to LEASED_MARKER while exactly one task has leased the entry since its verification.
VERIFIED_MARKER, LEASED_MARKER = "checked", "taken"
JOURNAL_FILE, SIZE_FILE = "journal", "size"
_EXPECTED_NAMES = {
    FILES_DIRECTORY, INTEGRITY_FILE, INDEX_FILE, f"{INDEX_FILE}.new", INDEX_LOCK_FILE, LOCK_FILE, ORIGIN_FILE,
    VERIFIED_MARKER, LEASED_MARKER, SIZE_FILE,
}  # fmt: skip
# Earlier releases lock an entry's directory. The suffix keeps them from leasing or pruning pools that use lock files.
POOL_SUFFIX = ".v2"
# A marker expires, since a temp cleaner may remove files of an idle entry that a partial check does not cover.
_MARKER_LIFETIME_SECONDS = 600
_SURPLUS_IDLE_SECONDS = 3600
_RESUME_SECONDS = 24 * 3600
MAX_IDLE_SECONDS = 7 * 24 * 3600
_NO_DEADLINE = float("inf")


class Lease:
    def __init__(self, entry: str, lock: int) -> None:
        self.entry_directory, self.lock = entry, lock
        self.files_directory = f"{entry}/{FILES_DIRECTORY}"

    def release_entry(self, *, had_children: bool, has_threads: bool, deadline: float) -> None:
        """Verify the entry by `deadline` (monotonic seconds), and mark it as verified or delete it if modified.

        Verification is left to the next lease if `has_threads` is true or another process uses the entry.
        """
        if has_threads or not _try_lock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return
        entry = self.entry_directory
        try:
            if (had_children or not _try_unlink_file(f"{entry}/{LEASED_MARKER}")) and has_orphan_processes(entry):
                _try_unlink_file(f"{entry}/{LEASED_MARKER}")
            elif _verify_entry(entry, is_exclusive=True, deadline=deadline):
                with open(f"{entry}/{VERIFIED_MARKER}", "wb") as marker:
                    marker.write(get_client_id(entry))
            elif not os.path.exists(f"{entry}/{INTEGRITY_FILE}"):
                clear_directory(entry, deadline, keep=(LOCK_FILE,))
                _remove_lock_file(entry, self.lock)
                os.rmdir(entry)
        finally:
            fcntl.flock(self.lock, fcntl.LOCK_SH)


def acquire_lease(pool: str, populate_entry: "Callable[[str], None] | None", *, shared: bool) -> Lease:
    """Lease an unmodified entry of `pool`. If none is available, call `populate_entry` on a new directory.

    Raise FileNotFoundError if none is available and `populate_entry` is None.
    """
    if lease := _lease_existing_entry(pool, shared):
        return lease
    if populate_entry is None:
        raise FileNotFoundError(f"no copy in {pool} is ready")
    if not shared:
        return _create_entry(pool, populate_entry)
    with PoolLock(pool):
        lease = _lease_existing_entry(pool, shared) or _create_entry(pool, populate_entry)
        fcntl.flock(lease.lock, fcntl.LOCK_SH)
        return lease


class PoolLock:
    """An exclusive lock on a pool for a `with` block, so that one process unpacks what many will share."""

    def __init__(self, pool: str) -> None:
        self._pool = pool

    def __enter__(self) -> None:
        path = f"{self._pool}/{LOCK_FILE}"
        while (lock := try_lock_path(path, os.O_RDWR | os.O_CREAT, fcntl.LOCK_EX)) is None:
            os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644))  # raises if the error persists
        self._lock = lock

    def __exit__(self, *_: object) -> None:
        try:
            _remove_lock_file(self._pool, self._lock)
        finally:
            os.close(self._lock)


def list_pool_entries(pool: str) -> "list[str]":
    """Return the entries of `pool` in numeric order, so that paths are stable and surplus entries become idle."""
    return [f"{pool}/{name}" for name in sorted(filter(str.isdecimal, os.listdir(pool)), key=int)]


def _lease_existing_entry(pool: str, shared: bool) -> Lease | None:
    for entry in list_pool_entries(pool):
        lock = lock_entry(entry, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
        if lock is None:
            continue
        is_usable = False
        try:
            is_usable = _prepare_entry(entry, shared)
        finally:
            if not is_usable:
                os.close(lock)
        if is_usable:
            return Lease(entry, lock)
    return None


def _prepare_entry(entry: str, shared: bool) -> bool:
    """Consume the marker of the locked `entry`, or else verify its files. Return whether a task may use `entry`."""
    has_marker = _consume_marker(entry)
    if has_marker and _is_marker_valid(entry):
        return True
    if shared:
        return _verify_entry(entry, is_exclusive=False)
    if is_foreign(entry):
        # Only the other client can tell whether its task modified the entry, or left a process that still could.
        if not has_marker:
            return False
        record_origin(entry)
    return not has_orphan_processes(entry) and _verify_entry(entry, is_exclusive=True)


def _consume_marker(entry: str) -> bool:
    try:
        os.rename(f"{entry}/{VERIFIED_MARKER}", f"{entry}/{LEASED_MARKER}")
    except OSError:
        _try_unlink_file(f"{entry}/{LEASED_MARKER}")
        return False
    return True


def _is_marker_valid(entry: str) -> bool:
    marker_path = f"{entry}/{LEASED_MARKER}"
    try:
        is_recent = abs(time.time() - os.stat(marker_path).st_mtime) < _MARKER_LIFETIME_SECONDS
        is_trusted = is_recent and read_bytes_or_empty(marker_path) == get_client_id(entry)
        return is_trusted and is_unchanged(entry, is_partial_check=True)
    except OSError:
        return False


def _verify_entry(entry: str, *, is_exclusive: bool, deadline: float = _NO_DEADLINE) -> bool:
    """Return whether `entry` is unmodified, and recompile its untrusted bytecode.

    A modified entry loses its integrity file, so that it is never leased again. Its files remain for current leases.
    """
    try:
        if _EXPECTED_NAMES.issuperset(os.listdir(entry)) and is_unchanged(entry):
            with BytecodeIndex(entry) as bytecode_index:
                return bytecode_index.recompile_untrusted_files(is_exclusive=is_exclusive, deadline=deadline)
    except OSError:
        pass
    _try_unlink_file(f"{entry}/{INTEGRITY_FILE}")
    return False


def _create_entry(pool: str, populate_entry: "Callable[[str], None]") -> Lease:
    entry, lock = _claim_entry(pool)
    try:
        record_origin(entry)
        populate_entry(entry)
    except KeyboardInterrupt:  # the next start resumes, as after a kill
        os.close(lock)
        raise
    except BaseException:
        _remove_entry(entry, lock)
        raise
    return Lease(entry, lock)


def _claim_entry(pool: str) -> "tuple[str, int]":
    """Lock an entry of `pool` to extract into: an interrupted one if there is any, and otherwise an empty one."""
    import errno

    for entry in list_pool_entries(pool):
        if _is_interrupted(entry) and (lock := _lock_unused_entry(entry)) is not None:
            if _is_interrupted(entry):
                return entry, lock
            os.close(lock)
    number = -1
    while True:
        number += 1
        entry = f"{pool}/{number:04}"
        try:
            os.mkdir(entry, 0o700)
        except FileExistsError:
            pass
        if (lock := _lock_unused_entry(entry)) is not None:
            try:
                clear_directory(entry, keep=(LOCK_FILE,))
                return entry, lock
            except OSError as error:
                os.close(lock)
                if error.errno not in (errno.EBUSY, errno.ENOTEMPTY):  # NFS keeps a deleted file while it is open
                    raise


def _is_interrupted(entry: str) -> bool:
    return os.path.exists(f"{entry}/{JOURNAL_FILE}") and not os.path.exists(f"{entry}/{INTEGRITY_FILE}")


def trim_pool(pool: str, deadline: float = _NO_DEADLINE) -> None:
    """Remove the entries of `pool` that are modified, cannot be resumed or have exceeded their idle timeout."""
    idle_timeout = MAX_IDLE_SECONDS
    for entry in list_pool_entries(pool):
        if os.path.exists(f"{entry}/{INTEGRITY_FILE}"):
            is_expired, idle_timeout = is_idle(entry, idle_timeout), _SURPLUS_IDLE_SECONDS
        else:
            is_expired = is_idle(f"{entry}/{JOURNAL_FILE}", _RESUME_SECONDS)
        if is_expired:
            discard_entry(entry, deadline)


def is_idle(path: str, seconds: float) -> bool:
    try:
        return os.stat(path).st_mtime < time.time() - seconds
    except FileNotFoundError:
        return True


def discard_entry(entry: str, deadline: float = _NO_DEADLINE, *, is_eviction: bool = False) -> bool:
    """Remove `entry` unless it is in use. Return whether it was removed."""
    lock = _lock_unused_entry(entry, is_eviction=is_eviction)
    if lock is not None:
        _remove_entry(entry, lock, deadline)
    return lock is not None


def _remove_entry(entry: str, lock: int, deadline: float = _NO_DEADLINE) -> None:
    """Remove `entry`, which `lock` holds exclusively, and close `lock`."""
    try:
        clear_directory(entry, deadline, keep=(LOCK_FILE,))
        _remove_lock_file(entry, lock)
    finally:
        os.close(lock)  # first, since NFS keeps a deleted file in its directory while it is open
    try:
        os.rmdir(entry)
    except OSError:  # another process has claimed the empty directory
        pass


def _remove_lock_file(directory: str, lock: int) -> None:
    """Delete the lock file in `directory`, and give `lock` a nonzero size, which other processes treat as obsolete."""
    if _try_unlink_file(f"{directory}/{LOCK_FILE}"):
        os.ftruncate(lock, 1)


def remove_directory(directory: str, deadline: float = _NO_DEADLINE) -> None:
    clear_directory(directory, deadline)
    os.rmdir(directory)


def clear_directory(directory: str, deadline: float = _NO_DEADLINE, *, keep: "tuple[str, ...]" = ()) -> None:
    """Delete the contents of `directory` except `keep`, and raise TimeoutError after `deadline`.

    Unlike `shutil.rmtree`, this handles directories that a task made read-only.
    """
    os.chmod(directory, 0o700)
    for child in sorted(os.scandir(directory), key=lambda child: child.name != INTEGRITY_FILE):
        if child.name in keep:
            continue
        if child.is_dir(follow_symlinks=False):
            remove_directory(child.path, deadline)
        else:
            _try_unlink_file(child.path)
        if time.monotonic() > deadline:
            raise TimeoutError(directory)


def _lock_unused_entry(entry: str, *, is_eviction: bool = False) -> int | None:
    """Return an exclusive lock on `entry`, or None if the entry may be in use.

    Another client's entry without a marker may have orphans that are invisible here, so a recent one is locked only if
    `is_eviction` is true.
    """
    lock = lock_entry(entry, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if lock is None:
        return None
    is_unused = False
    try:
        is_unverified_foreign = is_foreign(entry) and not os.path.exists(f"{entry}/{VERIFIED_MARKER}")
        may_have_foreign_orphans = is_unverified_foreign and not is_idle(entry, _SURPLUS_IDLE_SECONDS)
        is_unused = (is_eviction or not may_have_foreign_orphans) and not has_orphan_processes(entry)
    finally:
        if not is_unused:
            os.close(lock)
    return lock if is_unused else None


def lock_entry(entry: str, operation: int) -> int | None:
    return try_lock_path(f"{entry}/{LOCK_FILE}", os.O_RDWR | os.O_CREAT, operation)


def try_lock_path(path: str, flags: int, operation: int) -> int | None:
    """Open `path` with `flags`, and `flock` it. Return the descriptor, or None if `path` is locked or unavailable."""
    try:
        lock = os.open(path, flags | os.O_NOFOLLOW, 0o644)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    try:
        if _try_lock(lock, operation):
            # The file may have been removed and recreated before the lock was acquired. NFS may resolve the path from
            # its cache, but rereads the attributes of a file when it is locked.
            status = os.fstat(lock)
            if os.path.samestat(status, os.stat(path)) and (flags & os.O_DIRECTORY or not status.st_size):
                return lock
    except OSError as error:
        import errno

        if error.errno not in (errno.ENOENT, errno.ESTALE):
            os.close(lock)
            raise
    os.close(lock)
    return None


def _try_lock(lock: int, operation: int) -> bool:
    try:
        fcntl.flock(lock, operation)
    except BlockingIOError:
        return False
    return True


def _try_unlink_file(path: str) -> bool:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True
