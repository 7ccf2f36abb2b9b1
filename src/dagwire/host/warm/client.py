"""Starting a task's process: from a fork server if one is ready, and otherwise directly."""

import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress

from dagwire import limits
from dagwire.host.spawn import ChildProcess, LaunchSpec, Sockets, spawn_process
from dagwire.host.warm.directory import ServerSlot
from dagwire.host.warm.forked_process import ForkedProcessHandle
from dagwire.runtime.process.libc import open_pidfd


def start_process(launch_spec: LaunchSpec, sockets: Sockets, notify: Callable[[str], object]) -> ChildProcess:
    """Fork or spawn a process for `launch_spec`. `notify` receives a message if the task cannot start warm."""

    def report_cold_start(reason: str) -> None:
        notify(f"Tasks of {os.path.basename(launch_spec.path)} start cold: {reason}")

    slot = None
    if launch_spec.server and not launch_spec.interactive and sys.platform == "linux":
        with suppress(OSError):
            os.close(open_pidfd(os.getpid()))  # a fork is unusable without this call, which Linux 5.3 added
            slot = ServerSlot(launch_spec) if limits.get_server_idle_seconds() else None
    if slot is None:
        return spawn_process(launch_spec, sockets)
    with closing(slot):
        with suppress(OSError):
            fork = ForkedProcessHandle(slot.connect_to_server(), report_cold_start)
            fork.send_task(launch_spec, sockets)
            return fork
        child = spawn_process(launch_spec, sockets)
        with suppress(OSError):
            if reason := slot.request_server():
                report_cold_start(reason)
        return child
