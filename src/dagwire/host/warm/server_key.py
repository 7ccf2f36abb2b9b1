"""The key of a fork server: everything that a directly started process would inherit from the calling thread.

- Nothing here needs a permission that a process loses when it is not dumpable.
- Nothing here differs between the processes of one worker: no pid, session or process group.
"""

import hashlib
import os
import re

from dagwire.host.spawn import LaunchSpec
from dagwire.runtime.cache.procfs import read_boot_id, read_bytes_or_empty, read_start_time
from dagwire.runtime.forkserver.messages import TASK_VARIABLE_PREFIXES

_THREAD = "/proc/thread-self"
_STATUS_FIELDS = (
    rb"\n((?:Umask|Uid|Gid|Groups|SigBlk|SigIgn|Cap\w+|NoNewPrivs|Seccomp\w*|Specul\w+|THP_enabled|\w+_allowed):.*)"
)
_THREAD_FILES = ("limits", "cgroup", "oom_score_adj", "loginuid", "personality", "attr/current", "attr/exec")
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid_for_children", "time_for_children", "user", "uts")


def select_server_variables(launch_spec: LaunchSpec) -> dict[str, str]:
    """Return the environment variables of `launch_spec`, except those that differ for each task."""
    variables = launch_spec.environment.items()
    return {name: value for name, value in variables if not name.startswith(TASK_VARIABLE_PREFIXES)}


def compute_container_id() -> str:
    """Return an id of this boot and pid namespace. A recorded pid is valid only under the same id.

    Linux reuses the number of a namespace, so the start time of its first process distinguishes consecutive pods.
    """
    state = read_boot_id(), _read_namespace("pid"), read_start_time(1)
    return hashlib.blake2b(ascii(state).encode(), digest_size=6).hexdigest()


def compute_server_key(launch_spec: LaunchSpec, salt: bytes) -> str:
    """Return the container's id, followed by a digest of `launch_spec` and the inherited state.

    Every user can read the key in the server's command. Without `salt`, it cannot confirm a guess of a variable.
    """
    state = (
        launch_spec.server,
        sorted(select_server_variables(launch_spec).items()),
        [_identify_directory(f"{_THREAD}/{name}") for name in ("cwd", "root")],
        re.findall(_STATUS_FIELDS, read_bytes_or_empty(f"{_THREAD}/status")),
        [read_bytes_or_empty(f"{_THREAD}/{name}") for name in _THREAD_FILES],
        [read_bytes_or_empty(f"/proc/self/{name}") for name in ("coredump_filter", "timerslack_ns")],
        [_read_namespace(name) for name in _NAMESPACES],
        (os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0), os.sched_getparam(0).sched_priority),
    )
    return f"{compute_container_id()}-{hashlib.blake2b(ascii(state).encode(), digest_size=16, key=salt).hexdigest()}"


def _identify_directory(link: str) -> tuple[str, int, int]:
    """Return the path, device and inode of the target of `link`, which this user need not be allowed to enter."""
    status = os.stat(link)
    return os.readlink(link), status.st_dev, status.st_ino


def _read_namespace(name: str) -> str:
    try:
        return os.readlink(f"{_THREAD}/ns/{name}")
    except FileNotFoundError:  # the kernel lacks this kind of namespace
        return ""
