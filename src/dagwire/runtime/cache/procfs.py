"""Readers of /proc, and detection of orphan processes, which may still write to a cache entry without a lease."""

import os

ORIGIN_FILE, LOCK_FILE = "origin", "lock"
SERVER_NAME = b"dagwire-server\n"


def read_bytes_or_empty(path: str) -> bytes:
    try:
        with open(path, "rb", 0) as file:
            return file.read()
    except OSError:
        return b""


def read_process_file(pid: int, name: str) -> bytes:
    return read_bytes_or_empty(f"/proc/{pid}/{name}")


def read_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/`pid`/stat from the state on, or an empty list if there is no such process."""
    return read_process_file(pid, "stat").rpartition(b")")[2].split()


def read_start_time(pid: int) -> int:
    """Return the start time of `pid` in clock ticks since boot, or -1 if there is no such process."""
    fields = read_stat_fields(pid)
    return int(fields[19]) if fields else -1


def list_pids() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []


def has_limit_value(pid: int, value: int) -> bool:
    """Return whether any resource limit of `pid` equals `value`."""
    return b" %d " % value in read_process_file(pid, "limits")


def is_resource_tracker(command: bytes) -> bool:
    """Return whether `command` is that of multiprocessing's resource tracker, which exits with its parent."""
    return b"resource_tracker import main" in command


def read_boot_id() -> bytes:
    return read_bytes_or_empty("/proc/sys/kernel/random/boot_id")


def set_process_name(name: bytes) -> bytes:
    """Set the name of this process to `name`, and return the previous name."""
    previous_name = read_bytes_or_empty("/proc/self/comm")
    if previous_name:
        with open("/proc/self/comm", "wb", 0) as file:
            file.write(name.rstrip())
    return previous_name


def get_client_id(entry: str) -> bytes:
    """Identify the machine, container and mount through which this process uses `entry`.

    Clients with different ids cannot see each other's processes, and may have different cached file attributes.
    """
    try:
        namespace = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        namespace = 0
    return b"%s:%d:%d" % (read_boot_id().strip(), namespace, os.stat(entry).st_dev)


def record_origin(entry: str) -> None:
    """Record the client id and this process's start time in `entry`. No older process can be one of its orphans."""
    with open(f"{entry}/{ORIGIN_FILE}", "wb") as file:
        file.write(b"%s %d" % (get_client_id(entry), read_start_time(os.getpid())))


def is_foreign(entry: str) -> bool:
    """Return whether `entry` was created or last adopted by another client."""
    return read_bytes_or_empty(f"{entry}/{ORIGIN_FILE}").partition(b" ")[0] not in (b"", get_client_id(entry))


def get_process_tag(entry: str) -> int:
    """Return the soft RLIMIT_RSS that identifies the descendants of a warm task of `entry`.

    Linux does not enforce that limit. Children inherit it, and /proc shows it even for a process that is not dumpable.
    """
    return 2**62 + int.from_bytes(os.fsencode(os.path.realpath(entry))) % (2**61 - 1)


def has_orphan_processes(entry: str) -> bool:
    """Return whether another process has `entry` in its command, environment, cwd or open files."""
    client_id, _, origin_time = read_bytes_or_empty(f"{entry}/{ORIGIN_FILE}").partition(b" ")
    if not read_boot_id():  # there is no /proc
        return False
    other_pids = set(list_pids()) - {os.getpid()}
    if not origin_time.isdigit():  # the entry is new, or a temp cleaner removed the file during a task
        return any(_was_started_from(pid, entry) and not _is_fork_server(pid) for pid in other_pids)
    min_start_time = int(origin_time) if client_id.startswith(read_boot_id().strip()) else 0
    return any(read_start_time(pid) >= min_start_time and _is_using_entry(pid, entry) for pid in other_pids)


def _is_fork_server(pid: int) -> bool:
    return read_process_file(pid, "comm") == SERVER_NAME


def _was_started_from(pid: int, entry: str) -> bool:
    """Return whether `pid` descends from a task of `entry`.

    A warm task has its server's command line, so it is identified by its tag, or in earlier releases by a mapped file.
    """
    command = read_process_file(pid, "cmdline")
    if os.fsencode(entry + "/") in command:
        return True
    return b"\0--serve=fd:" in command and (
        has_limit_value(pid, get_process_tag(entry))
        or os.fsencode(f"{os.path.realpath(entry)}/{ORIGIN_FILE}") in read_process_file(pid, "maps")
    )


def _is_using_entry(pid: int, entry: str) -> bool:
    command, prefix = read_process_file(pid, "cmdline"), os.fsencode(entry + "/")
    if is_resource_tracker(command) or _is_fork_server(pid):  # neither runs user code
        return False
    if _was_started_from(pid, entry) or prefix in read_process_file(pid, "environ"):
        return True
    try:
        links = ["cwd", *(f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd"))]
    except OSError:
        return False
    real_prefix = os.path.realpath(entry) + "/"
    targets = (_read_link_or_empty(f"/proc/{pid}/{link}") for link in links)
    # A start that is waiting for the lock has the lock file open.
    return any(target.startswith(real_prefix) and not target.startswith(real_prefix + LOCK_FILE) for target in targets)


def _read_link_or_empty(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
