"""`ctx.log` and the redirection of structlog, which by default prints to stdout, where Airflow logs it as INFO."""

from __future__ import annotations

import logging
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Protocol

from dagwire.runtime.log.records import get_level_name


class EntrySink(Protocol):
    def get_threshold(self, logger: str) -> int: ...
    def emit_entry(self, level: int, logger: str, entry: dict[str, Any]) -> None: ...


# Final processors that pass the entry on to `logging`.
_STDLIB_RENDERER_NAMES = ("wrap_for_formatter", "render_to_log_kwargs", "render_to_log_args_and_kwargs")


class _SinkLogger:
    """The logger that structlog wraps."""

    disabled = False

    def __init__(self, sink: EntrySink, name: object = "task", *_: object) -> None:
        self._sink = sink
        self.name = str(name)

    def getEffectiveLevel(self) -> int:  # `filter_by_level` expects a `logging.Logger`
        return self._sink.get_threshold(self.name)

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.getEffectiveLevel()

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        level = logging.getLevelNamesMapping().get(method.upper(), logging.INFO)
        level = logging.ERROR if method in ("exception", "err", "failure") else level

        # Accepts the last processor's fields, or the output of a user-configured renderer.
        def write_entry(entry: Any = "", /, **fields: Any) -> None:
            if self.isEnabledFor(level):
                entry = entry.decode(errors="replace") if isinstance(entry, bytes | bytearray) else entry
                entry = dict(entry) if isinstance(entry, dict) else {"event": entry, **fields}
                self._sink.emit_entry(level, self.name, entry)

        return write_entry


def _skip_rendering(_: object, __: str, entry: Any) -> Any:
    """Return `entry` unchanged, as a placeholder renderer: users insert their processors before the last one."""
    return entry


def _process_entry(sink: EntrySink, level: int, entry: dict[str, Any]) -> None:
    """Write a `ctx.log` `entry` to `sink` through the currently configured processors."""
    import structlog
    from structlog.contextvars import merge_contextvars

    entry = dict(merge_contextvars(None, "", entry))
    config = structlog.get_config()
    processors = list(config["processors"])
    has_structlog_defaults = not structlog.is_configured() and _skip_rendering not in processors  # as in a test
    if has_structlog_defaults or processors == [merge_contextvars, _skip_rendering]:
        sink.emit_entry(level, "task", entry)
        return
    is_for_logging = isinstance(config["logger_factory"], structlog.stdlib.LoggerFactory) or any(
        getattr(processor, "__name__", None) in _STDLIB_RENDERER_NAMES for processor in processors
    )
    logger = logging.getLogger("task") if is_for_logging else _SinkLogger(sink)
    getattr(structlog.BoundLogger(logger, processors, {"event": ""} | entry), get_level_name(level))()


def configure_structlog_on_import(sink: EntrySink) -> None:
    if "structlog" in sys.modules:
        _configure_structlog(sink)
    else:
        sys.meta_path.insert(0, _StructlogImportWatcher(sink))


def _configure_structlog(sink: EntrySink) -> None:
    import structlog
    from structlog.contextvars import merge_contextvars

    if not structlog.is_configured():
        processors: list[Any] = [merge_contextvars, _skip_rendering]
        structlog.configure(processors, logger_factory=lambda *names: _SinkLogger(sink, *names))
        # These are only defaults, so `configure_once` and `is_configured` must act as if nothing is configured.
        structlog._config._CONFIG.is_configured = False


class _StructlogImportWatcher:
    """A finder that configures structlog on import, so that tasks that do not use it never load it."""

    def __init__(self, sink: EntrySink) -> None:
        self._sink = sink

    def find_spec(self, name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        if name != "structlog":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.loader is not None:
            exec_module = spec.loader.exec_module

            def exec_and_configure_module(module: ModuleType) -> None:
                exec_module(module)
                _configure_structlog(self._sink)

            spec.loader.exec_module = exec_and_configure_module  # type: ignore[method-assign]
        return spec


def _make_level_method(level: int, **defaults: Any) -> Callable[..., None]:
    def log_event(self: TaskLog, event: object = None, /, *args: object, **fields: Any) -> None:
        self.log(level, event, *args, **(defaults | fields))

    return log_event


def _make_async_method(log_method: Callable[..., None]) -> Callable[..., Awaitable[None]]:
    async def log_event_async(self: TaskLog, /, *args: object, **fields: Any) -> None:
        log_method(self, *args, **fields)

    return log_event_async


class TaskLog:
    """A logger with structlog's interface. Importing structlog would take longer than most tasks."""

    def __init__(self, sink: EntrySink, context: dict[str, Any] | None = None) -> None:
        self._sink = sink
        self._context = context or {}
        self._threshold = sink.get_threshold("task")

    def bind(self, /, **fields: Any) -> TaskLog:
        return TaskLog(self._sink, self._context | fields)

    def new(self, /, **fields: Any) -> TaskLog:
        return TaskLog(self._sink, fields)

    def unbind(self, *keys: str) -> TaskLog:
        context = dict(self._context)
        for key in keys:
            del context[key]
        return TaskLog(self._sink, context)

    def try_unbind(self, *keys: str) -> TaskLog:
        return self.unbind(*self._context.keys() & keys)

    def get_effective_level(self) -> int:
        return self._threshold

    def is_enabled_for(self, level: int) -> bool:
        return level >= self._threshold

    def log(self, level: int, event: object = None, /, *args: Any, **fields: Any) -> None:
        if level < self._threshold:
            return
        if args:
            event = str(event) % (args[0] if len(args) == 1 and isinstance(args[0], Mapping) else args)
        entry = self._context | fields if event is None else self._context | fields | {"event": event}
        if "structlog" in sys.modules:
            _process_entry(self._sink, level, entry)
        else:
            self._sink.emit_entry(level, "task", entry)

    debug = _make_level_method(logging.DEBUG)
    info = msg = _make_level_method(logging.INFO)
    warning = warn = _make_level_method(logging.WARNING)
    error = _make_level_method(logging.ERROR)
    exception = _make_level_method(logging.ERROR, exc_info=True)
    critical = fatal = _make_level_method(logging.CRITICAL)

    alog = _make_async_method(log)
    adebug, ainfo, awarning, awarn, aerror = map(_make_async_method, (debug, info, warning, warn, error))
    aexception, acritical, afatal, amsg = map(_make_async_method, (exception, critical, fatal, msg))
