"""The values that the Rendered Templates tab shows for a task."""

import copy
import os
from contextlib import suppress
from typing import Any

from dagwire.airflow.inline.credentials import URL_OPTIONS, remove_credentials
from dagwire.airflow.preparation import resolve_bundle_path
from dagwire.errors import DagError
from dagwire.values.wire_format import BLOB_TYPE_KEY


def create_display_copy(task: Any) -> Any:
    """Return a copy of the dagwire `task` with truncated arguments, redacted URLs and the details of its bundle.

    Airflow would otherwise sort and mask each complete argument to show its first few lines.
    """
    task_copy: Any = copy.copy(task)
    fields = vars(task_copy)
    for name in ("op_args", "op_kwargs"):
        fields[name] = truncate_values(getattr(task, name))
    fields |= {name: remove_credentials(fields[name]) for name in URL_OPTIONS}
    if task.bundle:
        bundle_fields = _read_bundle_fields(task)
        fields |= bundle_fields | {"template_fields": tuple(dict.fromkeys([*task.template_fields, *bundle_fields]))}
    return task_copy


def _read_bundle_fields(task: Any) -> dict[str, str]:
    """Return the bundle of `task` and, if its file can be read, its build and the handler's source."""
    from dagwire.host.bundle_file import BundleFile
    from dagwire.host.handler_source import read_handler_source

    fields = {"bundle": os.fspath(task.bundle)}
    with suppress(DagError, OSError, LookupError, ValueError):  # `execute` reports a missing or damaged bundle
        bundle_file = BundleFile(resolve_bundle_path(task, task.bundle, task.python_callable))
        fields["bundle_build"] = bundle_file.config["build"]
        fields["handler_source"] = read_handler_source(bundle_file, task.dag_id, task.task_id, task.handler)
    return fields


def truncate_values(values: Any) -> Any:
    """Truncate each list in `values` to the maximum field length, and replace each encoded blob with its type name."""
    from dagwire.airflow.configuration import conf

    max_length = conf.getint("core", "max_templated_field_length")

    def truncate_value(value: Any) -> Any:
        if type(value) is dict and BLOB_TYPE_KEY in value:
            return f"<{value[BLOB_TYPE_KEY]}>"
        return value[:max_length] if type(value) is list and len(value) > max_length else value

    if type(values) is dict:
        return {name: truncate_value(value) for name, value in values.items()}
    return type(values)(map(truncate_value, values)) if type(values) in (list, tuple) else values
