"""Child processes that call `airflow.sdk` for a bundle, so that the supervisor keeps sending heartbeats."""

import os
import pickle
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from dagwire.airflow.adapter import runner, supervisor
from dagwire.airflow.relay.interrupts import CallInterrupter, defer_interrupts
from dagwire.airflow.relay.server import Relay, needs_relay
from dagwire.host.spawn import ChildProcess, Sockets
from dagwire.host.supervisor import encode_reply
from dagwire.protocol.framing import NIL, Frame, FrameReader, encode_frame
from dagwire.protocol.message import get_message_type_name

_READ_SIZE = 2**18


class ForkedRunner:
    def __init__(self, sockets: Sockets, close_peer_sockets: Callable[[], None], target: Callable[[], None]) -> None:
        """Fork a process that calls `close_peer_sockets`, and then runs `target` as a task runner on `sockets`."""
        self._exit_code: int | None = None
        self.pid = os.fork()
        if not self.pid:
            os.setpgid(0, 0)
            close_peer_sockets()
            supervisor.run_as_task_runner(sockets, target)
        with suppress(OSError):
            os.setpgid(self.pid, self.pid)

    def poll(self) -> int | None:
        if self._exit_code is None and (wait_result := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._exit_code = os.waitstatus_to_exitcode(wait_result[1])
        return self._exit_code

    def wait(self, timeout: float | None = None) -> int:
        start_time = time.monotonic()
        while (exit_code := self.poll()) is None:
            if timeout is not None and time.monotonic() - start_time >= timeout:
                raise subprocess.TimeoutExpired("the relay", timeout)
            time.sleep(0.001)
        return exit_code


def spawn_runner(sockets: Sockets, target: Callable[..., None], *args: Any) -> ChildProcess:
    """Run `target(*args)` in a new interpreter, which inherits no lock that a thread of the worker holds."""
    descriptors: list[int] = []

    def reduce_socket(connection: socket.socket) -> tuple[Any, ...]:
        descriptors.append(connection.fileno())
        return socket.socket, (-1, -1, -1, connection.fileno())

    with tempfile.TemporaryFile() as job_file:
        pickler = pickle.Pickler(job_file)
        pickler.dispatch_table = {socket.socket: reduce_socket}
        pickler.dump((sockets, target, args))
        job_file.seek(0)
        return subprocess.Popen(
            [sys.executable, "-c", f"{supervisor.EXEC_PRELUDE}from {__name__} import run_pickled_job as run; run()"],
            stdin=job_file,
            stdout=sockets.stdout.fileno() if sockets.stdout else None,
            stderr=sockets.stderr.fileno() if sockets.stderr else None,
            pass_fds=descriptors,
            process_group=0,
        )


def run_pickled_job() -> None:
    sockets, target, args = pickle.load(sys.stdin.buffer)
    supervisor.run_as_task_runner(sockets, lambda: target(*args))


def run_relay(bundle_socket: socket.socket) -> None:
    """Relay frames between `bundle_socket` and the supervisor until either closes.

    A request that no backend affects is forwarded without being decoded.
    """
    supervisor_socket = runner.get_supervisor_socket()
    runner.decorate_supervisor_requests(defer_interrupts)
    replies = _read_frames(supervisor_socket)
    has_succeeded = False
    with suppress(ConnectionError, StopIteration), bundle_socket:
        first_frame = next(replies)
        bundle_socket.sendall(encode_frame(first_frame))
        is_task = get_message_type_name(first_frame.body) == "StartupDetails"
        ti = runner.build_task_instance(msgpack.decode(first_frame.body)) if is_task else None
        with CallInterrupter(Relay(ti).handle_request, bundle_socket.fileno()) as interrupter:
            for request in _read_frames(bundle_socket, stop_socket=supervisor_socket):
                interrupter.observe_request(request_type := get_message_type_name(request.body), request.body)
                if needs_relay(request_type):
                    bundle_socket.sendall(encode_reply(request.id, *interrupter.handle_request(request.body)))
                    continue
                supervisor_socket.sendall(encode_frame(request))
                reply = next(replies)
                has_succeeded |= request_type == "SucceedTask" and reply.metadata == NIL
                bundle_socket.sendall(encode_frame(reply))
    if has_succeeded:  # last, as in Airflow: success callbacks may read and write state
        runner.clear_state_after_success(ti)


def send_mail(mail: dict[str, Any], state: str) -> None:
    first_frame = next(_read_frames(runner.get_supervisor_socket()))
    ti = runner.build_task_instance(msgpack.decode(first_frame.body), email=mail["to"], owner=mail["owner"])
    runner.send_mail(ti, mail["error"], state)


def _read_frames(connection: socket.socket, stop_socket: socket.socket | None = None) -> Iterator[Frame]:
    """Yield frames until `connection` closes or `stop_socket`, which sends only replies, becomes readable at EOF."""
    reader, poller = FrameReader(), select.poll()
    for polled_socket in filter(None, (connection, stop_socket)):
        poller.register(polled_socket, select.POLLIN)
    while dict(poller.poll()).keys() == {connection.fileno()} and (data := connection.recv(_READ_SIZE)):
        yield from reader.feed_data(data)
