"""The destination of `ctx.log`, `logging`, `warnings` and structlog records, which preserves their levels."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dagwire import settings
from dagwire.protocol.startup import WireTaskInstance
from dagwire.runtime.log.records import encode_record
from dagwire.runtime.log.stdlib_adapter import ConsoleRedirector
from dagwire.runtime.log.structlog_adapter import EntrySink, configure_structlog_on_import
from dagwire.runtime.log.writer import LogWriter
from dagwire.values.masking import get_active_maskers

# Logs the start and the exit of the process.
LIFECYCLE_LOGGER = "dagwire.process"


class LogSink:
    """A synchronous record writer: a crash loses no record, and a slow reader applies backpressure."""

    def __init__(self, writer: LogWriter) -> None:
        self.writer = writer
        self._lock = threading.RLock()
        self._has_partial_line = False
        self._levels = _parse_levels(settings.get_settings().logging_level, settings.get_settings().namespace_levels)
        self._console = ConsoleRedirector(self.emit_record)
        self._owns_process = False
        self._task_fields: dict[str, Any] = {}

    def bind_task_instance(self, ti: WireTaskInstance) -> None:
        """Add the ids of `ti` to all later records, since log stores index by them."""
        ids = {name: getattr(ti, name) for name in ("dag_id", "task_id", "run_id", "try_number")}
        self._task_fields = {"ti_id": ti.id, **ids, "map_index": -1 if ti.map_index is None else ti.map_index}

    def get_threshold(self, logger: str) -> int:
        return _select_threshold(self._levels, logger)

    def emit_record(self, level: int, logger: str, event: object, fields: dict[str, Any], exc_info: Any = None) -> None:
        error = _get_exception(exc_info) if exc_info else None
        maskers = get_active_maskers() if self._owns_process else ()  # tests share one process and its maskers
        line = encode_record(level, logger, event, fields, error, maskers, self._task_fields)
        self._write_line(line, self.writer.send)

    def emit_entry(self, level: int, logger: str, entry: dict[str, Any]) -> None:
        """Write `entry`, a structlog event dict."""
        event, exc_info = entry.pop("event", ""), entry.pop("exc_info", None)
        self.emit_record(level, logger, event, entry, exc_info)

    def close(self) -> None:
        if self.get_threshold(LIFECYCLE_LOGGER) <= logging.INFO:
            line = encode_record(logging.INFO, LIFECYCLE_LOGGER, "dagwire exits", {}, None, (), self._task_fields)
            self._write_line(line, self.writer.send_final_line)

    def _write_line(self, line: bytes, send: Callable[[bytes], object]) -> None:
        with self._lock:
            # Terminate a line that a cancellation truncated, or the reader would discard this line too.
            line, self._has_partial_line = b"\n" + line if self._has_partial_line else line, True
            with suppress(OSError):  # the supervisor has exited, which the channel reports to the task
                send(line)
            self._has_partial_line = False

    def capture_logging(self) -> None:
        """Redirect the process's `logging`, `warnings` and structlog console output to this sink."""
        self._owns_process = True
        os.register_at_fork(after_in_child=self._reset_lock)
        if deferred_sink := DeferredSink.current:
            deferred_sink.attach_sink(self)
            if deferred_sink.levels != self._levels:
                _set_levels(dict.fromkeys(deferred_sink.levels, logging.NOTSET) | self._levels)
        else:
            _capture_console(self._console, self._levels, self)

    def forward_record(self, record: logging.LogRecord, handler: logging.Handler) -> None:
        """Write a `record` that `handler` received, in a process whose logging is not captured."""
        self._console.forward_record(record, handler)

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()


class DeferredSink:
    """A fork server's sink. It stores the records of the server's imports, which each fork writes to its task log.

    The hooks therefore exist before a library is imported, as a session's do in a cold start.
    """

    current: "DeferredSink | None" = None

    def __init__(self, logging_level: str, namespace_levels: str) -> None:
        """Capture this process's logging, with the settings `logging_level` and `namespace_levels`."""
        self.levels = _parse_levels(logging_level, namespace_levels)
        self._target: LogSink | None = None
        self._pending_writes: list[Callable[[LogSink], None]] = []
        _capture_console(ConsoleRedirector(self.emit_record), self.levels, self)
        DeferredSink.current = self

    def get_threshold(self, logger: str) -> int:
        return self._target.get_threshold(logger) if self._target else _select_threshold(self.levels, logger)

    def emit_record(self, level: int, logger: str, event: object, fields: dict[str, Any], exc_info: Any = None) -> None:
        self._submit_write(lambda sink: sink.emit_record(level, logger, event, fields, exc_info))

    def emit_entry(self, level: int, logger: str, entry: dict[str, Any]) -> None:
        self._submit_write(lambda sink: sink.emit_entry(level, logger, entry))

    def attach_sink(self, sink: LogSink) -> None:
        """Write all later records to `sink`."""
        self._target = sink

    def flush_records(self) -> None:
        """Write the stored records. Call this where a cold start would import the libraries, so that masks apply."""
        writes, self._pending_writes = self._pending_writes, []
        for write in writes:
            self._submit_write(write)

    def _submit_write(self, write: Callable[[LogSink], None]) -> None:
        """Call `write` with the task's sink, or store it in order if this process is still the server."""
        if self._target:
            write(self._target)
        else:
            self._pending_writes.append(write)


def _capture_console(console: ConsoleRedirector, levels: dict[str, int], sink: EntrySink) -> None:
    """Send `logging` and `warnings` records at `levels` to `console`, and structlog's entries to `sink`."""
    console.patch_logging()
    _set_levels(levels)
    logging.captureWarnings(True)
    configure_structlog_on_import(sink)


def _set_levels(levels: dict[str, int]) -> None:
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


def _select_threshold(levels: dict[str, int], logger: str) -> int:
    while logger not in levels:
        logger = logger.rpartition(".")[0]
    return levels[logger]


def _get_exception(exc_info: Any) -> BaseException | None:
    if isinstance(exc_info, BaseException):
        return exc_info
    return exc_info[1] if isinstance(exc_info, tuple) else sys.exception()


def _parse_levels(logging_level: str, namespace_levels: str) -> dict[str, int]:
    """Return the level of each logger name ("" is the root). Airflow leaves filtering to the runtime."""
    level_numbers = logging.getLevelNamesMapping()
    pairs = namespace_levels.replace(",", " ").split()
    levels = {"": logging.INFO}
    for pair in ["=" + logging_level, *pairs]:
        name, _, level = pair.partition("=")
        if level.upper() in level_numbers:
            levels[name] = level_numbers[level.upper()]
    return levels
