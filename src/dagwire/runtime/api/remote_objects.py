"""Proxies of the objects of Airflow's context, such as `ti`, which stay in the operator's process."""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from dagwire.errors import AirflowError, InvalidValue, UsageError
from dagwire.protocol.message import send_typed_request
from dagwire.protocol.objects import (
    CONTEXT_HANDLE,
    COPY_METHOD,
    REFERENCE_KEY,
    AccessObject,
    ObjectResult,
    get_reference_kind,
    replace_items,
)
from dagwire.runtime.api.context_var import find_current_context
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.exact.encoder import encode_exact

_ASSET_CLASS_NAMES = frozenset(["Asset", "AssetAlias", "AssetRef"])


class RemoteObject:
    """The base class of proxies. Each subclass has the name and the special methods of one of Airflow's classes."""

    __slots__ = ("__dict__", "_reference")
    _reference: dict[str, Any]

    def __init__(self, reference: dict[str, Any]) -> None:
        object.__setattr__(self, "_reference", reference)
        vars(self).update(replace_items(reference["fields"], _resolve_reference))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Airflow's class if the task has imported it, so that `isinstance` gives the same result as in Airflow."""
        module = sys.modules.get(self._reference["module"])
        is_from_airflow = self._reference["module"].startswith("airflow.")
        return getattr(module, type(self).__name__, type(self)) if is_from_airflow else type(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__name__":
            raise AttributeError(f"{name!r} of Airflow's {type(self).__name__} is private, so a task cannot read it")
        value = _call_method(self, "__getattr__", name)
        if type(value).__name__ == "method":
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        """Set `name` on an outlet's event, or else only on this proxy, as on a stock task's copy of the object."""
        if self._reference["is_mutable"]:
            _call_method(self, "__setattr__", name, value)
        else:
            vars(self)[name] = value

    def __dir__(self) -> Iterable[str]:
        return [name for name in _call_method(self, "__dir__") if not name.startswith("_")]

    def __repr__(self) -> str:
        return self._format_object("__repr__")

    def __str__(self) -> str:
        return self._format_object("__str__")

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _resolve_reference, (self._reference,)

    def _format_object(self, method: str) -> str:
        try:
            return str(_call_method(self, method))
        except UsageError:  # a child process has no channel, but may print the context
            return f"<{type(self).__name__}>"


class _EnumMember(str):
    """A member of one of Airflow's string enums, such as `dag_run.run_type`."""

    name: str
    value: str
    text: str

    def __str__(self) -> str:
        return self.text


def fetch_context_values(keys: Iterable[str]) -> dict[str, Any]:
    """Return the values of `keys` in Airflow's context, with a proxy for each object."""
    values: dict[str, Any] = _send_call(CONTEXT_HANDLE, "__call__", tuple(keys), {})
    return values


def remove_proxies(result: Any) -> Any:
    """Return the task's `result` with a copy of its object in place of each proxy.

    A stock task can return its `**kwargs` only when they lack Airflow's objects, so such a dict loses those keys.
    """

    def replace_proxy(item: Any) -> Any:
        if isinstance(item, RemoteObject):
            return _fetch_copy(item)
        if type(item) is dict and all(isinstance(item.get(key), RemoteObject) for key in ("ti", "task_instance")):
            return {key: remove_proxies(value) for key, value in item.items() if not _holds_proxy(value)}
        return item.value if type(item) is _EnumMember else item

    try:
        return replace_items(result, replace_proxy)
    except RecursionError:  # the encoder reports the nesting
        return result


def _fetch_copy(proxy: RemoteObject) -> Any:
    try:
        return _call_method(proxy, COPY_METHOD)
    except (AirflowError, InvalidValue) as error:
        raise InvalidValue(
            f"the return value holds Airflow's {type(proxy).__name__}, which cannot be copied in this environment. "
            "Return the attributes that other tasks need"
        ) from error


def _holds_proxy(value: Any) -> bool:
    return replace_items(value, lambda item: None if isinstance(item, RemoteObject) else item) is not value


def _call_method(proxy: RemoteObject, method: str, /, *args: Any, **kwargs: Any) -> Any:
    return _send_call(proxy._reference["handle"], method, args, kwargs)


def _send_call(handle: int, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `method` of the object `handle` in the operator's process, and return its result or raise its exception."""
    if (context := find_current_context()) is None:
        raise UsageError("Airflow's objects work only in the task's own process. Pass their attributes to a child")
    reference_count = 0

    def replace_argument(item: Any) -> Any:
        nonlocal reference_count
        replacement = item.value if type(item) is _EnumMember else _build_reference(item)
        reference_count += replacement is not item
        return replacement

    arguments = replace_items([list(args), kwargs], replace_argument)
    request = AccessObject(handle, method, encode_exact(arguments, "the arguments"), reference_count > 0)
    reply = context._state.dispatcher.run_call(send_typed_request(request, ObjectResult))
    value = decode_raw(reply.value, "a value of Airflow's context")
    if reply.exception_class:
        raise getattr(builtins, reply.exception_class)(value)
    return replace_items(value, _resolve_reference) if reply.has_references else value


def _build_reference(item: Any) -> Any:
    """Return a reference to `item` if it is a proxy or an asset of Airflow's or dagwire's, or else `item`."""
    if isinstance(item, RemoteObject):
        return {REFERENCE_KEY: "object", "handle": item._reference["handle"]}
    for base in type(item).__mro__:
        if base.__name__ in _ASSET_CLASS_NAMES and base.__module__.startswith(("airflow.", "dagwire.")):
            fields = {name: getattr(item, name, None) for name in ("name", "uri", "extra")}
            return {REFERENCE_KEY: "asset", "class_name": base.__name__, **fields}
    return item


def _resolve_reference(item: Any) -> Any:
    match get_reference_kind(item):
        case "object":
            return _create_proxy_class(item["class_name"], *item["methods"])(item)
        case "import":
            module = importlib.import_module(item["module"])
            return getattr(module, item["name"]) if item["name"] else module
        case "enum":
            member = _EnumMember(item["value"])
            member.name, member.value, member.text = item["name"], item["value"], item["text"]
            return member
    return item


@cache
def _create_proxy_class(class_name: str, *methods: str) -> type[RemoteObject]:
    def create_method(method: str) -> Callable[..., Any]:
        def forward_call(proxy: RemoteObject, /, *args: Any, **kwargs: Any) -> Any:
            result = _call_method(proxy, method, *args, **kwargs)
            return iter(result) if method == "__iter__" else result

        return forward_call

    return type(class_name, (RemoteObject,), {method: create_method(method) for method in methods})
