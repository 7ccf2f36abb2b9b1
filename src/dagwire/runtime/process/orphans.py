"""Detection of a task's processes in /proc by their tag: a value of RLIMIT_LOCKS that is unique to the task.

The watchdog runs this file as a script without site-packages, so it must not import a third-party library.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 4)[0])

from dagwire.runtime.cache import procfs

KILL_AFTER_SECONDS = 1.0
# The time from the end of a cancelled task's grace period to SIGKILL.
KILL_AFTER_GRACE_SECONDS = 5.0
POLL_SECONDS = 0.02
WATCHDOG_NAME = "dagwire-watchdog"
_PID_BITS = 22


def get_task_tag(pid: int) -> int | None:
    """Return the tag of the task whose process is `pid`, or None without /proc.

    The task and its host both compute it.
    """
    start_time = procfs.read_start_time(pid)
    return 1 << 62 | start_time << _PID_BITS | pid if start_time >= 0 else None


def format_directory_prefix(tag: int | None) -> str:
    """Return the name prefix of the temporary directory of the inline task with `tag`, by which its host finds it."""
    return f"dagwire-task-{tag or 0:x}-"


def has_tag(pid: int, tag: int | None) -> bool:
    return tag is not None and procfs.has_limit_value(pid, tag)


def kill_orphans(tag: int | None) -> str | None:
    """Send SIGKILL to every process with `tag`. Return a log message that names them, or None if there was none."""
    names: dict[int, str] = {}
    while pids := [pid for pid in _find_tagged_pids(tag) if pid not in names]:  # one may fork between scan and signal
        names |= {pid: describe_process(pid) for pid in pids}
        send_signal(pids, signal.SIGKILL)
    return _describe_orphans(names.values()) if names else None


def find_output_writers(tag: int | None, output_inodes: Collection[int]) -> list[int]:
    """Return the pids with `tag` whose stdout or stderr is a pipe or socket with one of `output_inodes`."""
    targets = {f"{kind}:[{inode}]" for kind in ("pipe", "socket") for inode in output_inodes}
    pids = set()
    for pid in _find_tagged_pids(tag):
        for descriptor in (1, 2):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") in targets:
                    pids.add(pid)
    return sorted(pids)


def describe_process(pid: int) -> str:
    """Return the program, script and pid of `pid`. Other arguments are omitted, since they may contain secrets."""
    arguments = procfs.read_process_file(pid, "cmdline").split(b"\0")
    scripts = [os.path.basename(path) for path in arguments[1:2] if path.endswith((b".py", b".sh"))]
    name = b" ".join([procfs.read_process_file(pid, "comm").strip(), *scripts])
    return f"{name.decode(errors='replace')} (pid {pid})"


def is_cleanup_process(pid: int) -> bool:
    """Return whether `pid` is the watchdog or a resource tracker, which ignore SIGTERM and exit after the task."""
    command = procfs.read_process_file(pid, "cmdline")
    return procfs.is_resource_tracker(command) or b"\0%s\0" % WATCHDOG_NAME.encode() in command


def read_live_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or an empty list once the process has exited."""
    fields = procfs.read_stat_fields(pid)
    return [] if fields[:1] == [b"Z"] else fields


def send_signal(pids: Iterable[int], signal_number: int) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, signal_number)


def wait_for_exit(pids: Collection[int], get_time: Callable[[], float]) -> None:
    deadline = get_time() + KILL_AFTER_SECONDS
    while any(map(read_live_stat_fields, pids)) and get_time() < deadline:
        time.sleep(POLL_SECONDS)


def _find_tagged_pids(tag: int | None) -> list[int]:
    tagged_pids = (pid for pid in procfs.list_pids() if has_tag(pid, tag) and pid != os.getpid())
    return [pid for pid in tagged_pids if read_live_stat_fields(pid) and not is_cleanup_process(pid)]


def _describe_orphans(names: Iterable[str]) -> str:
    return f"Ended processes that were still running after the task's process died: {', '.join(names)}"


def _terminate_orphans(tag: int) -> None:
    """Send SIGTERM and then SIGKILL to the processes with `tag`.

    The task's process group gets no SIGTERM here: the kernel has sent one, and a second would interrupt cleanup.
    """
    task_group = b"%d" % (tag % (1 << _PID_BITS))
    names = {pid: describe_process(pid) for pid in _find_tagged_pids(tag)}
    send_signal([pid for pid in names if read_live_stat_fields(pid)[2:3] != [task_group]], signal.SIGTERM)
    wait_for_exit(names, time.monotonic)
    kill_orphans(tag)
    if names:
        print(_describe_orphans(names.values()), file=sys.stderr)


if __name__ == "__main__":
    _terminate_orphans(int(sys.argv[1]))
