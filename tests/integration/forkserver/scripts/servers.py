# ruff: noqa: SIM115 - files are deliberately left open
import atexit
import ctypes
import os
import sys
import threading
import time
import types

import helper
import pyarrow

from dagwire.runtime.forkserver.child import ForkedChild
from dagwire.runtime.process.libc import is_dumpable
from tests.integration.forkserver.worker import FakeWorker, build_script_spec


def run_worker():
    worker = FakeWorker(build_script_spec(sys.argv[1]))
    server = worker.warm_up_server()
    with worker.start_paused_task(sys.argv[2]) as task:
        print(server.pid, task.supervisor._process.pid, flush=True)
        task.wait_for_exit()


def block_with_gil(path):
    open(path, "w").close()
    while True:
        ctypes.PyDLL(None).sleep(600)


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def execute_code_in_server(code):
    if "--serve" in sys.orig_argv[-1]:
        exec(code, globals())


def sleep_one_minute():
    time.sleep(60)


def exit_without_cleanup(exit_code):
    os._exit(exit_code)


def start_thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()


def open_file():
    file = open(sys.executable, "rb")


def fail_in_server_loop(marker_path, statement):
    def fork_or_fail(real_fork=os.fork):
        if sys._getframe(1).f_code.co_name != "_fork_for_connection":
            return real_fork()
        open(marker_path, "w").close()
        exec(statement, {"os": os, "real_fork": real_fork})

    os.fork = fork_or_fail


def fail_fork_setup():
    def list_directory(path, real_listdir=os.listdir):
        if sys._getframe(1).f_code.co_name == "check_module_conflicts":
            raise MemoryError
        return real_listdir(path)

    os.listdir = list_directory


def record_dumpable_flag():
    def record_flag():
        sys.server_was_dumpable = sys.modules["dagwire.runtime.process.libc"].is_dumpable()

    os.register_at_fork(before=lambda: "dagwire.runtime.process.libc" in sys.modules and record_flag())


def get_dumpable_flags():
    result = [sys.server_was_dumpable, is_dumpable()]


def describe_streams_and_variables():
    streams = [(s.name, s.mode, s.encoding, s.seekable(), s.buffer.seekable()) for s in (sys.stdout, sys.stderr)]
    child_variables = os.popen("env").read().count("AIRFLOW_CTX_TASK_ID=")
    result = [ascii(streams), child_variables, sys.orig_argv[-1].partition("=")[0], *os.environ]


def exit_after_preload(path):
    class Sentinel:
        def __del__(self, write=os.write):
            write(1, b"pyarrow was finalized")

    def run_task():
        module = sys.modules["task"] = types.ModuleType("task")
        module.stream = pyarrow.output_stream(path, buffer_size=1024)
        module.stream.write(b"kept")
        atexit.register(print, "exit handler")
        sys.exit(0)

    assert ctypes  # a server has loaded `_ctypes`
    pyarrow.sentinel = Sentinel()
    child = types.SimpleNamespace(_control_socket=open(os.devnull), _original_excepthook=sys.excepthook)
    ForkedChild.run_entry_point(child, run_task, has_preloaded=True)


def import_unloaded_modules():
    import decimal  # noqa: F401

    import msgspec.toml  # noqa: F401

    result = 1


def get_helper_value():
    result = helper.VALUE


def get_parent_pid_after_sleep():
    time.sleep(1.7)
    result = os.getppid()
