"""Tracking of a cache entry's `__pycache__` directories, where new files are expected but could contain any code.

The index lists the stat fingerprint of each such directory, and of each file in them that dagwire wrote. Any other
bytecode is recompiled from its source, once.
"""

import fcntl
import marshal
import os
import sys
import time

from dagwire.runtime.cache.integrity import FILES_DIRECTORY, get_stat_fingerprint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

INDEX_FILE, INDEX_LOCK_FILE = "bytecode", "bytecode.lock"
_UNKNOWN_FINGERPRINT = 0


class BytecodeIndex:
    """A context manager that locks and reads an entry's index on entry, and writes it on exit."""

    def __init__(self, entry_directory: str) -> None:
        self._path, self._files_prefix = f"{entry_directory}/{INDEX_FILE}", f"{entry_directory}/{FILES_DIRECTORY}/"
        self._lock_path = f"{entry_directory}/{INDEX_LOCK_FILE}"

    def create_file(self, paths: "Iterable[str]") -> None:
        _write_file_atomically(self._path, marshal.dumps({path: self._get_fingerprint(path) for path in paths}))

    def __enter__(self) -> "BytecodeIndex":
        self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            with open(self._path, "rb") as file:
                self._stored_fingerprints: dict[str, int] = dict(marshal.loads(file.read()))
        except (OSError, EOFError, ValueError, TypeError) as error:
            os.close(self._lock)
            raise OSError(f"cannot read {self._path}") from error
        self._fingerprints = self._stored_fingerprints.copy()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._fingerprints != self._stored_fingerprints:
                _write_file_atomically(self._path, marshal.dumps(self._fingerprints))
        except OSError:  # on a full disk, the next verification repeats the work
            pass
        finally:
            os.close(self._lock)

    def trust_bytecode(self, paths: "Iterable[str]") -> None:
        """Record `paths` as trusted. This process must have written them before running any user code."""
        for name in self._select_tracked_names(paths):
            self._fingerprints[name] = self._get_fingerprint(name)

    def compile_missing_files(self, paths: "Iterable[str]", deadline: float) -> None:
        """Compile the .pyc files among `paths` that are missing, until `deadline`."""
        for name in self._select_tracked_names(paths):
            if name not in self._fingerprints and time.monotonic() < deadline:
                self._recompile_file(name)

    def recompile_untrusted_files(self, *, is_exclusive: bool, deadline: float = float("inf")) -> bool:
        """Recompile or delete each file that a task wrote. Return False if `deadline` passes first.

        Unless `is_exclusive` is true, files that Python would not execute are kept, since a running task may need them.
        """
        untrusted = {name for name, recorded in self._fingerprints.items() if recorded != self._get_fingerprint(name)}
        directories = {name for name in untrusted if name.endswith("__pycache__")}
        untrusted -= directories
        for directory in directories:
            # Take the fingerprint before listing, so that a later addition changes it. A symbolic link raises OSError.
            os.close(os.open(self._files_prefix + directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
            self._fingerprints[directory] = self._get_fingerprint(directory)
            names = {f"{directory}/{name}" for name in os.listdir(self._files_prefix + directory)}
            untrusted |= names - self._fingerprints.keys()
        self._fingerprints.update(dict.fromkeys(untrusted, _UNKNOWN_FINGERPRINT))
        for name in untrusted:
            if time.monotonic() > deadline:
                return False
            if is_exclusive or name.endswith((".pyc", ".snapshot")):
                self._recompile_file(name)
        return True

    def _select_tracked_names(self, paths: "Iterable[str]") -> "list[str]":
        names = [path.removeprefix(self._files_prefix) for path in paths]
        return [name for name in names if os.path.dirname(name) in self._fingerprints]

    def _get_fingerprint(self, name: str) -> int:
        try:
            return get_stat_fingerprint(os.lstat(self._files_prefix + name))
        except FileNotFoundError:
            return -1

    def _recompile_file(self, name: str) -> None:
        path = self._files_prefix + name
        try:
            _write_file_atomically(path, _compile_bytecode(path))
            self._fingerprints[name] = self._get_fingerprint(name)
        except (OSError, SyntaxError, ValueError):  # the source is missing, or the disk is full
            if os.path.lexists(path):
                os.unlink(path)
            self._fingerprints.pop(name, None)


def _write_file_atomically(path: str, data: bytes) -> None:
    temporary_path = path + ".new"
    if os.path.lexists(temporary_path):
        os.unlink(temporary_path)
    with open(temporary_path, "xb") as file:
        file.write(data)
    os.rename(temporary_path, path)


def _compile_bytecode(path: str) -> bytes:
    """Return the bytes that Python would write at `path`. Raise ValueError if `path` is not a bytecode file name."""
    import warnings
    from importlib._bootstrap_external import MAGIC_NUMBER

    directory, _, name = path.rpartition("__pycache__/")
    stem, _, suffix = name.rpartition(f".{sys.implementation.cache_tag}.")
    optimization_level = ("pyc", "opt-1.pyc", "opt-2.pyc").index(suffix)
    with open(f"{directory}{stem}.py", "rb") as file, warnings.catch_warnings(action="ignore"):
        status = os.fstat(file.fileno())
        code = compile(file.read(), file.name, "exec", dont_inherit=True, optimize=optimization_level)
    header = [(number & 0xFFFFFFFF).to_bytes(4, "little") for number in (0, int(status.st_mtime), status.st_size)]
    return b"".join([MAGIC_NUMBER, *header, marshal.dumps(code)])
