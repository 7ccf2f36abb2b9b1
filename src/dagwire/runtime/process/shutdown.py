"""Prompt process exit that still runs `atexit` handlers and finalizers, and flushes open files.

Finalizers are run explicitly, before interpreter shutdown. Python skips objects that a running thread can reach, and
the channel's thread reaches the task's globals. Python also clears library modules before the task's objects are
released, so a `close` method may run after its module's globals have been cleared. `os._exit` runs no finalizers
at all.
"""

from __future__ import annotations

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
import weakref
from _thread import allocate_lock, start_new_thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType, GeneratorType, ModuleType
from typing import NoReturn

from dagwire.runtime.process import threads
from dagwire.runtime.process.cancellation import INTERRUPT_SIGNAL, interrupt_main_thread
from dagwire.runtime.process.descendants import DescendantProcesses
from dagwire.runtime.process.orphans import KILL_AFTER_SECONDS

# These are flushed, not closed: no data is lost, and logs, other finalizers and other threads can still use them.
_FLUSHED_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
# Finalizers from these packages persist no data, and other finalizers may still need the resources that they release.
_SKIPPED_PACKAGES = frozenset(["builtins", "_io", "_asyncio", "asyncio", "socket"])
# The reference traversal skips these types, through which every object reaches every other.
_UNTRAVERSED_TYPES = (type, ModuleType, FunctionType, FrameType)
_MAX_REFERENT_COUNT = 10_000
_INTERRUPT_TIMEOUT_SECONDS = 0.2
# Airflow kills a process 20 s after its outcome.
EXIT_TIMEOUT_SECONDS = 15.0
# The objects with a finalizer that a fork server's libraries have created. `gc.freeze` hides them from the collector.
_preloaded_objects: list[weakref.ref[object]] = []


def flush_files(*files: object) -> None:
    for file in files:
        try:
            file.flush()  # type: ignore[attr-defined]
        except Exception:  # closed, or replaced by something else
            pass


@contextmanager
def track_finalizers() -> Iterator[None]:
    """Make `run_finalizers` include the objects that the block creates, even after a later `gc.freeze`."""
    gc.freeze()
    yield
    objects = gc.get_objects()
    type_ids = _find_finalizable_type_ids(objects)
    _preloaded_objects.extend(
        weakref.ref(obj) for obj in objects if id(type(obj)) in type_ids and type(obj).__weakrefoffset__
    )


def run_finalizers(*, closes_generators: bool) -> None:
    """Run each object's finalizer once, owners before their referents. `gc.freeze` excludes dagwire's objects.

    Pass `closes_generators` only if no thread can be inside a `with` block that a generator manages.
    """
    objects = [*(reference() for reference in _preloaded_objects), *gc.get_objects()]
    target_type_ids = _find_finalizable_type_ids(objects) | {id(cls) for cls in _FLUSHED_TYPES}
    targets = [obj for obj in objects if id(type(obj)) in target_type_ids]
    if closes_generators:
        targets += [obj for obj in objects if type(obj) is GeneratorType and obj.gi_suspended]
    del objects
    files = [obj for obj in targets if type(obj) in _FLUSHED_TYPES]
    if len(files) < len(targets):
        logging.shutdown()  # a handler may hold records for one of these files
        threading.excepthook = lambda _: None  # a normal exit would halt a thread before its file is closed
        _finalize_objects(_sort_owners_first(targets))
    flush_files(*files)


def _finalize_objects(objects: list[object]) -> None:
    try:
        from ctypes import PYFUNCTYPE, py_object, pythonapi
    except (ImportError, OSError):  # the task has exhausted its file descriptors
        return
    # Unlike a call of `__del__`, this keeps Python from running it a second time.
    call_finalizer = PYFUNCTYPE(None, py_object)(("PyObject_CallFinalizer", pythonapi))
    for obj in objects:
        if type(obj) in _FLUSHED_TYPES:
            flush_files(obj)
        else:
            call_finalizer(py_object(obj))


def _find_finalizable_type_ids(objects: list[object]) -> set[int]:
    types_by_id = {id(type(obj)): type(obj) for obj in objects}
    return {type_id for type_id, cls in types_by_id.items() if _has_finalizer(cls)}


def _has_finalizer(cls: type) -> bool:
    return any("__del__" in vars(base) for base in cls.__mro__) and _get_package_name(cls) not in _SKIPPED_PACKAGES


def _get_package_name(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]


def _sort_owners_first(objects: list[object]) -> list[object]:
    """Return `objects` in reverse depth-first postorder, so that each owner precedes its referents."""
    target_ids, visited_ids, postorder = set(map(id, objects)), set(), []
    roots = sorted(objects, key=_get_finalizer_priority, reverse=True)[::-1]  # on a tie, the oldest is visited last
    stack: list[tuple[object, Iterator[object]]] = [(None, iter(roots))]
    while stack:
        for referent in stack[-1][1]:
            is_new = id(referent) not in visited_ids
            if is_new and gc.is_tracked(referent) and not issubclass(type(referent), _UNTRAVERSED_TYPES):
                visited_ids.add(id(referent))
                referents = gc.get_referents(referent)
                stack.append((referent, iter(referents if len(referents) < _MAX_REFERENT_COUNT else ())))
                break
        else:
            if id(owner := stack.pop()[0]) in target_ids:
                postorder.append(owner)
    return postorder[::-1]


def _get_finalizer_priority(obj: object) -> tuple[bool, bool, bool]:
    """Return the sort key of `obj`, which orders objects that do not reference each other.

    The task's finalizers run first, because they may write to a file in a global. A raw stream may reference the file
    that owns it, so the traversal must reach the stream through that file.
    """
    cls = type(obj)
    is_user_object = cls is GeneratorType or _get_package_name(cls) not in sys.stdlib_module_names
    return is_user_object, io.IOBase not in cls.__mro__ and cls not in _FLUSHED_TYPES, io.RawIOBase in cls.__mro__


class Shutdown:
    """The exit sequence: threads, the task's `atexit` handlers, children, files, then older `atexit` handlers."""

    def __init__(
        self, descendants: DescendantProcesses, log: Callable[[int, str], None], close_connections: Callable[[], None]
    ) -> None:
        self.precedes_task_code = self.preserves_children = False
        self._descendants = descendants
        self._log = log
        self._close_connections = close_connections
        self._pid = os.getpid()
        self._exit_lock = allocate_lock()  # held by the thread that runs the `atexit` handlers
        self._is_forced = False
        # Registered before the user's handlers, so it runs after them.
        atexit.register(self._run_cleanup, _PostExitHook())

    def exit_process(self, code: int) -> NoReturn:
        """Exit with `code` as Python does, but limit the wait for threads and children that the task left running."""
        if threading.current_thread() is threading.main_thread():  # handlers and finalizers may need that thread
            signal.signal(INTERRUPT_SIGNAL, lambda *_: self._force_exit_once(code))
        atexit.register(self._exit_lock.acquire, False)
        for child in threads.get_multiprocessing_children():
            if child.daemon:  # the exit handler of multiprocessing terminates it
                self._descendants.record_termination(child.pid)
        non_daemon_threads = {thread for thread in threads.get_task_threads() if not thread.daemon}
        if threads.abandoned and non_daemon_threads <= threads.abandoned:  # Python's exit would wait for them again
            self.force_exit(code)
        start_new_thread(self._force_exit_after_grace, (code,))
        raise SystemExit(code)

    def force_exit(self, code: int) -> NoReturn:
        """Run the `atexit` handlers and exit with `code` from any thread, bypassing interpreter shutdown."""
        self._is_forced = True
        self._exit_lock.acquire(False)
        self._descendants.terminate_all()
        atexit._run_exitfuncs()
        flush_files(sys.stdout, sys.stderr)
        os._exit(code)

    def _force_exit_after_grace(self, code: int) -> None:
        time.sleep(threads.GRACE_SECONDS)
        if not self._exit_lock.locked():
            interrupt_main_thread()
            time.sleep(_INTERRUPT_TIMEOUT_SECONDS)
            self._force_exit_once(code)
        if not self._is_forced:
            for child in threads.get_multiprocessing_children():  # the exit handler of multiprocessing joins them
                self._descendants.record_termination(child.pid)
                child.terminate()
            time.sleep(KILL_AFTER_SECONDS)
            for child in threads.get_multiprocessing_children():
                child.kill()

    def _force_exit_once(self, code: int) -> None:
        if self._exit_lock.acquire(False):
            self.force_exit(code)

    def _run_cleanup(self, post_exit_hook: _PostExitHook) -> None:
        if os.getpid() != self._pid:
            return
        if self.preserves_children:
            self._descendants.watchdog.disarm_triggers()
        else:
            self._descendants.terminate_all()
        self._log_ended_work()
        if self.precedes_task_code:
            self._close_files()
        else:  # a directly run script has older `atexit` handlers, which may use its files
            post_exit_hook.callback = self._close_files
        self._close_connections()

    def _log_ended_work(self) -> None:
        """Log the processes and threads that the exit ends. Daemon threads are INFO, since many libraries keep one."""
        live_threads = threads.get_task_threads()
        for level, category, names in (
            (logging.WARNING, "processes", list(self._descendants.terminated_processes.values())),
            (logging.WARNING, "threads", [thread.name for thread in live_threads if not thread.daemon]),
            (logging.INFO, "daemon threads", [thread.name for thread in live_threads if thread.daemon]),
        ):
            if names:
                self._log(level, f"Ending {category} that the task left running: {', '.join(names)}")

    def _close_files(self) -> None:
        is_only_thread = threading.current_thread() is threading.main_thread() and not threads.get_task_threads()
        run_finalizers(closes_generators=is_only_thread)


class _PostExitHook:
    """A hook that runs after the last `atexit` handler, when `atexit` releases the handlers' arguments."""

    callback: Callable[[], None] | None = None

    def __del__(self) -> None:
        if callback := self.callback:
            self.callback = None
            callback()
