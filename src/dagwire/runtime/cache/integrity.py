"""Detection of changes to a cache entry's files, with one `stat` call for each path.

No program can reset a ctime. Adding, removing or renaming a file changes the ctime of its directory.
"""

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

FILES_DIRECTORY, INTEGRITY_FILE = "files", "seal"


def get_stat_fingerprint(status: os.stat_result) -> int:
    """Return the sum of the ctime and the size in `status`. The size detects truncation by a power failure."""
    return status.st_ctime_ns + status.st_size


def write_integrity_file(entry: str, directories: "list[str]", files: "list[str]", sampled_path_count: int) -> None:
    """Write the integrity file of `entry`, which covers `directories` and `files`.

    The file has two sections, each a sum of stat fingerprints followed by its paths. The first section has the
    `sampled_path_count` outermost paths, and is all that a partial check reads.
    """
    groups = (sorted(group, key=lambda path: path.count("/")) for group in (directories, files))
    paths = [os.fsencode(path) for group in groups for path in group]
    sections = [
        b"\0".join([b"%d" % _sum_fingerprints(entry, section), *section])
        for section in (paths[:sampled_path_count], paths[sampled_path_count:])
    ]
    with open(f"{entry}/{INTEGRITY_FILE}.new", "wb") as file:
        file.writelines([len(sections[0]).to_bytes(4), *sections])
        # Wait for the file system's clock to advance, or an edit in the tick of the extraction would go undetected.
        extraction_time = os.fstat(file.fileno()).st_ctime_ns
        for _ in range(2000):
            os.utime(file.fileno())
            if os.fstat(file.fileno()).st_ctime_ns != extraction_time:
                break
            time.sleep(0.001)
    os.rename(f"{entry}/{INTEGRITY_FILE}.new", f"{entry}/{INTEGRITY_FILE}")


def is_unchanged(entry: str, *, is_partial_check: bool = False) -> bool:
    try:
        with open(f"{entry}/{INTEGRITY_FILE}", "rb") as file:
            sections = [file.read(int.from_bytes(file.read(4)))]
            if not is_partial_check:
                sections.append(file.read())
        records = (section.split(b"\0") for section in sections)
        return all(total == b"%d" % _sum_fingerprints(entry, paths) for total, *paths in records)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def _sum_fingerprints(entry: str, paths: "Iterable[bytes]") -> int:
    directory_descriptor = os.open(f"{entry}/{FILES_DIRECTORY}", os.O_RDONLY | os.O_NOFOLLOW)
    try:
        return sum([get_stat_fingerprint(os.lstat(path, dir_fd=directory_descriptor)) for path in paths])
    finally:
        os.close(directory_descriptor)
