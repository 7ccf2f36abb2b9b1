"""The output of `dagwire run`: log records and state changes as they occur, and the final result."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from msgspec import msgpack

from dagwire.cli.common import colorize_text, format_count
from dagwire.host.log_format import format_record
from dagwire.host.supervisor import LogRecordData
from dagwire.local.database import InMemoryDatabase, LocalDagRun, LocalTaskInstance
from dagwire.local.task_runner import RunObserver
from dagwire.runtime.log.sink import LIFECYCLE_LOGGER
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire

_COLOURS = {"success": "green", "failed": "red", "error": "red", "critical": "red", "skipped": "magenta"}
_HINTS = {"up_for_retry": " (--skip-waits skips the delay)"}
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECRET_WARNING = "return_value holds a secret that is stored unmasked. Only this output replaces it with ***"
_ERASE_LINE = "\r\x1b[K"


class ProgressPrinter(RunObserver):
    """An observer that writes to stderr. On a terminal, a status line counts the tasks by state."""

    def __init__(self, database: InMemoryDatabase, *, quiet: bool, live: bool) -> None:
        self._database = database
        self._quiet = quiet
        self._states: dict[LocalTaskInstance, str | None] = {}
        self._counts: Counter[str | None] = Counter()
        self._is_live = live
        self._has_status_line = False

    def __enter__(self) -> None:
        self._has_status_line = self._is_live
        self._print_task_counts()

    def __exit__(self, *_: object) -> None:
        self._rewrite_status_line("")
        self._has_status_line = False

    @contextmanager
    def suspend_status_line(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def handle_state_change(self, instance: LocalTaskInstance) -> None:
        self._counts[self._states.get(instance)] -= 1
        self._counts[instance.state] += 1
        self._states[instance] = state = str(instance.state)
        self._print_task_counts()
        if not self._quiet:
            try_suffix = f", try {instance.try_number}" if instance.try_number > 1 and state == "running" else ""
            self._print_line(instance, _colorize_state(state, state) + try_suffix + _HINTS.get(state, ""))

    def handle_log_record(self, instance: LocalTaskInstance | None, record: LogRecordData) -> None:
        level = record["level"]
        if level in ("debug", "info") and (self._quiet or record.get("logger") == LIFECYCLE_LOGGER):
            return
        text = format_record(self._database.masker.redact_record(record))
        is_plain = level == "info" or record.get("logger") == "task.stderr"
        prefix = "" if is_plain else _colorize_state(f"{level}: ", level)
        self._print_line(instance, prefix + _escape_control_characters(text))

    def _print_line(self, instance: LocalTaskInstance | None, text: str) -> None:
        name = instance.name if instance else "dagwire"
        if instance and instance.group.run is not next(iter(self._database.runs.values())):
            name = f"{instance.group.run.data.dag_id}/{name}"
        line = f"{colorize_text(f'{name:<20}', 'cyan')} " + text.replace("\n", "\n" + " " * 21)
        self._rewrite_status_line("")
        click.echo(line, err=True)
        self._print_task_counts()

    def _print_task_counts(self) -> None:
        counts = (f"{count} {name}" for name, count in self._counts.items() if name and count)
        self._rewrite_status_line(", ".join(counts))

    def _rewrite_status_line(self, text: str) -> None:
        if self._has_status_line:  # a line that wraps could not be erased
            click.echo(_ERASE_LINE + text[: shutil.get_terminal_size().columns - 1], err=True, nl=False)


def _escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that a task's output cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def build_result_json(run: LocalDagRun, database: InMemoryDatabase) -> dict[str, Any]:
    """Build the JSON result of `run`, with values in the form in which Airflow stores them."""

    def describe_run(run: LocalDagRun) -> dict[str, Any]:
        tasks = [
            {"task_id": instance.group.task_id, "map_index": instance.map_index, "state": instance.state}
            | {"try_number": instance.try_number, "return_value": _get_redacted_result(instance, database)}
            | ({"warning": _SECRET_WARNING} if _has_secret_result(instance, database) else {})
            | ({"iteration": instance.group.iteration} if instance.group.iteration else {})
            for instance in run.iterate_instances()
        ]
        return {"state": run.state, "tasks": tasks}

    other_runs = (other_run for other_run in database.runs.values() if other_run is not run)
    triggered = [{"dag_id": other_run.data.dag_id, **describe_run(other_run)} for other_run in other_runs]
    return describe_run(run) | ({"triggered": triggered} if triggered else {})


def format_result_table(run: LocalDagRun, database: InMemoryDatabase) -> str:
    """Format a table for each run in `database`, with `run` last so that it stays visible."""
    lines = []
    for dag_run in [*(other_run for other_run in database.runs.values() if other_run is not run), run]:
        instances = list(dag_run.iterate_instances())
        width = max(map(len, ["task", *(instance.name for instance in instances)]))
        lines += ["", f"{'task':<{width}}  {'state':<15}  tries    time  result"]
        for instance in instances:
            state = _colorize_state(f"{instance.state or 'not started':<15}", str(instance.state))
            time = f"{instance.duration_seconds:.2f}s" if instance.duration_seconds else ""
            result = _format_result_cell(instance, database)
            lines.append(f"{instance.name:<{width}}  {state}  {instance.try_number:>5}  {time:>6}  {result}".rstrip())
        state_counts = Counter(instance.state for instance in instances if instance.is_finished)
        counts = ", ".join(f"{count} {state}" for state, count in state_counts.items()) or format_count(0, "task")
        lines.append(f"Dag {dag_run.data.dag_id}: {_colorize_state(dag_run.state, dag_run.state)} ({counts})")
    return "\n".join(lines)


def _get_redacted_result(instance: LocalTaskInstance, database: InMemoryDatabase) -> Any:
    raw = instance.xcoms.get("return_value")
    return None if raw is None else database.masker.redact_data(msgpack.decode(raw), by_name=False)


def _has_secret_result(instance: LocalTaskInstance, database: InMemoryDatabase) -> bool:
    raw = instance.xcoms.get("return_value")
    return raw is not None and database.masker.has_secrets and database.masker.contains_secret(bytes(raw))


def _format_result_cell(instance: LocalTaskInstance, database: InMemoryDatabase) -> str:
    text = instance.reason or ""
    if instance.state == "success" and (raw := instance.xcoms.get("return_value")) is not None:
        json_value = encode_for_wire(decode_raw(raw, "a result"), "a result", use_envelopes=False)
        text = json.dumps(database.masker.redact_data(json_value, by_name=False), ensure_ascii=False)
        if _has_secret_result(instance, database):
            text = f"(secret stored unmasked) {text}"
    text = _escape_control_characters(database.masker.redact_text(text)).replace("\n", " ")
    return text if len(text) <= 60 else text[:57] + "..."


def _colorize_state(text: str, state: str) -> str:
    return colorize_text(text, _COLOURS.get(state, "yellow"))
