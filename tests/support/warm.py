"""Running tasks until they start warm, and finding and stopping the fork servers that a test has started."""

import os
import time
import uuid
from contextlib import closing, suppress

import psutil
from msgspec import msgpack

from dagwire.host.bundle_file import BundleFile
from dagwire.host.supervisor import Supervisor
from dagwire.host.warm.directory import ServerSlot
from dagwire.host.warm.forked_process import ForkedProcessHandle
from dagwire.runtime.cache.procfs import SERVER_NAME
from tests.support.packed import build_code_startup


class ServerTracker:
    """The fork servers of one test. A unique variable is part of their keys, so no other test shares them."""

    def __init__(self):
        self._variables = {"TEST_SERVER_GROUP": uuid.uuid4().hex}
        self._keys = set()

    def track_spec(self, launch_spec):
        """Return `launch_spec` with this tracker's variable, and record its server's key."""
        environment = {"DAGWIRE_SERVER_IDLE": "20", **launch_spec.environment, **self._variables}
        launch_spec = launch_spec._replace(environment=environment)
        if launch_spec.server:
            with suppress(OSError), closing(ServerSlot(launch_spec)) as slot:
                self._keys.add(slot._key)
        return launch_spec

    def list_processes(self):
        """Return the running servers of the tracked keys. A server that has not yet detached is omitted."""
        return [
            process
            for process in psutil.process_iter()
            if is_server(process) and any(key in _read_command(process) for key in self._keys)
        ]

    def close(self):
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _read_command(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def is_server(process):
    with suppress(psutil.Error):
        return process.name() == os.fsdecode(SERVER_NAME) and process.status() != psutil.STATUS_ZOMBIE
    return False


def run_task(bundle, code, servers, variables):
    """Run `code` in `bundle`. Return the result, whether the start was warm, and the logged cold-start reasons.

    `servers` is a ServerTracker, or None for a direct start.
    """
    requests, records = [], []

    def record_request(body):
        requests.append(msgpack.decode(body))
        return None, None

    launch_spec = BundleFile(str(bundle)).build_launch_spec({**os.environ, **variables})
    launch_spec = servers.track_spec(launch_spec) if servers else launch_spec
    with Supervisor(launch_spec, record_request, records.append, may_fork=servers is not None) as supervisor:
        supervisor.send_first_frame(build_code_startup(code))
        supervisor.serve_until_exit()
    assert "SucceedTask" in [request["type"] for request in requests], records
    (result,) = (request["value"] for request in requests if request["type"] == "SetXCom")
    reasons = [record["event"] for record in records if "start cold" in record["event"]]
    return result, isinstance(supervisor._process, ForkedProcessHandle) and not reasons, reasons


def run_tasks(bundle, code, count=2, **variables):
    """Run `code` in `bundle` once with a cold start, then `count` times after the fork server is ready or has failed.

    Return the first result, the subsequent results and the logged cold-start reasons.
    """
    servers, results, reasons = ServerTracker(), [], []
    try:
        cold_result = run_task(bundle, code, servers, variables)[0]
        deadline = time.monotonic() + 60
        while len(results) < count:
            assert time.monotonic() < deadline
            result, is_warm, new_reasons = run_task(bundle, code, servers, variables)
            reasons += new_reasons
            if is_warm or reasons:
                results.append(result)
    finally:
        servers.close()
    return cold_result, results, reasons
