"""A scripted supervisor on real sockets. Frames are encoded with msgpack, independently of the codec under test."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

import msgpack
import psutil

from tests.support.airflow_schema import validate_request
from tests.support.forks import fork_from_server

TRANSPORTS = ("tcp", "fd0")
OUTCOMES = ("SucceedTask", "RetryTask", "TaskState", "DeferTask", "RescheduleTask", "AwaitInputTask")
NOW = datetime(2026, 3, 4, 5, 6, 7, tzinfo=UTC)
TIMEOUT_SECONDS = 45


def encode_frame(*parts):
    data = msgpack.packb(list(parts), datetime=True)
    return len(data).to_bytes(4, "big") + data


def build_startup(task_id="t", *, dag_id="d", arguments=None, ti=None, dag_run=None, **context):
    if arguments is not None:
        context["arg_bindings"] = [
            {"name": name, "kind": "literal", "value": value} for name, value in arguments.items()
        ]
    run = {"dag_id": dag_id, "run_id": "r", "run_after": NOW, "logical_date": NOW, "run_type": "manual"}
    instance = {"id": "0195e0b2-0000-7000-8000-000000000001", "dag_id": dag_id, "task_id": task_id, "run_id": "r"}
    return {
        "type": "StartupDetails",
        "ti": {**instance, "try_number": 1, "map_index": -1, **(ti or {})},
        "ti_context": {"dag_run": {**run, **(dag_run or {})}, "max_tries": 0, **context},
    }


def build_parse_request(message_type="DagFileParseRequest", **fields):
    return {
        "type": message_type,
        "file": "/dags/team/app",
        "bundle_path": "/dags",
        "bundle_name": "dags-folder",
        **fields,
    }


def build_error_response(code, **detail):
    return {"type": "ErrorResponse", "error": code, "detail": detail}


@dataclass
class ErrorReply:
    """A reply that is sent in the error field of a frame."""

    status: int


@dataclass
class Transcript:
    requests: list = field(default_factory=list)
    carriers: list = field(default_factory=list)
    records: list = field(default_factory=list)
    stdout: str = ""
    stderr: str = ""
    code: int | None = None
    survivors: list = field(default_factory=list)

    def get_requests(self, message_type):
        return [request for request in self.requests if request["type"] == message_type]

    @property
    def outcomes(self):
        return [request for request in self.requests if request["type"] in OUTCOMES]

    @property
    def outcome(self):
        assert len(self.outcomes) == 1, self.text
        return self.outcomes[0]

    @property
    def state(self):
        return self.outcome.get("state") or {"SucceedTask": "success", "RetryTask": "retry"}.get(self.outcome["type"])

    @property
    def xcoms(self):
        return {request["key"]: request["value"] for request in self.get_requests("SetXCom")}

    @property
    def result(self):
        assert self.state == "success", self.text
        return self.xcoms.get("return_value")

    @property
    def failure(self):
        assert self.state in ("failed", "retry"), self.text
        return self.text

    @property
    def text(self):
        return "\n".join([*(str(record["event"]) for record in self.records), self.stdout, self.stderr])

    def get_record(self, event):
        (match,) = (record for record in self.records if event in record["event"])
        return match


class FakeSupervisor:
    def __init__(self, command, transport=None, env=None, cwd=None):
        """Start `command`. If `transport` is None and `PEER_TRANSPORT=warm`, fork it from a fork server."""
        can_serve = len(command) == 1 or "dagwire.runtime" in command
        transport = transport or (can_serve and os.environ.get("PEER_TRANSPORT")) or "tcp"
        self.transcript = Transcript()
        self.xcoms = {}
        self._files = [tempfile.TemporaryFile(), tempfile.TemporaryFile()]  # noqa: SIM115
        self._log_data = bytearray()
        self.reads_logs = threading.Event()
        self.reads_logs.set()
        self._transport = transport
        inherited_environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        options = {
            "env": inherited_environment | (env or {}),
            "cwd": cwd,
            "stdout": self._files[0],
            "stderr": self._files[1],
        }
        self._reader = None
        if transport == "fd0":
            self.comm, child_socket = socket.socketpair()
            with child_socket:
                self.process = subprocess.Popen(command, stdin=child_socket, start_new_session=True, **options)
        elif transport == "warm":
            (self.comm, comm), (logs, child_logs) = socket.socketpair(), socket.socketpair()
            with comm, child_logs:
                self.process = fork_from_server(command, options["env"], cwd, comm, child_logs, *self._files)
            self._start_log_reader(logs)
        else:
            with socket.create_server(("127.0.0.1", 0)) as comm, socket.create_server(("127.0.0.1", 0)) as logs:
                flags = [f"--comm=127.0.0.1:{comm.getsockname()[1]}", f"--logs=127.0.0.1:{logs.getsockname()[1]}"]
                self.process = subprocess.Popen(
                    [*command, *flags], stdin=subprocess.DEVNULL, start_new_session=True, **options
                )
                self.comm = self._accept_connection(comm)
                self._start_log_reader(self._accept_connection(logs))
        self.comm.settimeout(TIMEOUT_SECONDS)
        self._stream = self.comm.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_):
        self.reads_logs.set()
        self.close()
        for process in self._list_session_processes():
            process.kill()
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        for file in self._files:
            file.close()

    def _accept_connection(self, server):
        server.settimeout(0.1)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            has_exited = self.process.poll() is not None
            try:
                return server.accept()[0]
            except TimeoutError:
                assert not has_exited, f"the process exited before connecting: {self._read_output(1)}"
        raise TimeoutError(f"the process did not connect within {TIMEOUT_SECONDS} s")

    def _start_log_reader(self, connection):
        self._reader = threading.Thread(target=self._read_logs, args=[connection], daemon=True)
        self._reader.start()

    def _read_logs(self, connection):
        with connection:
            while data := connection.recv(65536):
                self._log_data += data
                self.reads_logs.wait()

    def _read_output(self, index):
        return os.pread(self._files[index].fileno(), 2**30, 0).decode(errors="replace")

    def _list_session_processes(self):
        """Return the running processes in the session of `self.process`."""
        processes = []
        for pid in psutil.pids():
            try:
                if os.getsid(pid) == self.process.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    processes.append(psutil.Process(pid))
            except (OSError, psutil.NoSuchProcess):
                pass
        return processes

    def send_bytes(self, data):
        try:
            self.comm.sendall(data)
        except ConnectionError:
            pass

    def close(self):
        self._stream.close()
        self.comm.close()

    def send_sigterm(self):
        self.process.send_signal(signal.SIGTERM)

    def wait_for_output(self, text):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while text not in self._read_output(0):
            is_waiting = time.monotonic() < deadline and self.process.poll() is None
            assert is_waiting, self._read_output(1) + str(self._log_data)
            time.sleep(0.01)

    def receive_request(self):
        """Return the next request's id and body, or None at end of stream."""
        try:
            header = b"" if self._stream.closed else self._stream.read(4)
            data = header and self._stream.read(int.from_bytes(header, "big"))
        except ConnectionError:
            return None
        if not data:
            return None
        request_id, body, *carrier = msgpack.unpackb(data, timestamp=3)
        validate_request(body)
        self.transcript.requests.append(body)
        self.transcript.carriers.append(carrier[0] if carrier else None)
        return request_id, body

    def handle_request(self, request, answers):
        message_type = request["type"]
        if message_type in answers:
            return answers[message_type](request) if callable(answers[message_type]) else answers[message_type]
        if message_type == "SetXCom":
            self.xcoms[request["task_id"], request["key"]] = request["value"]
        if message_type == "GetXCom":
            value = self.xcoms.get((request["task_id"], request["key"]))
            return {"type": "XComResult", "key": request["key"], "value": value}
        return {
            "GetVariable": build_error_response("VARIABLE_NOT_FOUND"),
            "GetConnection": build_error_response("CONNECTION_NOT_FOUND"),
            "GetXComSequenceSlice": {"type": "XComSequenceSliceResult", "root": []},
            "ValidateInletsAndOutlets": {"type": "InactiveAssetsResult"},
        }.get(message_type)

    def serve_requests(self, answers=None) -> Transcript:
        """Reply to requests until the process exits, and return the transcript. `answers` overrides replies by type."""
        while received := self.receive_request():
            request_id, request = received
            reply = self.handle_request(request, answers or {})
            if isinstance(reply, ErrorReply):
                self.send_bytes(
                    encode_frame(request_id, None, build_error_response("API_SERVER_ERROR", status_code=reply.status))
                )
            else:
                self.send_bytes(encode_frame(request_id, reply, None))
        return self.wait_for_exit()

    def wait_for_exit(self) -> Transcript:
        transcript = self.transcript
        transcript.code = self.process.wait(TIMEOUT_SECONDS)
        deadline = time.monotonic() + 3
        while (survivors := self._list_session_processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        transcript.survivors = survivors
        transcript.stdout, transcript.stderr = self._read_output(0), self._read_output(1)
        if self._reader:
            self._reader.join(5)
            lines = bytes(self._log_data).split(b"\n")[:-1]
        else:
            lines = [line for line in transcript.stderr.split("\n") if line.startswith('{"timestamp"')]
        transcript.records = [json.loads(line) for line in lines if line]
        return transcript


def run_bundle(command, first, answers=None, *, xcoms=None, **options) -> Transcript:
    with FakeSupervisor(command, **options) as peer:
        peer.xcoms.update(xcoms or {})
        peer.send_bytes(encode_frame(0, first, None))
        return peer.serve_requests(answers)
