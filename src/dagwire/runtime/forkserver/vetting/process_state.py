"""The lasting effects of an import on the server, which a fork would lose or share, or have in another order."""

import logging
import os
import signal
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from dagwire.runtime.cache.procfs import read_bytes_or_empty
from dagwire.settings import Settings

THREAD_EFFECT = "starts threads, which a fork would lose"
# jemalloc's thread only returns memory to the system, and its fork handler makes the child independent of it.
_HARMLESS_THREAD = b"jemalloc_bg_thd"
# The kernel briefly lists a thread after it has been joined.
_THREAD_EXIT_TIMEOUT_SECONDS = 0.2


def find_import_effect(run_import: Callable[[], object]) -> str | None:
    """Call `run_import`, and return a description of an effect that rules out forking, if it has one."""
    with _capture_output() as output_descriptor:
        descriptors, settings = _list_open_descriptors(), _read_process_settings()
        run_import()
        if _is_monkey_patched():
            return "applies the patches of gevent or eventlet, which must precede every other import"
        for description, value in _read_process_settings().items():
            if value != settings[description]:
                return f"changes {description}, which a task's process sets before its imports"
        _flush_streams()
        with suppress(BlockingIOError):
            os.read(output_descriptor, 1)
            return "prints, warns or logs, which would be missing from each task's log"
        if _list_open_descriptors() - descriptors:
            return "opens a socket or file, which tasks would share"
    return THREAD_EFFECT if _has_threads_after_fork() else None


def _is_monkey_patched() -> bool:
    return bool(
        getattr(sys.modules.get("gevent.monkey"), "saved", None)
        or getattr(sys.modules.get("eventlet.patcher"), "already_patched", None)
    )


@contextmanager
def _capture_output() -> Iterator[int]:
    """Redirect stdout, stderr and the log records that a task would write to a pipe, and yield its read end."""
    _flush_streams()
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)  # a full pipe fails the import, and does not block it
    originals = {number: os.dup(number) for number in (1, 2)}
    handler = logging.StreamHandler(sys.stderr)
    original_level = logging.root.level
    try:
        for number in originals:
            os.dup2(writer, number)
        if not logging.root.handlers:  # otherwise the server buffers the records for its forks
            logging.root.addHandler(handler)
            level_name = Settings(is_local=False).logging_level.upper()
            logging.root.setLevel(logging.getLevelNamesMapping().get(level_name, logging.INFO))
        yield reader
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(original_level)
        for number, original in originals.items():
            os.dup2(original, number)
            os.close(original)
        os.close(reader)
        os.close(writer)


def _flush_streams() -> None:
    sys.stdout.flush()
    sys.stderr.flush()


def _read_process_settings() -> dict[str, object]:
    return {
        "a signal handler": [signal.getsignal(number) for number in signal.valid_signals()],
        "the root logger": (logging.root.level, list(logging.root.handlers)),
        "a standard stream": (sys.stdin, sys.stdout, sys.stderr),
        "the handler of exceptions or warnings": (sys.excepthook, threading.excepthook, warnings.showwarning),
        "the working directory": os.readlink("/proc/self/cwd"),
    }


def _has_threads_after_fork() -> bool:
    if not (pid := os.fork()):  # some libraries, like OpenBLAS, stop their threads in a fork handler
        os._exit(0)
    with suppress(ChildProcessError):  # the worker ignores SIGCHLD
        os.waitpid(pid, 0)
    deadline = time.monotonic() + _THREAD_EXIT_TIMEOUT_SECONDS
    while _has_threads():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.005)
    return False


def _has_threads() -> bool:
    other_thread_ids = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
    names = {read_bytes_or_empty(f"/proc/self/task/{thread_id}/comm").strip() for thread_id in other_thread_ids}
    return threading.active_count() > 1 or bool(names - {_HARMLESS_THREAD})


def _list_open_descriptors() -> set[int]:
    return {descriptor for descriptor, _ in list_open_files()}


def list_open_files() -> set[tuple[int, int]]:
    """Return the descriptor and inode of each open file, except devices, which have no offset or peer to share."""
    files = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the descriptor of the listing itself
            if not stat.S_ISCHR((status := os.fstat(descriptor)).st_mode):
                files.add((descriptor, status.st_ino))
    return files
