"""A fake Airflow worker process whose tasks start from fork servers."""

import os
import sys
import time
from contextlib import contextmanager

import msgspec
import psutil

from dagwire.host.bundle_file import BundleFile
from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.supervisor import Supervisor
from tests.support.packed import build_code_startup
from tests.support.peer import Transcript
from tests.support.scripts import Scripts
from tests.support.warm import ServerTracker

SCRIPTS = Scripts(__file__)


class SupervisedTask:
    def __init__(self, launch_spec, may_fork):
        self.transcript = Transcript()
        self.supervisor = Supervisor(
            launch_spec, self._handle_request, self.transcript.records.append, may_fork=may_fork
        )

    def _handle_request(self, body):
        self.transcript.requests.append(request := msgspec.msgpack.decode(body))
        return {"type": "VariableResult", "key": "go", "value": ""} if request["type"] == "GetVariable" else None, None

    def wait_for_exit(self):
        self.transcript.code = self.supervisor.serve_until_exit()
        return self.transcript


class FakeWorker:
    """A worker that runs code in the handler of tests/integration/pack/conftest.py."""

    def __init__(self, launch_spec):
        self.launch_spec = launch_spec
        self.servers = ServerTracker()

    def set_variables(self, **variables):
        self.launch_spec = self.launch_spec._replace(environment={**self.launch_spec.environment, **variables})

    @contextmanager
    def start_task(self, code, *, cold=False):
        task = SupervisedTask(self.servers.track_spec(self.launch_spec), not cold)
        with task.supervisor:
            task.parent_pid = psutil.Process(task.supervisor._process.pid).ppid()
            task.transcript.was_warm = task.parent_pid != os.getpid()
            task.supervisor.send_first_frame(build_code_startup(code))
            yield task

    @contextmanager
    def start_paused_task(self, code):
        """Start and yield a warm task that blocks on a request, and runs `code` after the supervisor replies."""
        with self.start_task(SCRIPTS.wait_for_reply() + code) as task:
            assert task.transcript.was_warm
            while not task.transcript.get_requests("GetVariable"):
                assert next(task.supervisor.iterate_poll_timeouts(), None) is not None, task.transcript.text
                task.supervisor.handle_events(0.1)
            yield task

    def run_task(self, code="result = 1", **options):
        with self.start_task(code, **options) as task:
            return task.wait_for_exit()

    def run_warm_task(self, code="result = 1"):
        transcript = self.run_task(code)
        assert transcript.was_warm, transcript.text
        return transcript

    def warm_up_server(self):
        """Run tasks until one is forked, and return the server's process."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            with self.start_task("") as task:
                if task.wait_for_exit().was_warm:
                    return psutil.Process(task.parent_pid)
        raise TimeoutError(task.transcript.text)


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def build_packed_spec(bundle):
    return BundleFile(str(bundle)).build_launch_spec(dict(os.environ))


def build_script_spec(script):
    command = [sys.executable, "-m", "dagwire.runtime", str(script)]
    return LaunchSpec(command, str(script), dict(os.environ), build="any", server=ServerSpec(ascii(command)))
