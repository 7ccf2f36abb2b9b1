"""Checks of a cache directory's locking support, from the mount table. Only a cold start loads this."""

import os

from dagwire.runtime.cache.procfs import read_bytes_or_empty

_NETWORK_TYPES = (b"9p", b"beegfs", b"ceph", b"cifs", b"fuse", b"gpfs", b"lustre", b"nfs", b"smb", b"virtiofs")
_LOCAL_LOCK_OPTIONS = {b"nolock", b"local_lock=all", b"local_lock=flock", b"nobrl", b"localflock"}


def read_mount(path: str) -> "tuple[bytes, list[bytes]]":
    """Return the type and the options of the file system of `path`. Both are empty if /proc does not list it."""
    device = os.stat(path).st_dev
    device_field = b"%d:%d" % (os.major(device), os.minor(device))
    for line in read_bytes_or_empty("/proc/self/mountinfo").splitlines():
        mount_fields, _, file_system_fields = (text.split() for text in line.partition(b" - "))
        if mount_fields[2] == device_field:
            return file_system_fields[0], file_system_fields[-1].split(b",")
    return b"", []


def is_network_file_system(path: str) -> bool:
    return read_mount(path)[0].startswith(_NETWORK_TYPES)


def check_locking(path: str) -> None:
    """Raise OSError if `path` is mounted so that other machines do not see this machine's locks."""
    if options := _LOCAL_LOCK_OPTIONS.intersection(read_mount(path)[1]):
        raise OSError(f"it is mounted with {min(options).decode()}, so its locks do not hold between machines")
