"""Cancellation of a task, whether a signal, a timeout or a channel failure requests it.

Invariants:
- `request_stop` is safe in any thread and in a signal handler. Only the first request sets `reason`.
- The main thread is interrupted with TaskCancelled at most once, and only inside `allow_interrupts`, which wraps user
  code.
- A coroutine is cancelled through its event loop instead, unless it blocks that loop.
- Descendant processes are signalled before the task receives the cancellation.
"""

import asyncio
import signal
import sys
import threading
import time
from _thread import allocate_lock, start_new_thread
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

from dagwire import clock
from dagwire.errors import ChannelError, TaskCancelled
from dagwire.runtime.ipc import trio_support
from dagwire.runtime.process import threads

T = TypeVar("T")

# SIGURG is otherwise unused, so user code has no reason to replace its handler, and it is ignored by default.
INTERRUPT_SIGNAL = signal.SIGURG
_INTERRUPT_INTERVAL_SECONDS = 0.1
_SLOW_DELIVERY_SECONDS = 0.6
# A main thread that runs no signal handler for this long is stuck in C code.
STUCK_SECONDS = 2.0


class Cancellation:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.timed_out = False
        self._is_armed = False
        self._is_delivered = False
        self._request_lock = allocate_lock()
        self._is_task_cancelled = False
        self._interruption: BaseException | None = None
        self._task: asyncio.Task[Any] | None = None
        self._cancel_request_time: float | None = None

    def request_stop(self, reason: str, *, timed_out: bool = False) -> None:
        if self._request_lock.acquire(False):
            self.timed_out, self.reason = timed_out, reason
            start_new_thread(self._escalate_cancellation, ())  # `threading` takes locks, unsafe in a handler

    def request_timeout_stop(self, seconds: float) -> None:
        reason = f"the task timed out: it ran longer than its execution_timeout of {seconds:g} s"
        self.request_stop(reason, timed_out=True)

    def raise_if_requested(self) -> None:
        if self.reason is not None:
            self._begin_delivery()
            raise TaskCancelled(self.reason)

    def disable_interrupts(self) -> None:
        self._is_armed = False

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        is_on_main = threading.current_thread() is threading.main_thread()
        if is_on_main:
            signal.signal(INTERRUPT_SIGNAL, self._deliver_cancellation)
        try:
            self._is_armed = is_on_main
            self.raise_if_requested()
            yield
        except BaseException as error:
            if self.reason is not None and trio_support.is_trio_cancellation(error):
                raise TaskCancelled(self.reason).with_traceback(error.__traceback__) from None
            raise
        finally:
            self.disable_interrupts()

    @contextmanager
    def enforce_timeout(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self.request_timeout_stop, [seconds])
        timer.name, timer.daemon = "dagwire-timeout", True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def wait_for_background_work(self, log: Callable[[str], None]) -> None:
        """Return immediately. Only a task with a dedicated process has threads and children to wait for."""

    def run_awaitable(self, awaitable: Awaitable[T]) -> T:
        runner = asyncio.Runner()
        loop, is_on_main = runner.get_loop(), threading.current_thread() is threading.main_thread()
        has_returned = False
        try:
            self._prepare_loop(loop)
            result = runner.run(self.await_with_cancellation(awaitable))
            has_returned = True
            return result
        finally:
            if self.reason is not None:  # a cancelled task does not wait for `to_thread` calls
                from concurrent.futures import ThreadPoolExecutor

                loop.set_default_executor(ThreadPoolExecutor())
            with suppress(threads.LoopCloseTimeout):
                threads.close_runner(
                    runner,
                    lambda: self._interrupt_wait(threads.LoopCloseTimeout()) if is_on_main else None,
                    waits_for_executor=has_returned and self._is_armed,
                )
                self._interruption = None

    def _prepare_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        pass

    async def await_with_cancellation(self, awaitable: Awaitable[T]) -> T:
        self._task = asyncio.current_task()
        try:
            return await awaitable
        except asyncio.CancelledError as error:
            if self.reason is None:
                raise
            raise TaskCancelled(self.reason).with_traceback(error.__traceback__) from None
        finally:
            self._task = None

    def _escalate_cancellation(self) -> None:
        self._retry_delivery(_SLOW_DELIVERY_SECONDS)
        self._terminate_descendants(cleanup_begins=False)  # the task may wait for one in uninterruptible code
        self._retry_delivery(STUCK_SECONDS - _SLOW_DELIVERY_SECONDS)

    def _retry_delivery(self, seconds: float) -> None:
        deadline = clock.get_monotonic_time() + seconds
        while (self._is_armed or self._task) and not self._is_delivered and clock.get_monotonic_time() < deadline:
            self._schedule_task_cancel()
            if self._is_armed:
                interrupt_main_thread()
            time.sleep(_INTERRUPT_INTERVAL_SECONDS)

    def _interrupt_wait(self, error: BaseException) -> None:
        """Raise `error` in the main thread, to end a wait whose grace period has expired."""
        self._interruption = error
        interrupt_main_thread()

    def _deliver_cancellation(self, _: int, frame: FrameType | None) -> None:
        """Handle a signal in the main thread's `frame` by delivering a pending interruption or cancellation."""
        if error := self._interruption:
            self._interruption = None
            raise error
        if self.reason is None or self._is_delivered or not self._is_armed:
            return
        if isinstance(sys.exception(), ChannelError):  # a client call has already raised, and cleanup is running
            return
        if trio := trio_support.get_running_trio():
            if trio.lowlevel.currently_ki_protected():  # an exception here would corrupt the run and skip its cleanup
                trio_support.cancel_run(trio, self._begin_delivery)
                return
        elif self._task:
            elapsed_seconds = self._schedule_task_cancel()
            if elapsed_seconds < _INTERRUPT_INTERVAL_SECONDS or asyncio.current_task(self._task.get_loop()) is None:
                return
            if asyncio.current_task() is self._task:
                self._task = None  # cancellation is raised below, so do not cancel its `finally` block too
        elif (loop := asyncio._get_running_loop()) and frame and frame.f_globals.get("__name__") != "selectors":
            # The task runs its own event loop, which would swallow an exception raised outside its selector.
            self._cancel_request_time = self._cancel_request_time or clock.get_monotonic_time()
            if clock.get_monotonic_time() - self._cancel_request_time < 3 * _INTERRUPT_INTERVAL_SECONDS:
                return
            for task in asyncio.all_tasks(loop) - {asyncio.current_task()}:
                loop.call_soon_threadsafe(task.cancel)
        self.raise_if_requested()

    def _begin_delivery(self) -> bool:
        """Mark the cancellation as delivered, terminate descendants, and return whether this was the first call."""
        if self._is_delivered:
            return False
        self._is_delivered = True  # later signal handlers raise nothing
        # Signal descendants first, so that `with Popen(...)` can exit and cleanup code can start new children.
        self._terminate_descendants(cleanup_begins=True)
        return True

    def _terminate_descendants(self, *, cleanup_begins: bool) -> None:
        pass

    def _schedule_task_cancel(self) -> float:
        """Schedule the coroutine's cancellation once, and return the seconds since it was scheduled."""
        if self._cancel_request_time is None and (task := self._task):
            self._cancel_request_time = clock.get_monotonic_time()
            with suppress(RuntimeError):  # the loop has just closed
                task.get_loop().call_soon_threadsafe(self._cancel_task)
        return clock.get_monotonic_time() - (self._cancel_request_time or 0)

    def _cancel_task(self) -> None:
        if self._task and not self._is_task_cancelled:
            self._is_task_cancelled = True
            self._begin_delivery()
            self._task.cancel(self.reason)


def interrupt_main_thread() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT_SIGNAL)
