"""Cache entries whose files a function creates, in the pools and the image that bundles use."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from dagwire.environments.spec import Interpreter
from dagwire.errors import DagwireError
from dagwire.launcher import launcher
from dagwire.runtime.cache.image import IMAGE_POOL_PREFIX
from dagwire.runtime.cache.integrity import FILES_DIRECTORY, INTEGRITY_FILE
from dagwire.runtime.cache.pool import POOL_SUFFIX, SIZE_FILE, Lease, acquire_lease

IMAGE_RECORD_KEYS = ContextVar[set[str] | None]("IMAGE_RECORD_KEYS", default=None)
"""The keys of the records that the current `write_to_image` block has written, or None outside such a block."""


class LeasedEnvironment(NamedTuple):
    python: str
    interpreter: Interpreter
    leases: tuple[Lease, ...] = ()
    """The caller must close the lock of each."""
    variables: Mapping[str, str] = MappingProxyType({})
    """The environment variables that the task's process needs."""


@contextmanager
def write_to_image() -> Iterator[None]:
    """Create the entries and records of the block in the image, which every user can read and which never expires."""
    token, previous_umask = IMAGE_RECORD_KEYS.set(set()), os.umask(0o022)
    try:
        yield
    finally:
        os.umask(previous_umask)
        IMAGE_RECORD_KEYS.reset(token)


def ensure_writable_root(cache_directory: str | None = None) -> str:
    """Create and return this user's cache root in `cache_directory`, or by default the first usable one."""
    if cache_directory:
        root = os.path.abspath(f"{cache_directory}/dagwire-{os.geteuid()}")
        try:
            launcher.make_private_directory(root)
        except OSError as error:
            raise DagwireError(f"cannot use venv_cache_path: {error}. Set it to a writable directory") from None
        return root
    errors: list[str] = []
    for root in launcher.iterate_roots(False, errors):
        if os.access(root, os.W_OK):
            return root
        errors.append(f"{root}: it is read-only")
    raise DagwireError(f"no cache is usable ({'; '.join(errors)}). Set DAGWIRE_CACHE to a private, writable directory")


def lease_entry(
    part: str,
    key: str,
    create_files: Callable[[str], None] | None,
    *,
    python: str | None = None,
    cache_directory: str | None = None,
) -> Lease:
    """Lease the shared entry of `part` with the hexadecimal `key`. If none is ready, `create_files` fills a directory.

    Raises FileNotFoundError if none is ready and `create_files` is None. `python` compiles the bytecode of an image's
    entry, and defaults to the entry's own `bin/python`. `cache_directory` is as for `ensure_writable_root`.
    """
    pool_name, image_root = f"{part}.{key[:24]}.0{POOL_SUFFIX}", launcher.list_cache_roots()[0]
    image_pool = f"{image_root}/{IMAGE_POOL_PREFIX}.{pool_name}"
    image_directories = image_root, image_pool, f"{image_pool}/0000"
    if create_files and IMAGE_RECORD_KEYS.get() is not None:
        from dagwire.launcher.unpacker import add_entry_to_image

        try:
            add_entry_to_image(image_directories, partial(_populate_image_entry, create_files, python))
        except OSError as error:
            raise DagwireError(f"cannot write to {image_root}: {error}. Set DAGWIRE_CACHE to another path") from None
    if lease := launcher.lease_image_entry(*image_directories):
        if IMAGE_RECORD_KEYS.get() is not None:
            # Leasing wrote this file, whose ctimes an image layer or a chmod would invalidate.
            with suppress(FileNotFoundError):
                os.unlink(f"{image_directories[2]}/{INTEGRITY_FILE}")
        return lease
    root = ensure_writable_root(cache_directory)
    while True:
        try:
            launcher.make_private_directory(pool := f"{root}/{pool_name}")
            return acquire_lease(pool, create_files and partial(_populate_entry, create_files), shared=True)
        except (OSError, DagwireError) as error:
            if create_files is None or not _try_free_space(root, error):
                raise


def _try_free_space(root: str, error: Exception) -> bool:
    """If `error` reports a full disk or quota, evict idle entries of `root`. Return whether any was evicted."""
    import errno

    from dagwire.runtime.cache.eviction import evict_entries_after_error

    numbers = [number for number in (errno.ENOSPC, errno.EDQUOT) if os.strerror(number) in str(error)]
    return bool(numbers) and evict_entries_after_error(root, OSError(numbers[0], str(error)))


def _populate_entry(create_files: Callable[[str], None], entry: str) -> None:
    """Fill `entry` with `create_files`, apply the cache's size limit, and write the integrity file last."""
    from dagwire.launcher.unpacker import finalize_entry, list_parent_directories
    from dagwire.runtime.cache.eviction import DEFAULT_SIZE_LIMIT, parse_size_limit, reserve_space, round_to_blocks
    from dagwire.runtime.cache.mounts import check_locking

    try:
        size_limit = parse_size_limit(os.environ.get("DAGWIRE_CACHE_SIZE") or DEFAULT_SIZE_LIMIT)
    except ValueError as error:
        raise DagwireError(str(error)) from None
    check_locking(entry)
    create_files(files_directory := f"{entry}/{FILES_DIRECTORY}")
    directories, files, total_size = set[str](), set[str](), 0
    for directory, subdirectories, names in os.walk(files_directory):
        prefix = f"{directory}/"[len(files_directory) + 1 :]
        directories.update(prefix + name for name in subdirectories)
        files.update(prefix + name for name in names)
        for name in names:  # a module counts twice, for its bytecode
            total_size += round_to_blocks(os.lstat(f"{directory}/{name}").st_size) * (1 + name.endswith(".py"))
    for name in list_parent_directories(files) - directories:
        os.mkdir(f"{files_directory}/{name}")
        directories.add(name)
    total_size += len(directories) * round_to_blocks(1)
    with open(f"{entry}/{SIZE_FILE}", "wb") as file:  # without it, `reserve_space` would measure `entry` again
        file.write(b"%d" % total_size)
    reserve_space(entry, total_size, 0, size_limit)
    finalize_entry({}, "libraries", entry, directories, files)


def _populate_image_entry(create_files: Callable[[str], None], python: str | None, entry: str) -> None:
    """Fill `entry` with `create_files`, and compile it with `python`, since no task may write to an image."""
    import subprocess

    create_files(directory := f"{entry}/{FILES_DIRECTORY}")
    # The exit status is ignored, since packages include files that are not valid Python.
    with suppress(FileNotFoundError):  # the entry is not a virtual environment
        command = [python or f"{directory}/bin/python", "-IS", "-m", "compileall", "-qq", "-j0", directory]
        subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    # uv's lock file is writable by every user, and a copy has the mode of the file in uv's cache.
    subprocess.run(["chmod", "-R", "a+rX,go-w", directory], check=True)
