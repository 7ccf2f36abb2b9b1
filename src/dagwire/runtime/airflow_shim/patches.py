"""Patches that redirect Airflow's supervisor and task runner calls to dagwire.

The lookups use dagwire's client, and their names and parameters match the functions of `airflow.sdk`. A secrets
backend cannot replace them: Airflow treats any backend error as "not found" and returns the default.
"""

import asyncio
import copy
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

from msgspec.structs import asdict

from dagwire.errors import NotFoundError, UsageError
from dagwire.runtime.api.accessors import get_client, get_current_context
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.context_var import find_current_context
from dagwire.runtime.process.session import Session
from dagwire.values.masking import is_sensitive


def get_connection(conn_id: str) -> Any:
    from airflow.exceptions import AirflowNotFoundException
    from airflow.sdk import Connection

    try:
        if not conn_id:  # some hooks pass None and handle the error
            raise NotFoundError("it has no id")
        connection = get_client().get_connection(conn_id)
    except NotFoundError:
        raise AirflowNotFoundException(f"The conn_id `{conn_id}` isn't defined") from None
    _add_airflow_mask(connection.password)
    return Connection(**asdict(connection))


def get_variable(key: str, deserialize_json: bool) -> Any:
    try:
        text = get_client().get_variable(key)
    except NotFoundError as error:
        from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
        from airflow.sdk.execution_time.comms import ErrorResponse

        response = ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND, detail={"message": str(error)})
        raise AirflowRuntimeError(response) from None
    value = json.loads(text) if deserialize_json else text
    if is_sensitive(key):
        _add_airflow_mask(value)
    return value


def set_variable(key: str, value: Any, description: str | None = None, serialize_json: bool = False) -> None:
    get_client().set_variable(key, value, description, serialize_json)


def delete_variable(key: str) -> None:
    get_client().delete_variable(key)


def get_variable_keys(prefix: str | None = None) -> list[str]:
    return get_client().variable_keys(prefix)


def _forward_secret(secret: object, name: str | None) -> None:
    """Mask `secret` in the task log if it is a string. Airflow's masker recurses into lists and dicts itself."""
    has_log = find_current_context() or Session.current
    if has_log and isinstance(secret, str) and (not name or is_sensitive(name)):
        with suppress(UsageError):  # a forked child has no channel, but may use its parent's hook
            get_client().mask_secret(secret)


def _add_airflow_mask(secret: object) -> None:
    """Register `secret` with the bundled Airflow's masker, for code that calls its `redact`."""
    from airflow.sdk._shared.secrets_masker import mask_secret

    mask_secret(secret)


class ModuleProxy:
    """A proxy of `target` with `overrides`, for one Airflow module. All other modules keep the real object."""

    def __init__(self, target: object, **overrides: object) -> None:
        vars(self).update(overrides)
        self._target = target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)


_RUNNER_MODULE = "airflow.sdk.execution_time.task_runner"
ActivityCheck = Callable[[], bool]


class _SupervisorComms:
    """A replacement for the task runner's `SUPERVISOR_COMMS`. Only an inline task can send requests with it."""

    def send(self, msg: object) -> object:
        if (name := type(msg).__name__) == "MaskSecret":  # the patched masker has already forwarded it
            return None
        context = find_current_context()
        if not (context and (operator := context._state.job.operator) and operator.body):
            raise UsageError(f"in a bundle or a child process, Airflow's own code cannot send {name}. Use `ctx.client`")
        from dagwire.runtime.airflow_shim.comms import forward_request

        return forward_request(context._state.dispatcher.channel, msg)

    async def asend(self, msg: object) -> object:
        return await asyncio.to_thread(self.send, msg)


def _redirect_function(
    module: ModuleType, name: str, replacement: Callable[..., Any], is_active: ActivityCheck
) -> None:
    if original := vars(module).get(name):  # older Airflow versions lack some functions

        @wraps(original)
        def dispatch_call(*args: Any, **kwargs: Any) -> Any:
            return (replacement if is_active() else original)(*args, **kwargs)

        setattr(module, name, dispatch_call)


def _patch_lookups(module: ModuleType, is_active: ActivityCheck) -> None:
    replacements: tuple[Any, ...] = (get_connection, get_variable, set_variable, delete_variable, get_variable_keys)
    for function in replacements:
        _redirect_function(module, f"_{function.__name__}", function, is_active)
        _redirect_function(module, f"_async_{function.__name__}", partial(asyncio.to_thread, function), is_active)


def _patch_masker(module: Any, is_active: ActivityCheck) -> None:
    original = module.SecretsMasker.add_mask

    def add_mask(self: object, secret: object, name: str | None = None) -> None:
        original(self, secret, name)
        if is_active():
            _forward_secret(secret, name)

    module.SecretsMasker.add_mask = add_mask


def _patch_models(module: Any, is_active: ActivityCheck) -> None:
    """Add a fake task runner to the `sys.modules` of `module`. Otherwise `airflow.models` would query the database."""
    runner = SimpleNamespace(SUPERVISOR_COMMS=_SupervisorComms())

    def get_module(name: str, default: object = None) -> object:
        return runner if name == _RUNNER_MODULE and is_active() else sys.modules.get(name, default)

    module.sys = ModuleProxy(sys, modules=ModuleProxy(sys.modules, get=get_module))


def _patch_task_runner(module: Any, is_active: ActivityCheck) -> None:
    def get_missing_attribute(name: str) -> object:
        if name == "SUPERVISOR_COMMS" and is_active():
            return _SupervisorComms()
        raise AttributeError(f"module {_RUNNER_MODULE!r} has no attribute {name!r}")

    vars(module).setdefault("__getattr__", get_missing_attribute)


def _build_stock_context(context: Context) -> dict[str, Any]:
    from dagwire.runtime.airflow_shim.context import build_stock_context

    return build_stock_context(context)


def _patch_current_context(module: ModuleType, is_active: ActivityCheck) -> None:
    _redirect_function(module, "_get_current_context", lambda: _build_stock_context(get_current_context()), is_active)


def _patch_notifier(module: Any, is_active: ActivityCheck) -> None:
    original = module.BaseNotifier.__call__

    @wraps(original)
    def call_notifier(self: object, *args: Any) -> Any:
        if is_active() and len(args) == 1 and isinstance(args[0], Context):
            # Rendering overwrites the templates, which a later callback needs too.
            return original(copy.copy(self), _build_stock_context(args[0]))
        return original(self, *args)

    module.BaseNotifier.__call__ = call_notifier


_PATCHES: dict[str, Callable[..., None]] = {
    "airflow.sdk.execution_time.context": _patch_lookups,
    "airflow.sdk._shared.secrets_masker.secrets_masker": _patch_masker,
    "airflow._shared.secrets_masker.secrets_masker": _patch_masker,
    "airflow.models.variable": _patch_models,
    "airflow.models.connection": _patch_models,
    _RUNNER_MODULE: _patch_task_runner,
    "airflow.sdk.definitions._internal.contextmanager": _patch_current_context,
    "airflow.sdk.bases.notifier": _patch_notifier,
}


def build_patches(is_active: ActivityCheck) -> dict[str, Callable[[ModuleType], None]]:
    """Return the patches by module name. A patched module behaves as before while `is_active` returns false."""
    return {name: partial(patch, is_active=is_active) for name, patch in _PATCHES.items()}
