"""Accessors of the running task's context and client, for helper code that does not receive them as arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dagwire.errors import UsageError
from dagwire.runtime.api.context_var import find_current_context

if TYPE_CHECKING:
    from dagwire.runtime.api.client import Client
    from dagwire.runtime.api.context import Context


def get_current_context() -> Context:
    """Return the running task's Context, from any thread. Raise UsageError outside a task."""
    if (context := find_current_context()) is None:
        raise UsageError(
            "get_current_context() works only while a task runs. "
            "Outside Airflow, run the task with `dagwire run` or dagwire.testing"
        )
    return context


def get_client() -> Client:
    """Return the blocking client, in any thread of a task or during the import of the entry script."""
    if context := find_current_context():
        return context.client
    from dagwire.runtime.api.client import Client
    from dagwire.runtime.api.import_time_client import create_import_time_dispatcher

    return Client(create_import_time_dispatcher())
