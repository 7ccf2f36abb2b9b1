"""Serving `AccessObject`, so that Airflow's own `ti`, `dag_run`, `macros` and other objects answer a task's calls.

Invariants:
- A handle stays valid until the task ends.
- An XCom is always sent by value, so its content is never interpreted as a reference.
"""

import builtins
import inspect
import sys
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from enum import Enum
from typing import Any

from airflow.sdk import Asset, AssetAlias

from dagwire.airflow.relay.dataframes import preserve_encoded_values
from dagwire.airflow.relay.xcom_values import decode_for_airflow, encode_for_bundle, encode_frame_without_pyarrow
from dagwire.errors import DagwireError, UsageError
from dagwire.protocol.objects import (
    CONTEXT_HANDLE,
    COPY_METHOD,
    FRAME_HANDLE,
    REFERENCE_KEY,
    SPECIAL_METHODS,
    AccessObject,
    ObjectResult,
    get_reference_kind,
    replace_items,
)
from dagwire.values.introspection.signature import OBJECT_KEYS

_METHOD_FUNCTIONS: dict[str, Any] = {
    "__getattr__": getattr,
    "__setattr__": setattr,
    "__iter__": list,
    "__dir__": dir,
    COPY_METHOD: lambda target: target,
}
# The built-in exception classes that can be constructed from a message alone.
_EXCEPTION_CLASSES = {
    value
    for value in vars(builtins).values()
    if isinstance(value, type) and issubclass(value, Exception) and not issubclass(value, UnicodeError | ExceptionGroup)
}
_PORTABLE_LIBRARIES = frozenset("datetime decimal pathlib pendulum time uuid zoneinfo".split())
_PORTABLE_TYPES = (bool, bytes, float, int, range, str, type(None))
# Airflow reads the attributes of this class after the task, so the task must modify the originals.
_MUTABLE_CLASS_NAME = "OutletEventAccessor"


class ObjectServer:
    """The objects that one task has references to, indexed by handle."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        self._context = context
        self._objects: list[Any] = [self._get_context_values]
        self._handles_by_id: dict[int, int] = {}
        self._reference_count = 0

    def handle_request(self, request: AccessObject) -> ObjectResult:
        """Perform `request`. An exception with a built-in base class is returned, so that the task can catch it."""
        if request.handle == FRAME_HANDLE:
            return ObjectResult(encode_frame_without_pyarrow(request.arguments))
        target = self._objects[request.handle]
        name = getattr(target, "__name__", "") if inspect.isroutine(target) else ""
        description = f"{name}()" if name else f"a method of {type(target).__name__}"
        arguments = decode_for_airflow(request.arguments, f"an argument of {description}", is_relayed=True)
        args, kwargs = replace_items(arguments, self._resolve_reference) if request.has_references else arguments
        try:
            function = _METHOD_FUNCTIONS.get(request.method) or getattr(type(target), request.method)
            with preserve_encoded_values():
                result = function(target, *args, **kwargs)
        except Exception as error:
            base = next(base for base in type(error).__mro__ if base in _EXCEPTION_CLASSES)
            if base is Exception or isinstance(error, DagwireError):
                raise
            message = error.args[0] if len(error.args) == 1 and type(error.args[0]) is str else str(error)
            return ObjectResult(encode_for_bundle(message, "an error"), exception_class=base.__name__)
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError(f"{description} cannot be awaited in this process. Call its blocking form")
        previous_count = self._reference_count
        if type(target).__name__ == _MUTABLE_CLASS_NAME and type(result) in (dict, list, set):
            result = self._build_object_reference(result)
            self._reference_count += 1
        elif request.handle == CONTEXT_HANDLE:
            result |= replace_items({key: result[key] for key in OBJECT_KEYS & result.keys()}, self._replace_object)
        elif name != "xcom_pull" and request.method != COPY_METHOD:
            result = replace_items(result, self._replace_object)
        subject = "Airflow's context" if request.handle == CONTEXT_HANDLE else f"the result of {description}"
        value = encode_for_bundle(result, subject, receiver="proxy")
        return ObjectResult(value, has_references=self._reference_count > previous_count)

    def _get_context_values(self, *keys: str) -> dict[str, Any]:
        """Return the values of `keys` in the context. The encoder resolves lazy ones, which sends their API request."""
        context = {**self._context, "templates_dict": self._context["task"].templates_dict}
        return {key: context[key] for key in keys}

    def _resolve_reference(self, item: Any) -> Any:
        match get_reference_kind(item):
            case "object":
                return self._objects[item["handle"]]
            case "asset" if item["class_name"] == "AssetAlias":
                return AssetAlias(item["name"])
            case "asset":
                fields = {name: item[name] for name in ("name", "uri", "extra") if item[name]}
                return Asset(**fields) if item["class_name"] == "Asset" else Asset.ref(**fields)
        return item

    def _replace_object(self, item: Any) -> Any:
        """Return a reference to `item`, or `item` itself if it is data that the task can receive by value."""
        if type(item) in (dict, list, tuple):
            return item
        if type(item) is datetime and item.tzinfo and not _is_portable(item.tzinfo):  # as in a pydantic model
            return item.replace(tzinfo=timezone(item.utcoffset() or timedelta()))
        if _is_portable(item):
            return item
        self._reference_count += 1
        if isinstance(item, Enum) and isinstance(item, str):
            return {REFERENCE_KEY: "enum", "name": item.name, "value": item.value, "text": str(item)}
        if item is NotImplemented:
            return {REFERENCE_KEY: "import", "module": builtins.__name__, "name": "NotImplemented"}
        if inspect.ismodule(item) and item.__name__ in sys.stdlib_module_names:
            return {REFERENCE_KEY: "import", "module": item.__name__, "name": ""}
        if inspect.isclass(item) and item.__module__ in sys.stdlib_module_names:
            return {REFERENCE_KEY: "import", "module": item.__module__, "name": item.__name__}
        return self._build_object_reference(item)

    def _build_object_reference(self, item: Any) -> dict[str, Any]:
        handle = self._handles_by_id.setdefault(id(item), len(self._objects))
        if handle == len(self._objects):
            self._objects.append(item)
        item_type = type(item)
        # A Dag run's fields are sent with it, so that the task's child processes can read them too.
        fields = dict(item) if item_type.__name__ == "DagRun" else {}
        fields.pop("consumed_asset_events", None)
        methods = (name for name in SPECIAL_METHODS if any(vars(base).get(name) for base in item_type.__mro__[:-1]))
        return {
            REFERENCE_KEY: "object",
            "handle": handle,
            "module": item_type.__module__,
            "class_name": item_type.__name__,
            "methods": sorted(methods),
            "is_mutable": item_type.__name__ == _MUTABLE_CLASS_NAME,
            "fields": replace_items(fields, self._replace_object),
        }


def _is_portable(value: Any) -> bool:
    """Return whether `value` is data that every environment can decode."""
    if type(value) in (set, frozenset):
        return all(map(_is_portable, value))
    return type(value) in _PORTABLE_TYPES or type(value).__module__.partition(".")[0] in _PORTABLE_LIBRARIES
