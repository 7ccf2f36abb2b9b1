"""Extraction of an inline task's body. This runs when the task executes, and in `dagwire check`, never in a parse."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, cast

from dagwire.airflow.inline.collector import BodyCollector
from dagwire.errors import UsageError
from dagwire.protocol.inline import InlineBody

log = logging.getLogger(__name__)


def extract_body(
    function: Callable[..., Any], string_args: Iterable[object] | None, serializer: str | None = None
) -> InlineBody:
    """Return the source of `function`, with the functions, imports and constants that it uses.

    `string_args` and `serializer` are the task's options. Raise UsageError if `function` itself cannot be sent.
    """
    # A stock task writes the arguments to a text file, and reads one stripped argument from each line.
    lines = io.StringIO("\n".join(map(str, string_args or ())), newline=None)
    collector = BodyCollector(cast(FunctionType, function), serializer or "pickle")
    for location in collector.hash_line_locations:
        log.warning(
            "%s starts with '#' inside a multi-line string. dagwire keeps that line, and the decorators "
            "@task.virtualenv and @task.external_python drop it. Delete it to get their value",
            location,
        )
    for name in sorted(collector.shadowed_builtins):
        log.warning(
            "%r is the builtin in %s(), as under @task.virtualenv. To use the Dag file's value, rename its variable",
            name,
            function.__name__,
        )
    return collector.build_body([line.strip() for line in lines], get_airflow_paths())


def find_name_errors(function: Callable[..., Any], serializer: str | None = None) -> list[str]:
    """Return an error for each name that `function` uses and whose value cannot be sent to the task's environment."""
    try:
        return BodyCollector(cast(FunctionType, function), serializer or "pickle").errors
    except UsageError as error:
        return [str(error)]


def get_airflow_paths() -> list[str]:
    """Return the directories that the import of Airflow appends to `sys.path`, if this process has imported it."""
    if settings := sys.modules.get("airflow.settings"):
        return [os.path.join(settings.AIRFLOW_HOME, "config"), settings.PLUGINS_FOLDER]
    return []
