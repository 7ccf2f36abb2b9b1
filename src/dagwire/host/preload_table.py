"""A bundle's `preloads` part: the modules that a fork server imports for each task, with no option.

The part is one line of JSON with the distinct module lists, followed by a fixed-size record for each task: the hash of
its ids, and the index of its list. A lookup is a byte search, so it does not parse the records of 10,000 tasks.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from dagwire.authoring.handler import ANY_DAG

PART_NAME = "preloads"
_HASH_SIZE, _INDEX_SIZE = 8, 3


class TaskReference(NamedTuple):
    """The ids by which a bundle finds a task's function."""

    dag_id: str
    task_id: str
    function_name: str | None = None
    """The name of the operator's function, which selects a handler for any Dag."""


class PreloadTable:
    def __init__(self, content: bytes) -> None:
        """Read the part `content`, which is empty if no task has a module to preload."""
        header, _, self._records = content.partition(b"\n")
        self._module_lists: list[list[str]] = json.loads(header or b"[[]]")

    def find_modules(self, task: TaskReference | None) -> tuple[str, ...]:
        """Return the modules for `task`. A task that `pack` did not see gets those of the entry script's import."""
        for ids in [(task.dag_id, task.task_id), (ANY_DAG, task.function_name)] if task else []:
            if (offset := self._records.find(_hash_ids(*ids))) >= 0:
                index = int.from_bytes(self._records[offset + _HASH_SIZE : offset + _HASH_SIZE + _INDEX_SIZE])
                return tuple(self._module_lists[index])
        return tuple(self._module_lists[0])


def encode_preload_table(
    script_modules: tuple[str, ...], modules_by_task: Mapping[tuple[str, str], tuple[str, ...]]
) -> bytes:
    """Return the part for `modules_by_task`, keyed by Dag id and task id. Any other task gets `script_modules`."""
    indexes = {script_modules: 0}
    records = [
        _hash_ids(*ids) + indexes.setdefault(modules, len(indexes)).to_bytes(_INDEX_SIZE)
        for ids, modules in sorted(modules_by_task.items())
    ]
    if len(indexes) == 1:
        return json.dumps([script_modules]).encode() if script_modules else b""
    return b"".join([json.dumps(list(indexes)).encode(), b"\n", *records])


def _hash_ids(dag_id: str, task_id: str | None) -> bytes:
    return hashlib.sha256(json.dumps([dag_id, task_id]).encode()).digest()[:_HASH_SIZE]
