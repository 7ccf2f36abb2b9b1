"""The wait for the work that Python's exit waits for: non-daemon threads and child processes, and executors.

Executors are not shut down, because running work and the task's callbacks may still submit to them.
"""

import atexit
import gc
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any

from dagwire import clock
from dagwire.runtime.process import threads
from dagwire.runtime.process.orphans import POLL_SECONDS

# An executor module keeps its threads in one of these globals. So does joblib's loky, which derives from Python's.
_THREAD_REGISTRY_NAMES = ("_threads_queues", "_threads_wakeups")
_LOG_AFTER_SECONDS = 1.0
# The public methods of a future that call its done callbacks.
_CALLBACK_CALLERS = frozenset(["Future.set_result", "Future.set_exception", "Future.cancel"])


def wait_for_background_work(log: Callable[[str], None]) -> None:
    """Wait until all background work ends, and report a long wait to `log`. Raise TaskCancelled on cancellation."""
    # A thread may poll this to learn that the program is ending.
    vars(threading.main_thread())["is_alive"] = lambda: False
    try:
        _poll_background_work(log)
    finally:
        del vars(threading.main_thread())["is_alive"]


def _poll_background_work(log: Callable[[str], None]) -> None:
    log_time = clock.get_monotonic_time() + _LOG_AFTER_SECONDS
    called_hooks: list[object] = []
    futures = _find_pending_futures()
    while True:
        futures = [future for future in futures if not future.done()]
        names = _describe_running_work()
        # A daemon thread may never stop submitting. The workers that it starts are daemon threads too.
        if not (names or futures) and any(not thread.daemon for thread in threads.get_task_threads()):
            futures = _find_pending_futures()
            names = _describe_running_work()  # a future may have started a thread before it finished
        if futures:
            names.append(f"{len(futures)} call(s) submitted to an executor")
        if not names:
            return
        for hook in reversed(_get_exit_hooks()):  # running work may register more
            if hook not in called_hooks and not _get_executor_globals(hook):
                called_hooks.append(hook)
                hook()
        if clock.get_monotonic_time() >= log_time:
            log(f"The body has ended. The task's outcome waits for: {', '.join(names)}")
            log_time = float("inf")
        time.sleep(POLL_SECONDS)


def _get_exit_hooks() -> list[Callable[[], object]]:
    """Return the hooks that Python calls before it joins threads. A library may stop its threads in one."""
    return list(vars(threading)["_threading_atexits"])


def _get_executor_globals(hook: Any) -> dict[str, Any]:
    """Return the globals of the executor module that registered `hook`, or an empty dict for any other hook."""
    closure_values = [cell.cell_contents for cell in getattr(hook, "__closure__", None) or ()]
    for function in (getattr(hook, "func", None), *closure_values):  # a partial, or from Python 3.12 a lambda
        module_globals: dict[str, Any] = getattr(function, "__globals__", {})
        if "_WorkItem" in module_globals and any(name in module_globals for name in _THREAD_REGISTRY_NAMES):
            return module_globals
    return {}


def _list_executor_globals() -> list[dict[str, Any]]:
    return list(filter(None, map(_get_executor_globals, _get_exit_hooks())))


def _find_pending_futures() -> list[Future[object]]:
    """Find the unfinished futures by scanning the heap, since an executor does not list its running calls."""
    if not _get_executor_threads():
        return []
    class_ids = {id(module_globals["_WorkItem"]) for module_globals in _list_executor_globals()}
    futures = [getattr(item, "future", None) for item in gc.get_objects() if id(type(item)) in class_ids]
    return [future for future in futures if future and not future.done()]


def _get_executor_threads() -> list[threading.Thread]:
    registries = [namespace.get(name, ()) for namespace in _list_executor_globals() for name in _THREAD_REGISTRY_NAMES]
    return [thread for thread in threads.get_task_threads() if any(thread in registry for registry in registries)]


def _describe_running_work() -> list[str]:
    executor_threads, frames = _get_executor_threads(), sys._current_frames()

    def is_thread_busy(thread: threading.Thread) -> bool:
        stack_frames = threads.get_frames_by_name(frames.get(thread.ident or 0))
        if thread in executor_threads:
            # After `gc.freeze()`, the search of the heap misses earlier calls.
            has_call = "_WorkItem.run" in stack_frames or bool(getattr(thread, "pending_work_items", None))
            return not _CALLBACK_CALLERS.isdisjoint(stack_frames) or (has_call and not thread.daemon)
        return not (thread.daemon or thread is threading.current_thread() or _is_joining_main_thread(stack_frames))

    names = [f"thread {thread.name!r}" for thread in threads.get_task_threads() if is_thread_busy(thread)]
    return names + [f"process {child.name!r}" for child in _get_joined_children(executor_threads)]


def _is_joining_main_thread(stack_frames: dict[str, FrameType]) -> bool:
    """Return whether `stack_frames` contain a `main_thread().join()` that began before dagwire replaced that method."""
    return "Thread.join" in stack_frames and stack_frames["Thread.join"].f_locals.get("self") is threading.main_thread()


def _get_joined_children(executor_threads: list[threading.Thread]) -> list[Any]:
    """Return the non-daemon children, except executor workers and those that an exit handler stops."""
    children = [child for child in threads.get_multiprocessing_children() if not child.daemon]
    if not children:
        return []
    finalizers = list(vars(sys.modules["multiprocessing.util"])["_finalizer_registry"].values())
    excluded_ids = {id(argument) for finalizer in finalizers for argument in finalizer._args or ()}
    for thread in executor_threads:
        excluded_ids.update(map(id, list(getattr(thread, "processes", {}).values())))
    for handler in _list_atexit_handlers():
        if getattr(handler, "__name__", "") in ("terminate", "kill"):
            excluded_ids.add(id(getattr(handler, "__self__", None)))
    return [child for child in children if id(child) not in excluded_ids]


class _HandlerCollector:
    """A probe that lists the `atexit` handlers, since `unregister` compares its argument with each of them."""

    def __init__(self) -> None:
        self.handlers: list[object] = []

    def __call__(self) -> None: ...

    def __eq__(self, handler: object) -> bool:
        self.handlers.append(handler)
        return False

    __hash__ = object.__hash__


def _list_atexit_handlers() -> list[object]:
    atexit.unregister(collector := _HandlerCollector())
    finalizers = list(vars(weakref.finalize)["_registry"].values())
    return collector.handlers + [finalizer.func for finalizer in finalizers if finalizer.atexit]
