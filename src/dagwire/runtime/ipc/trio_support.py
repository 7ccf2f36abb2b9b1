"""Support for tasks that run trio. This module never imports trio."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def get_running_trio() -> Any:
    """Return the `trio` module if this thread is inside `trio.run`, or else None."""
    trio: Any = sys.modules.get("trio")
    try:
        trio.lowlevel.current_trio_token()
    except (AttributeError, RuntimeError):
        return None
    return trio


async def wait_for_callback(trio: Any, start: Callable[[Callable[[T], None]], None]) -> T:
    """Call `start` with a thread-safe callback, wait until that is called, and return its argument."""
    token, result_event, results = trio.lowlevel.current_trio_token(), trio.Event(), []

    def deliver_result(result: T) -> None:
        results.append(result)
        with suppress(trio.RunFinishedError):  # nothing awaits the result
            token.run_sync_soon(result_event.set)

    await trio.lowlevel.checkpoint_if_cancelled()
    start(deliver_result)
    await result_event.wait()
    return results[0]


def cancel_run(trio: Any, should_cancel: Callable[[], bool]) -> None:
    """Schedule `should_cancel` in the trio run, and cancel the run if it returns true. Safe in a signal handler."""

    def cancel_root_scope() -> None:
        if should_cancel():
            trio.lowlevel.current_root_task().child_nurseries[-1].cancel_scope.cancel()

    with suppress(trio.RunFinishedError):
        trio.lowlevel.current_trio_token().run_sync_soon(cancel_root_scope)


def is_trio_cancellation(error: BaseException) -> bool:
    cancelled_type = getattr(sys.modules.get("trio"), "Cancelled", ())
    if isinstance(error, BaseExceptionGroup):
        return error.split(cancelled_type)[1] is None
    return isinstance(error, cancelled_type)
