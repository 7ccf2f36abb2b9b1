"""Simulate the supervisor of Airflow's task runner, and inject one fault at one frame of a `@task.dagwire` task.

Each case runs in a fork of this process, which has imported Airflow. The results are written to cases.json.
"""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from airflow.sdk.execution_time import task_runner
from msgspec import msgpack

NOW = "2026-03-04T05:06:07Z"
DAG_RUN = {
    "dag_id": "swept",
    "run_id": "r",
    "run_after": NOW,
    "start_date": NOW,
    "run_type": "manual",
    "state": "running",
}
DAG_RUN |= {"consumed_asset_events": [], "partition_key": None, "end_date": None, "logical_date": None}
DAG_RUN |= {"data_interval_start": None, "data_interval_end": None}
TI = {
    "id": "0195e0b2-0000-7000-8000-000000000001",
    "dag_id": "swept",
    "task_id": "body",
    "run_id": "r",
    "try_number": 1,
}
STARTUP_DETAILS = {
    "type": "StartupDetails",
    "ti": TI | {"dag_version_id": TI["id"], "map_index": -1},
    "dag_rel_path": "swept.py",
    "bundle_info": {"name": "dags-folder"},
    "start_date": NOW,
    "ti_context": {"dag_run": DAG_RUN, "max_tries": 0, "should_retry": False},
    "sentry_integration": "",
}
REPLIES = {
    "GetVariable": {"type": "VariableResult", "key": "colour", "value": "green"},
    "GetConnection": dict.fromkeys(["host", "schema", "login", "port", "extra"])
    | {"type": "ConnectionResult", "conn_id": "db", "conn_type": "http", "password": "made-up-password"},
    "GetXCom": {"type": "XComResult", "key": "return_value", "value": 5},
    "GetDagRunState": {"type": "DagRunStateResult", "state": "running"},
}
OUTCOMES = ("SucceedTask", "RetryTask", "TaskState")
ERROR_REPLY = {"type": "ErrorResponse", "error": "API_SERVER_ERROR", "detail": {"status_code": 500}}


def encode_frame(*parts):
    data = msgpack.encode(parts)
    return len(data).to_bytes(4, "big") + data


def start_runner(marker_directory):
    supervisor_socket, runner_socket = socket.socketpair()
    if pid := os.fork():
        runner_socket.close()
        supervisor_socket.settimeout(45)
        return supervisor_socket, psutil.Process(pid)
    try:
        supervisor_socket.close()
        os.dup2(runner_socket.fileno(), 0)
        for descriptor in (1, 2):
            os.dup2(os.open(marker_directory / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
        os.environ["NOTES"] = str(marker_directory)
        task_runner.main()
    finally:
        os._exit(0)


def inject_fault(fault, comm, runner, request_id, data):
    """Inject `fault` into `comm` or `runner`, and return whether the caller must still send the reply `data`."""
    if fault in ("cut", "garbage"):
        comm.sendall(data[: len(data) // 2] if fault == "cut" else b"\0\0\0\x10HTTP/1.1 502 Bad")
    if fault in ("close", "cut", "garbage"):
        comm.shutdown(socket.SHUT_RDWR)
    elif fault == "error reply":
        comm.sendall(encode_frame(request_id, None, ERROR_REPLY))
    elif fault == "kill the bundle":
        for child in runner.children():
            child.kill()
    elif fault:
        runner.send_signal(getattr(signal, fault))
        time.sleep(0.05)
    return fault not in ("close", "cut", "garbage", "error reply")


def find_surviving_pids(marker_directory):
    def is_case_process(process):
        with suppress(psutil.Error):
            return process.pid != os.getpid() and process.environ().get("NOTES") == str(marker_directory)

    deadline = time.monotonic() + 10
    while (
        processes := list(filter(is_case_process, psutil.Process(1).children(recursive=True)))
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [process.pid for process in processes]


def run_case(marker_directory, fault, frame_index):
    marker_directory.mkdir()
    comm, runner = start_runner(marker_directory)
    requests, stream = [], comm.makefile("rb")
    comm.sendall(encode_frame(0, STARTUP_DETAILS, None))
    with suppress(ConnectionError):
        while data := stream.read(int.from_bytes(stream.read(4), "big")):
            request_id, request, *_ = msgpack.decode(data)
            requests.append(request)
            reply = encode_frame(request_id, REPLIES.get(request["type"]), None)
            if len(requests) == frame_index + 1 and not inject_fault(fault, comm, runner, request_id, reply):
                continue
            if request["type"] == "ResendLoggingFD":
                with socket.socketpair()[0] as logs:  # the peer is closed, as after a supervisor's exit
                    socket.send_fds(
                        comm, [encode_frame(request_id, {"type": "SentFDs", "fds": []}, None)], [logs.fileno()]
                    )
            else:
                comm.sendall(reply)
    runner.wait(45)
    comm.close()
    return {
        "fault": fault,
        "at": frame_index,
        "types": [request["type"] for request in requests],
        "outcomes": [request["type"] for request in requests if request["type"] in OUTCOMES],
        "results": [
            request["value"] for request in requests if request.get("key") == "return_value" and "value" in request
        ],
        "survivors": find_surviving_pids(marker_directory),
        "notes": sorted(path.name for path in marker_directory.iterdir()),
        "output": (marker_directory / "output").read_text()[-1500:],
    }


output_directory = Path(sys.argv[1])
baseline = run_case(output_directory / "clean", "", -1)
faults = ("close", "cut", "garbage", "error reply", "SIGTERM", "SIGKILL", "kill the bundle")
cases = [
    run_case(output_directory / f"{fault}-{frame_index}", fault, frame_index)
    for fault in faults
    for frame_index in range(len(baseline["types"]))
]
(output_directory / "cases.json").write_text(json.dumps([baseline, *cases]))
