"""Every exception that dagwire raises, and those a task raises to choose its outcome."""

from typing import Any


class DagwireError(Exception):
    """The base class of dagwire's errors."""


class DagError(DagwireError, ValueError):
    """An invalid definition of a Dag, task or handler."""


class DagValidationError(DagError):
    """The validation errors of `register`. Each line of the message starts with a source location."""


class UnknownOption(DagError, TypeError):
    """An unknown option name."""


class UsageError(DagwireError, RuntimeError):
    """A call in a state or context that does not support it."""


class InvalidValue(DagwireError, ValueError):
    """A value that cannot be serialized, or does not match the expected type."""


class ChannelError(DagwireError, ConnectionError):
    """A lost connection to the supervisor, or a protocol violation by it."""


class AirflowError(DagwireError):
    """An error response from Airflow."""

    def __init__(self, message: str, code: str = "GENERIC_ERROR", detail: dict[str, Any] | None = None):
        super().__init__(message)
        self.code = code
        self.detail = detail or {}

    @property
    def status_code(self) -> int | None:
        """The API server's HTTP status, or None if the request did not reach the server."""
        return self.detail.get("status_code")

    def __str__(self) -> str:
        return str(self.args[0])


class NotFoundError(AirflowError, KeyError):
    """A lookup with no result."""


class TaskError(DagwireError):
    """A failure of an operation that the task waited for. The task may be retried."""


class TriggerTimeout(TaskError):
    """A trigger that did not fire before its timeout."""


class SkipTask(Exception):
    """The exception that a task raises to end as skipped."""


class FailTask(Exception):
    """The exception that a task raises to fail without using its retries."""


class TaskCancelled(BaseException):
    """The exception raised in a cancelled task. As with KeyboardInterrupt, `except Exception` does not catch it."""


def describe_exception(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    if isinstance(error, SystemExit):
        text = f"the code called exit({text}). Return or raise instead"
    return type(error).__name__ + (f": {text}" if text else "")
