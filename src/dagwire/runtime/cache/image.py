"""The cache entries that `dagwire unpack` creates in a container image, readable by every user.

Image layers do not preserve ctimes, so such an entry has no integrity file, and needs none while it is read-only. The
first task with write access creates the file before it starts. After that, every start verifies the entry.
"""

import fcntl
import os

from dagwire.runtime.cache.integrity import FILES_DIRECTORY, INTEGRITY_FILE, is_unchanged, write_integrity_file
from dagwire.runtime.cache.pool import Lease, try_lock_path
from dagwire.runtime.cache.procfs import LOCK_FILE

IMAGE_POOL_PREFIX = "image"
# Written last. Only its owner can open it, so no other user can block the processes that lock it.
COMPLETE_MARKER = "complete"


def is_in_image(entry: str) -> bool:
    return entry.split("/")[-2].startswith(IMAGE_POOL_PREFIX + ".")


def lease_image(entry: str) -> Lease | None:
    """Lease `entry`, or return None if it is missing, incomplete or modified."""
    lock = try_lock_path(f"{entry}/{LOCK_FILE}", os.O_RDONLY, fcntl.LOCK_SH | fcntl.LOCK_NB)
    if lock is None:
        return None
    try:
        can_write = any(os.access(directory, os.W_OK) for directory in (entry, f"{entry}/{FILES_DIRECTORY}"))
        if (can_write and _ensure_integrity_file(entry)) or is_intact(entry):
            return Lease(entry, lock)
        os.unlink(f"{entry}/{COMPLETE_MARKER}")  # fork servers then exit, and later starts skip the entry
    except OSError:
        pass
    os.close(lock)
    return None


def is_intact(entry: str) -> bool:
    return os.path.exists(f"{entry}/{COMPLETE_MARKER}") and (
        not os.path.exists(f"{entry}/{INTEGRITY_FILE}") or is_unchanged(entry)
    )


def _ensure_integrity_file(entry: str) -> bool:
    """Write the integrity file of `entry` if missing. Return whether it was written, and so needs no verification."""
    with open(f"{entry}/{COMPLETE_MARKER}", "r+b", 0) as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        if os.path.exists(f"{entry}/{INTEGRITY_FILE}"):
            return False
        files_prefix = f"{entry}/{FILES_DIRECTORY}/"
        paths = [
            f"{directory}/{name}"[len(files_prefix) :].lstrip("/")
            for directory, subdirectories, files in os.walk(files_prefix)
            for name in subdirectories + files
        ]
        write_integrity_file(entry, ["."], paths, 1)
        os.chmod(f"{entry}/{INTEGRITY_FILE}", 0o644)
        return True
