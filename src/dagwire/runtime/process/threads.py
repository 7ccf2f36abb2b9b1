"""Handling of threads and coroutines that do not terminate, and that must not delay the outcome."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Collection
from traceback import walk_stack
from types import FrameType
from typing import Any

GRACE_SECONDS = 2.0
_RETRY_SECONDS = 0.2

# Threads and asyncio tasks whose grace period expired. The reference keeps the garbage collector from resuming a task.
abandoned: set[threading.Thread | asyncio.Task[object]] = set()


class LoopCloseTimeout(BaseException):
    """The exception raised in code that blocks an event loop while the loop is closing."""


def close_runner(runner: asyncio.Runner, interrupt: Callable[[], None], *, waits_for_executor: bool) -> None:
    """Close `runner` as `asyncio.run` does, within `GRACE_SECONDS`.

    `interrupt` raises an exception in code that blocks the loop. With `waits_for_executor`, calls in the loop's default
    executor have no time limit.
    """
    loop, closed_event, has_timed_out = runner.get_loop(), threading.Event(), False
    _warn_about_tasks("Cancelling asyncio tasks that the coroutine left running", loop)

    def is_waiting_for_executor() -> bool:
        return waits_for_executor and getattr(loop, "_executor_shutdown_called", False)

    def abandon_tasks() -> None:
        nonlocal has_timed_out
        if is_waiting_for_executor():
            return
        has_timed_out = True
        abandoned.update(asyncio.all_tasks(loop), threading.enumerate())
        loop.stop()

    def enforce_timeout() -> None:  # the loop's timers do not fire while it is blocked or time is frozen
        closed_event.wait(GRACE_SECONDS)
        while not closed_event.is_set():
            if is_waiting_for_executor():
                return
            try:
                loop.call_soon_threadsafe(abandon_tasks)
            except RuntimeError:  # the loop has just closed
                return
            if not (closed_event.wait(_RETRY_SECONDS) or is_waiting_for_executor()):
                interrupt()

    watcher = threading.Thread(target=enforce_timeout, name="dagwire-closing", daemon=True)
    watcher.start()
    try:
        runner.close()
    except RuntimeError:
        if not has_timed_out:
            raise
        _warn_about_tasks(f"Abandoning asyncio tasks that did not end within {GRACE_SECONDS:g} s", loop)
    finally:
        closed_event.set()
        watcher.join()


def _warn_about_tasks(message: str, loop: asyncio.AbstractEventLoop) -> None:
    if tasks := asyncio.all_tasks(loop):
        names = sorted(f"{task.get_name()} ({getattr(task.get_coro(), '__qualname__', 'coroutine')})" for task in tasks)
        logging.getLogger("dagwire").warning("%s: %s", message, ", ".join(names))


def get_frames_by_name(frame: FrameType | None) -> dict[str, FrameType]:
    """Return `frame` and its callers, keyed by their functions' qualified names."""
    return {caller.f_code.co_qualname: caller for caller, _ in walk_stack(frame)} if frame else {}


def is_executor_blocked_by(thread_ids: Collection[int]) -> bool:
    """Return whether the shutdown of a thread pool blocks the main thread or its loop on one of `thread_ids`."""
    for thread_id, top_frame in sys._current_frames().items():
        frames = get_frames_by_name(top_frame)
        if {"ThreadPoolExecutor.shutdown", "Thread.join"} <= frames.keys():
            # asyncio shuts down a loop's default executor on a separate thread.
            caller = frames["ThreadPoolExecutor.shutdown"].f_back
            is_from_asyncio = caller is not None and caller.f_globals.get("__package__") == "asyncio"
            is_for_main = thread_id == threading.main_thread().ident or is_from_asyncio
            if is_for_main and frames["Thread.join"].f_locals["self"].ident in thread_ids:
                return True
    return False


def release_main_thread_joins_at_exit_hooks() -> None:
    """Make `main_thread().join()` return when the exit hooks run, which the wait for background work does early.

    A thread may join the main thread to flush its output, or to stop another thread that the outcome waits for.
    """
    main_thread, exit_event = threading.main_thread(), threading.Event()
    real_join = main_thread.join

    def join_main_thread(timeout: float | None = None) -> None:
        if threading.current_thread() is main_thread:
            real_join(timeout)  # raises RuntimeError
        exit_event.wait(timeout)

    vars(main_thread)["join"] = join_main_thread
    vars(threading)["_register_atexit"](exit_event.set)


def get_multiprocessing_children() -> list[Any]:
    return list(getattr(sys.modules.get("multiprocessing"), "active_children", list)())


def get_task_threads() -> list[threading.Thread]:
    """Return the live threads that the task started."""
    main_thread, live_threads = threading.main_thread(), threading.enumerate()
    return [thread for thread in live_threads if thread is not main_thread and not thread.name.startswith("dagwire-")]
