"""Process-wide cancellation, which handles signals and aborts a task that does not stop."""

import asyncio
import faulthandler
import os
import re
import signal
import sys
import time
import warnings
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from dagwire import clock, limits
from dagwire.errors import TaskCancelled
from dagwire.runtime.process import threads
from dagwire.runtime.process.cancellation import STUCK_SECONDS, Cancellation
from dagwire.runtime.process.descendants import DescendantProcesses

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_POLL_SECONDS = 0.1
# Compiled with the flags of `warnings`, which then finds it in the cache of `re`. A fork inherits that cache.
_TRIO_WARNING = re.compile("It looks like Trio's signal", re.IGNORECASE)


class SignalCancellation(Cancellation):
    """A Cancellation for a task that has a dedicated process.

    `abort_task` is called on another thread, and must report the failure and exit the process.
    """

    def __init__(self, descendants: DescendantProcesses, abort_task: Callable[[str], None]) -> None:
        super().__init__()
        self._abort_task = abort_task
        self._grace_seconds = limits.get_stop_grace_seconds()
        self._descendants = descendants
        self._blocked_for_fork: dict[int, set[signal.Signals]] = {}
        """For each thread that is in `os.fork`, the signals to unblock afterwards."""
        self._stderr = os.dup(2)  # the task may close its own

    def install_signal_handlers(self, loop: asyncio.AbstractEventLoop) -> None:
        """Handle SIGTERM and SIGINT. Call this on the main thread; `loop` runs on another thread."""
        faulthandler.enable(self._stderr)
        threads.release_main_thread_joins_at_exit_hooks()
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, self._handle_signal)
        # The wakeup pipe reports a signal even if the task replaced the handler or is running C code.
        read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        signal.set_wakeup_fd(write_descriptor, warn_on_full_buffer=False)
        loop.call_soon_threadsafe(loop.add_reader, read_descriptor, self._handle_wakeup, read_descriptor)
        # trio replaces the wakeup fd during a run. The handlers still work, so its warning is spurious.
        warnings.filterwarnings("ignore", _TRIO_WARNING.pattern, RuntimeWarning)
        # Until a forked child resets the wakeup fd, a signal sent to it would cancel its parent.
        os.register_at_fork(
            before=self._block_signals,
            after_in_parent=self._restore_signal_mask,
            after_in_child=self._reset_signal_state,
        )

    def schedule_forced_exit(self, seconds: float) -> None:
        """Dump all thread stacks and exit after `seconds`. This works without the GIL."""
        faulthandler.dump_traceback_later(seconds, file=self._stderr, exit=True)

    @contextmanager
    def enforce_timeout(self, seconds: float) -> Iterator[None]:
        deadline, pid = clock.get_monotonic_time() + seconds, os.getpid()

        def handle_alarm(signal_number: int, frame: FrameType | None) -> None:
            if clock.get_monotonic_time() >= deadline:
                self.request_timeout_stop(seconds)
                self._deliver_cancellation(signal_number, frame)

        # SIGALRM interrupts C code that checks for signals but holds the GIL, such as a regex match.
        signal.signal(signal.SIGALRM, handle_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        self.schedule_forced_exit(seconds + STUCK_SECONDS + 1)
        self._descendants.watchdog.watch_process_group()
        try:
            with super().enforce_timeout(seconds):
                yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            if self.reason is None and os.getpid() == pid:  # a forked child has no watchdog to wait for
                faulthandler.cancel_dump_traceback_later()

    def wait_for_background_work(self, log: Callable[[str], None]) -> None:
        if threads.get_task_threads() or threads.get_multiprocessing_children():
            from dagwire.runtime.process.background import wait_for_background_work

            wait_for_background_work(log)

    def _deliver_cancellation(self, signal_number: int, frame: FrameType | None) -> None:
        if get_ident() not in self._blocked_for_fork:  # Python ignores an exception that a fork hook raises
            super()._deliver_cancellation(signal_number, frame)

    def _block_signals(self) -> None:
        unblocked = set(_STOP_SIGNALS) - signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._blocked_for_fork[get_ident()] = unblocked
        signal.pthread_sigmask(signal.SIG_BLOCK, unblocked)

    def _restore_signal_mask(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._blocked_for_fork.get(get_ident(), ()))
        self._blocked_for_fork.pop(get_ident(), None)

    def _prepare_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        """Patch `add_signal_handler` of `loop`, which would replace dagwire's signal handler and wakeup fd."""
        add_handler = loop.add_signal_handler

        def add_chained_handler(sig: int, callback: Callable[..., object], *args: object) -> None:
            def handle_stop_signal() -> None:
                self._request_signal_stop(sig)
                callback(*args)

            add_handler(sig, callback, *args)  # validates the arguments
            if sig in _STOP_SIGNALS:
                add_handler(sig, handle_stop_signal)

        loop.add_signal_handler = add_chained_handler  # type: ignore[method-assign]

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self._request_signal_stop(signal_number)
        self._deliver_cancellation(signal_number, frame)

    def _handle_wakeup(self, read_descriptor: int) -> None:
        for signal_number in os.read(read_descriptor, 512):
            if signal_number in _STOP_SIGNALS:
                self._request_signal_stop(signal_number)

    def _request_signal_stop(self, signal_number: int) -> None:
        self.request_stop(f"the task was told to stop by {signal.Signals(signal_number).name}")

    def _terminate_descendants(self, *, cleanup_begins: bool) -> None:
        self._descendants.signal_cancellation(cleanup_begins=cleanup_begins)

    def _escalate_cancellation(self) -> None:
        self.schedule_forced_exit(self._grace_seconds + STUCK_SECONDS + 10)
        older_thread_ids = set(sys._current_frames())
        super()._escalate_cancellation()
        if self._is_armed and not self._is_delivered:
            self._abort_task("it is stuck in code that cannot be interrupted")
        self._wait_for_cleanup(older_thread_ids)
        self._abort_task(f"it was still running {self._grace_seconds:g} s later (DAGWIRE_STOP_GRACE sets that time)")

    def _wait_for_cleanup(self, older_thread_ids: set[int]) -> None:
        """Sleep for the grace period, but interrupt a thread pool's shutdown that waits for `older_thread_ids`.

        The grace period is for cleanup code, not for pool work that cannot be cancelled.
        """
        start_time = clock.get_monotonic_time()
        while (elapsed_seconds := clock.get_monotonic_time() - start_time) < self._grace_seconds:
            is_overdue = elapsed_seconds >= threads.GRACE_SECONDS
            if is_overdue and self._is_armed and threads.is_executor_blocked_by(older_thread_ids):
                threads.abandoned.update(threads.get_task_threads())
                self._interrupt_wait(TaskCancelled(self.reason))
            time.sleep(_POLL_SECONDS)

    def _reset_signal_state(self) -> None:
        self._is_armed = False
        signal.set_wakeup_fd(-1)
        for signal_number in _STOP_SIGNALS:
            if signal.getsignal(signal_number) == self._handle_signal:
                default = signal.default_int_handler if signal_number == signal.SIGINT else signal.SIG_DFL
                signal.signal(signal_number, default)
        self._restore_signal_mask()
