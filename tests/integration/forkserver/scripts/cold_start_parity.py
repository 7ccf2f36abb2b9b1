# ruff: noqa: SIM115 - files are deliberately left to their finalizers
import atexit
import ctypes
import gc
import graphlib
import importlib
import json
import multiprocessing
import os
import random
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import zlib

import helper


def describe_process():
    def describe_descriptor(descriptor):
        if os.path.realpath(f"/proc/self/fd/{descriptor}").endswith("/origin"):  # a cache lease
            return None
        try:
            return stat.S_IFMT(os.fstat(descriptor).st_mode), os.get_inheritable(descriptor)
        except OSError:
            return None

    def read_process_name():
        with open("/proc/self/comm") as file:
            return file.read()

    handlers = map(signal.getsignal, sorted(signal.valid_signals()))
    properties = {
        "environment": sorted(os.environ.items()),
        "child_environment": sorted(subprocess.check_output(["env", "-0"]).split(b"\0")),
        "directory": [os.getcwd(), os.listdir()],
        "umask": os.umask(0),
        "descriptor_limit": resource.getrlimit(resource.RLIMIT_NOFILE),
        "handlers": [getattr(handler, "__name__", handler) for handler in handlers],
        "signal_mask": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "descriptors": sorted(filter(None, map(describe_descriptor, range(200)))),
        "is_leader": [os.getpgrp() == os.getpid(), os.getsid(0) == os.getpid()],
        "name": read_process_name(),
        "argv": sys.argv,
        "path": sys.path,
        "flags": sys.flags,
        "is_gc_enabled": gc.isenabled(),
        "input": sys.stdin.read(),
        "streams": [
            (stream.encoding, stream.errors, stream.line_buffering, stream.seekable(), stream.fileno())
            for stream in (sys.stdin, sys.stdout, sys.stderr)
        ],
        "threads": [thread.name for thread in threading.enumerate()],
        "is_main_thread_id_current": threading.main_thread().native_id == os.getpid(),
    }
    result = {name: ascii(value) for name, value in properties.items()}


def run_process_pools():
    result = []
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            result.append(pool.apply(helper.double, [2]))


def check_rotated_token():
    result = os.environ["API_TOKEN"] == "rotated"


def write_unflushed_output(path):
    helper.file = open(path, "w")
    helper.file.write("kept")
    atexit.register(print, "at exit")
    ctypes.CDLL(None).printf(b"from C")


def exit_without_cleanup():
    os._exit(7)


def kill_process():
    os.kill(os.getpid(), 9)


def read_and_modify_state():
    result = [
        [helper.VALUE, hasattr(json, "mark"), os.environ.get("MARK")],
        [random.random(), uuid.uuid4().hex, tempfile.mktemp()],
    ]
    helper.VALUE = json.mark = os.environ["MARK"] = "set"


def modify_module(module_name):
    open(importlib.import_module(module_name).__file__, "a").write("\nMARK = 1")


def detect_modification(module_name):
    result = "MARK" in open(importlib.import_module(module_name).__file__).read()


def fork_daemon(pid_path):
    read_descriptor, write_descriptor = os.pipe()
    if not (child_pid := os.fork()):
        os.setsid()
        if not os.fork():
            open(pid_path, "w").write(str(os.getpid()))
            os.closerange(0, 1000)
            time.sleep(60)
        os._exit(0)
    os.close(write_descriptor)
    os.read(read_descriptor, 1)
    os.waitpid(child_pid, 0)
    result = helper.__file__


def get_helper_path():
    result = helper.__file__


def import_helper():
    result = helper.VALUE


def exit_with_graphlib_marker():
    os._exit(40 + graphlib.PROJECT_MARKER)


def detect_project_zlib():
    result = hasattr(zlib, "PROJECT_MARKER")


def sleep_one_minute():
    time.sleep(60)
