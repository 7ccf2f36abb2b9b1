"""A bundle's log record as text, for a console."""

import linecache
from collections.abc import Iterator
from typing import Any

from dagwire.host.supervisor import LogRecordData

STANDARD_FIELDS = ("level", "event", "logger", "timestamp", "exception")
# The caller already identifies the task instance when it prints a record with these fields.
_TASK_INSTANCE_FIELDS = ("ti_id", "dag_id", "task_id", "run_id", "try_number", "map_index")


def format_record(record: LogRecordData) -> str:
    has_instance = record.keys() >= set(_TASK_INSTANCE_FIELDS)
    hidden_fields = STANDARD_FIELDS + (_TASK_INSTANCE_FIELDS if has_instance else ())
    fields = "".join(f" {name}={value!r}" for name, value in record.items() if name not in hidden_fields)
    return "\n".join([*_format_traceback(record.get("exception") or []), f"{record['event']}{fields}"])


def _format_traceback(stacks: list[Any]) -> Iterator[str]:
    """Yield the traceback lines of `stacks`, omitting the final exception, which the record's message contains."""
    for stack in reversed(stacks):
        for group in stack.get("exceptions") or ():
            yield from _format_traceback(group)
            yield f"{group[0]['exc_type']}: {group[0]['exc_value']}"
        for frame in stack["frames"]:
            yield f'File "{frame["filename"]}", line {frame["lineno"]}, in {frame["name"]}'
            if source := linecache.getline(frame["filename"], frame["lineno"]).strip():
                yield f"  {source}"
        if stack is not stacks[0]:
            yield f"{stack['exc_type']}: {stack['exc_value']}"
