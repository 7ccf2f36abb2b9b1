"""Encoding of log records in the format that Airflow reads. Any other format could crash the supervisor."""

import os
from collections.abc import Callable, Iterable
from datetime import datetime
from traceback import walk_tb
from types import TracebackType
from typing import Any

import msgspec

from dagwire import clock
from dagwire.values.introspection.annotations import DICT_TYPES
from dagwire.values.masking import Masker

_FRAMES_AT_EACH_END = 50


def _format_value(formatter: Callable[[Any], str], value: object) -> str:
    """Return `formatter(value)`, or a placeholder if that raises."""
    try:
        return str.__str__(formatter(value))
    except Exception:
        return f"<{type(value).__qualname__} that cannot be shown>"


def build_exception_stacks(
    error: BaseException, traceback: TracebackType | None, visited_ids: set[int] | None = None
) -> list[Any]:
    """Return `error` and its chain as a list of stacks, outermost first, which Airflow's UI can collapse."""
    visited_ids = set() if visited_ids is None else visited_ids
    stacks: list[Any] = []
    is_cause = False
    while True:
        visited_ids.add(id(error))
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        stacks.append(
            {
                "exc_type": type(error).__name__,
                "exc_value": _format_value(str, error),
                "exc_notes": [_format_value(str, note) for note in getattr(error, "__notes__", ())],
                "syntax_error": _describe_syntax_error(error) if isinstance(error, SyntaxError) else None,
                "is_cause": is_cause,
                "frames": _describe_frames(traceback),
                "is_group": bool(members),
                "exceptions": [build_exception_stacks(member, member.__traceback__, visited_ids) for member in members],
            }
        )
        is_cause = error.__cause__ is not None
        chained_error = error.__cause__ if is_cause or error.__suppress_context__ else error.__context__
        if chained_error is None or id(chained_error) in visited_ids:
            return stacks
        error, traceback = chained_error, chained_error.__traceback__


def _describe_syntax_error(error: SyntaxError) -> dict[str, Any]:
    location = {"offset": error.offset or 0, "filename": error.filename or "?", "lineno": error.lineno or 0}
    return location | {"line": error.text or "", "msg": error.msg}


def _describe_frames(traceback: TracebackType | None) -> list[dict[str, Any]]:
    frames: list[dict[str, Any]] = []
    for frame, line_number in walk_tb(traceback):
        code = frame.f_code
        path = code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)
        frames.append({"filename": path, "lineno": line_number, "name": code.co_name})
    if (skipped_count := len(frames) - 2 * _FRAMES_AT_EACH_END) > 0:
        gap = {"filename": "", "lineno": -1, "name": f"Skipped frames: {skipped_count}"}
        frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END] = [gap]
    return frames


# The supervisor passes a record's fields to functions that use these names themselves.
_RESERVED_NAMES = frozenset(
    "event level timestamp logger exception error_detail msg target self method_name positional_args "
    "exc_info stack_info logger_name _record _from_structlog _logger _name".split()
)
_MAX_DEPTH = 32

_encode_json = msgspec.json.Encoder().encode


def encode_record(
    level: int,
    logger: str,
    event: object,
    fields: dict[str, Any],
    error: BaseException | None,
    maskers: Iterable[Masker] = (),
    task_fields: dict[str, Any] | None = None,
) -> bytes:
    """Encode `event`, `fields` and `error` as one JSON line, with the secrets of `maskers` redacted.

    `task_fields` identify the task instance. An entry of `fields` with the same name overrides them, as in a stock
    task.
    """
    record = {
        "timestamp": clock.get_utc_now(),
        "level": get_level_name(level),
        "logger": logger,
        "event": _escape_surrogates(event if type(event) is str else _format_value(str, event)),
    }
    for name, value in fields.items():
        name = _escape_surrogates(str(name))
        while name in _RESERVED_NAMES or name in record:
            name += "_"
        record[name] = _convert_to_json(value)
    if error is not None:
        try:
            record["exception"] = _convert_to_json(build_exception_stacks(error, get_user_traceback(error)))
        except Exception:  # an exception class with broken attributes
            record["traceback"] = [
                _escape_surrogates(f"{frame.f_code.co_filename}:{line_number} in {frame.f_code.co_name}")
                for frame, line_number in walk_tb(get_user_traceback(error))
            ]
    for masker in maskers:  # the supervisor redacts by name, but misses numbers and overlapping or cut secrets
        record = masker.redact_record(record, by_name=False)
    # The timestamp remains the first key.
    return _encode_json(record | (task_fields | record) if task_fields else record) + b"\n"


def get_level_name(level: int) -> str:
    return ("debug", "debug", "info", "warning", "error", "critical")[max(0, min(level // 10, 5))]


def _escape_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _convert_to_json(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
    value_type = type(value)
    if value_type is str:
        return _escape_surrogates(value)
    if value is None or value_type is bool or (value_type is int and abs(value) < 2**63):
        return value
    if value_type is float and value - value == 0:  # finite
        return value
    if not isinstance(value, DICT_TYPES) and not isinstance(value, list | tuple):
        return _escape_surrogates(_format_value(str if isinstance(value, str | datetime) else repr, value))
    if id(value) in ancestor_ids or len(ancestor_ids) >= _MAX_DEPTH:
        return "..."
    ancestor_ids += (id(value),)
    if isinstance(value, DICT_TYPES):
        return {
            _escape_surrogates(_format_value(str, key)): _convert_to_json(item, ancestor_ids)
            for key, item in list(value.items())
        }
    return [_convert_to_json(item, ancestor_ids) for item in value]


def get_user_traceback(error: BaseException) -> TracebackType | None:
    """Return the traceback of `error` without dagwire's frames and the leading asyncio and import frames."""
    entries: list[TracebackType] = []
    traceback = error.__traceback__
    while traceback is not None:
        package = str(traceback.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_leading_frame = not entries and package in ("asyncio", "contextlib", "importlib", "runpy")
        if package != "dagwire" and not is_leading_frame:
            entries.append(traceback)
        traceback = traceback.tb_next
    filtered = None
    for entry in reversed(entries):
        filtered = TracebackType(filtered, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return filtered
