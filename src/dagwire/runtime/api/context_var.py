"""Tracking of the running task's Context."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagwire.runtime.api.context import Context

# The ContextVar isolates tests that run tasks concurrently. The list is for threads, which do not inherit it.
_context_variable: ContextVar[Context | None] = ContextVar("dagwire_context", default=None)
_active_contexts: list[Context] = []


@contextmanager
def activate_context(context: Context) -> Iterator[None]:
    token = _context_variable.set(context)
    _active_contexts.append(context)
    try:
        yield
    finally:
        _active_contexts.remove(context)
        _context_variable.reset(token)


def find_current_context() -> Context | None:
    return _context_variable.get() or next(reversed(_active_contexts[:]), None)
