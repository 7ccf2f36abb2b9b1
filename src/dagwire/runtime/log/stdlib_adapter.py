"""Redirection of `logging` console handlers to the task log, preserving their formatting and filters."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

_RECORD_ATTRIBUTES = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])
# An attribute of records that were written. It survives a queue to another thread or process.
_WRITTEN_FLAG = "in_task_log"
# Formats that add nothing to the fields of a task log record.
_BARE_FORMATS = (
    "%(message)s", "{message}", "${message}", logging.BASIC_FORMAT, "{levelname}:{name}:{message}",
    "${levelname}:${name}:${message}",
)  # fmt: skip
_BARE_FORMATTER = logging.Formatter()

Emit = Callable[[int, str, object, dict[str, Any], Any], None]


class _FormattedRecord:
    """A log record as formatted by one handler, without any data that bypassed the user's formatter."""

    def __init__(self, record: logging.LogRecord, handler: logging.Handler) -> None:
        self.record, self.handler, self.exc_info = record, handler, record.exc_info
        self.fields: dict[str, Any] = {}
        formatter, message = handler.formatter or _BARE_FORMATTER, record.getMessage()
        cached_traceback = record.exc_text
        is_custom = type(formatter) is not logging.Formatter or type(handler).format is not logging.Handler.format
        if is_custom or (
            cached_traceback and not (self.exc_info and cached_traceback == formatter.formatException(self.exc_info))
        ):
            self.text, self.exc_info = handler.format(record), None
            record.exc_text = cached_traceback  # otherwise the next formatter would reuse this traceback
        elif formatter._fmt in _BARE_FORMATS:
            self.text = message + (f"\n{record.stack_info}" if record.stack_info else "")
            if not handler.filters:
                self.fields = {name: value for name, value in vars(record).items() if name not in _RECORD_ATTRIBUTES}
        else:  # the traceback is sent separately, so that the UI can collapse it
            self.text = formatter.format(logging.makeLogRecord(vars(record) | {"exc_info": None, "exc_text": None}))
        is_configured = not _is_unconfigured(handler)
        self.redaction_rank = message not in self.text, is_custom, bool(handler.filters), is_configured
        """A sort key: how likely the handler is to redact something."""


def _is_unconfigured(handler: logging.Handler) -> bool:
    return handler.formatter is None and not handler.filters and not handler.level


def _iterate_handlers(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def _is_stream_handler_on(handler: object, *streams: object) -> bool:
    return isinstance(handler, logging.StreamHandler) and any(handler.stream is stream for stream in streams)


def _is_console(handler: object) -> bool:
    return _is_stream_handler_on(handler, sys.__stdout__, sys.__stderr__)


def _is_routed_to_console(handler: object) -> bool:
    """Return whether `handler` writes to the console, directly or through a `MemoryHandler` or `QueueListener`."""
    if (target := getattr(handler, "target", None)) is not None:
        return _is_routed_to_console(target)
    if (queue := getattr(handler, "queue", None)) is None:
        return _is_console(handler)
    owners = (getattr(getattr(thread, "_target", None), "__self__", None) for thread in threading.enumerate())
    listeners = (owner for owner in owners if getattr(owner, "queue", None) is queue)
    return any(_is_routed_to_console(child) for listener in listeners for child in getattr(listener, "handlers", ()))


class ConsoleRedirector(threading.local):
    """A redirector that writes each record once, as formatted by the console handler most likely to redact it."""

    keeps_root_level = True
    """Whether `logging.basicConfig` ignores its `level`, as it does in Airflow's task runner."""
    _default_handler: logging.Handler | None = None

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        # Set during `Logger.callHandlers`: the console handlers, and the records that they have formatted.
        self._console_handlers: list[logging.Handler] = []
        self._lines: list[_FormattedRecord] = []

    def patch_logging(self) -> None:
        """Patch the `logging` classes, so that no record is duplicated or sent to stderr, which shows as an error."""
        print_record, call_handlers = logging.StreamHandler.emit, logging.Logger.callHandlers
        default_handler = ConsoleRedirector._default_handler = logging.StreamHandler(sys.__stderr__)

        def emit_record(handler: logging.StreamHandler[Any], record: logging.LogRecord) -> None:
            if not _is_console(handler):
                print_record(handler, record)
            elif handler in self._console_handlers:
                if self._lines or _WRITTEN_FLAG not in vars(record):
                    self._lines += _format_record(record, handler)
            elif (handler is not default_handler or not self._console_handlers) and _WRITTEN_FLAG not in vars(record):
                self._write_most_redacted_line(_format_record(record, handler))

        def call_handlers_and_write_record(logger: logging.Logger, record: logging.LogRecord) -> None:
            consoles = [handler for handler in _iterate_handlers(logger) if _is_routed_to_console(handler)]
            outer_state = self._console_handlers, self._lines
            # The user's handlers replace the default handler, even for records that they filter out.
            self._console_handlers = [
                handler for handler in consoles if handler is not default_handler or not _is_unconfigured(handler)
            ] or consoles
            self._lines = []
            try:
                call_handlers(logger, record)
            finally:
                lines, (self._console_handlers, self._lines) = self._lines, outer_state
                self._write_most_redacted_line(lines)

        logging.StreamHandler.emit = emit_record  # type: ignore[assignment, method-assign]
        logging.Logger.callHandlers = call_handlers_and_write_record  # type: ignore[assignment, method-assign]
        logging.basicConfig = _wrap_basic_config(logging.basicConfig, default_handler)
        logging.root.addHandler(default_handler)

    @classmethod
    def detach_default_handler(cls) -> None:
        """Leave the root logger without handlers, as in a new interpreter. A record that finds none is still logged."""
        if cls._default_handler:
            logging.root.removeHandler(cls._default_handler)
            logging.lastResort = cls._default_handler

    def forward_record(self, record: logging.LogRecord, listener: logging.Handler) -> None:
        """Write `record` to the task log, formatted by its console handlers, or by `listener` if it has none.

        Use this in a process whose logging is not patched, such as a test's. The handlers also print `record`.
        """
        streams = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
        handlers = _iterate_handlers(logging.getLogger(record.name))
        consoles = [handler for handler in handlers if _is_stream_handler_on(handler, *streams)]
        lines: list[_FormattedRecord] = []
        for handler in consoles or [listener]:
            if record.levelno >= handler.level and (filtered := handler.filter(record)):
                lines += _format_record(filtered if isinstance(filtered, logging.LogRecord) else record, handler)
        self._write_most_redacted_line(lines)

    def _write_most_redacted_line(self, lines: list[_FormattedRecord]) -> None:
        # On a tie the last handler wins: it is nearest to the root logger, so it belongs to the application.
        if line := max(reversed(lines), key=lambda candidate: candidate.redaction_rank, default=None):
            try:
                self._emit(line.record.levelno, line.record.name, line.text, line.fields, line.exc_info)
            except Exception:
                line.handler.handleError(line.record)


def _format_record(record: logging.LogRecord, handler: logging.Handler) -> list[_FormattedRecord]:
    vars(record).pop(_WRITTEN_FLAG, None)  # a formatter would output it as a field
    try:
        return [_FormattedRecord(record, handler)]
    except Exception:
        handler.handleError(record)
        return []
    finally:
        vars(record)[_WRITTEN_FLAG] = True


def _wrap_basic_config(basic_config: Callable[..., None], default_handler: logging.Handler) -> Callable[..., None]:
    """Wrap `basicConfig`, which would otherwise do nothing because the root logger has `default_handler`."""

    @wraps(basic_config)
    def configure_console(**options: Any) -> None:
        root = logging.root
        has_only_default = root.handlers == [default_handler] and _is_unconfigured(default_handler)
        if options.get("force") or options.get("filename") or not has_only_default:
            return basic_config(**options)
        root.removeHandler(default_handler)
        try:
            basic_config(**options | ({"level": None} if ConsoleRedirector.keeps_root_level else {}))
        finally:
            if not any(map(_is_routed_to_console, root.handlers)):
                root.handlers = [default_handler]

    return configure_console
