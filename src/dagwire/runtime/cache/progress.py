"""The journal of an extraction, from which the next start resumes after a kill. Only a cold start loads this."""

import os
from collections import deque

from dagwire.runtime.cache.integrity import FILES_DIRECTORY, get_stat_fingerprint
from dagwire.runtime.cache.pool import JOURNAL_FILE, remove_directory
from dagwire.runtime.cache.procfs import read_boot_id, read_bytes_or_empty

# A record is written once this many files or bytes are finished, which bounds the work that a kill can lose.
_BATCH_FILE_COUNT = 64
_BATCH_SIZE = 2**20
# No file has this name, since names are relative.
_VERIFIED = "/verified"


class Journal:
    """A log of NUL-terminated records: a header, then the name and stat fingerprint of each fully written file.

    Files are written before the archive's checksum is known, and are not synced. So the header identifies the bundle
    file and the boot, and a journal with another header is discarded.
    """

    def __init__(self, entry_directory: str, bundle_descriptor: int) -> None:
        self._path, self._target = f"{entry_directory}/{JOURNAL_FILE}", f"{entry_directory}/{FILES_DIRECTORY}"
        status = os.fstat(bundle_descriptor)
        self._header = b"%s %d %d" % (read_boot_id(), status.st_ino, get_stat_fingerprint(status))
        self._pending = deque[bytes]()
        self._pending_size = 0
        self._fingerprints = self._read_fingerprints()
        self.is_verified = _VERIFIED in self._fingerprints
        self.finished_files = set[str]()
        if os.path.isdir(self._target):
            self._remove_unfinished_files("")

    def __enter__(self) -> "Journal":
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._descriptor = os.open(self._path, flags if self._fingerprints else flags | os.O_TRUNC, 0o600)
        try:
            # After a kill, the NUL terminates a truncated record.
            os.write(self._descriptor, b"\0" if self._fingerprints else self._header + b"\0")
        except OSError:
            os.close(self._descriptor)
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        os.close(self._descriptor)
        if error_type is None:
            os.unlink(self._path)

    def record_file(self, name: str) -> None:
        """Record that `name` is complete and closed. Any thread may call this."""
        status = os.lstat(f"{self._target}/{name}")
        self._pending.append(b"%d %s\0" % (get_stat_fingerprint(status), os.fsencode(name)))
        self._pending_size += status.st_size
        if self._pending_size >= _BATCH_SIZE or len(self._pending) >= _BATCH_FILE_COUNT:
            self._flush_records()

    def record_verification(self) -> None:
        """Record that the archives' checksums are verified."""
        self._pending.append(b"0 %s\0" % _VERIFIED.encode())
        self._flush_records()

    def _flush_records(self) -> None:
        self._pending_size, records = 0, []
        try:
            while True:
                records.append(self._pending.popleft())
        except IndexError:
            os.write(self._descriptor, b"".join(records))

    def _read_fingerprints(self) -> "dict[str, bytes]":
        header, *records = read_bytes_or_empty(self._path).split(b"\0")
        fields = (record.partition(b" ") for record in records[:-1] if header == self._header)
        return {os.fsdecode(name): fingerprint for fingerprint, _, name in fields}

    def _remove_unfinished_files(self, prefix: str) -> bool:
        """Delete the files under `prefix` that differ from their recorded fingerprint. Return whether any remain."""
        file_count = len(self.finished_files)
        for entry in list(os.scandir(f"{self._target}/{prefix}")):
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                if not self._remove_unfinished_files(name + "/"):
                    remove_directory(entry.path)
            elif self._fingerprints.get(name) == b"%d" % get_stat_fingerprint(entry.stat(follow_symlinks=False)):
                self.finished_files.add(name)
            else:
                os.unlink(entry.path)
        return len(self.finished_files) > file_count
