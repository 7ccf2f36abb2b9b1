"""Processes forked from real fork servers, for `FakeSupervisor`."""

import os
import threading
import time
from contextlib import chdir, closing, suppress
from functools import partial

from dagwire.host.spawn import LaunchSpec, ServerSpec, Sockets
from dagwire.host.warm.directory import ServerSlot
from dagwire.host.warm.forked_process import ForkedProcessHandle

_lock = threading.Lock()


def fork_from_server(command, environment, cwd, *sockets):
    """Fork `command` from a fork server. Wait until the server is ready, to prevent a cold start."""
    environment = {name: value for name, value in environment.items() if name != "PYTEST_CURRENT_TEST"}
    environment["DAGWIRE_SERVER_IDLE"] = "3"
    launch_spec = LaunchSpec(command, command[-1], environment, build="any", server=ServerSpec(ascii(command)))
    deadline = time.monotonic() + 45
    with _lock, chdir(cwd or "."), closing(ServerSlot(launch_spec)) as slot:
        while True:
            with suppress(OSError):
                fork = ForkedProcessHandle(slot.connect_to_server(), print)
                fork.send_task(launch_spec, Sockets(*sockets))
                fork.send_signal = partial(_send_signal, fork)
                return fork
            with suppress(BlockingIOError):  # the server is starting
                assert slot.request_server() is None
            assert time.monotonic() < deadline, "the fork server is not ready"
            time.sleep(0.01)


def _send_signal(fork, signal_number):
    if fork.poll() is None:
        with suppress(ProcessLookupError):
            os.kill(fork.pid, signal_number)
