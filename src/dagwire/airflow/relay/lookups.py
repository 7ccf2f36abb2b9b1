"""Variable and Connection lookups through the deployment's secrets backends.

Airflow reports any failure of a backend or of its API as "not found". A caller would then use its default, so these
lookups observe each backend, and report "not found" only if every backend did.
"""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any

from airflow import sdk  # imports each class on its first use
from airflow.sdk.exceptions import AirflowRuntimeError

from dagwire.airflow.adapter import runner
from dagwire.airflow.adapter.exceptions import AirflowNotFoundException
from dagwire.protocol.message import ErrorResponse

_CONNECTION_FIELDS = ("conn_id", "conn_type", "host", "schema", "login", "password", "port", "extra")
_NOT_FOUND_CODES = ("VARIABLE_NOT_FOUND", "CONNECTION_NOT_FOUND")


class BackendError(Exception):
    """A secrets backend failed, and no later backend had the key."""


class _ApiFailure(BaseException):
    """A wrapper that propagates its `__cause__` past the `except Exception` in Airflow's loop over the backends."""


def get_variable(key: str) -> object:
    if (value := _SecretLookup().look_up_key(sdk.Variable.get, key)) is None:
        return ErrorResponse("VARIABLE_NOT_FOUND")
    # A backend that reads JSON or YAML may return any data.
    return {"type": "VariableResult", "key": key, "value": value if isinstance(value, str) else json.dumps(value)}


def get_connection(conn_id: str) -> object:
    if (connection := _SecretLookup().look_up_key(sdk.Connection.get, conn_id)) is None:
        return ErrorResponse("CONNECTION_NOT_FOUND")
    fields = {name: getattr(connection, name) for name in _CONNECTION_FIELDS}
    return {"type": "ConnectionResult", **fields, "port": int(connection.port) if connection.port else None}


class _SecretLookup:
    """One call of Airflow's lookup, which keeps its backend order, team scoping, cache and masking."""

    def __init__(self) -> None:
        self._value: Any = None
        self._failures: list[str] = []

    def look_up_key(self, get_value: Callable[[str], Any], key: str) -> Any:
        """Return the value of `key`, or None if no backend has it."""
        try:
            with runner.wrap_secrets_backends(self._wrap_backend):
                return get_value(key)
        except _ApiFailure as failure:
            raise failure.__cause__ or failure from None
        except AirflowRuntimeError as error:
            if error.error.error.value not in _NOT_FOUND_CODES:
                raise
        except AirflowNotFoundException:
            pass
        if self._value is None and self._failures:
            raise BackendError(
                f"{'; '.join(self._failures)}. Repair or restore that secrets backend. Airflow logs its traceback, "
                "for a Connection at DEBUG level"
            )
        return self._value  # Airflow also discards a Connection that it cannot format as a URI

    def _wrap_backend(self, backend: Any) -> Any:
        name = type(backend).__name__
        source = _ApiBackend() if name == "ExecutionAPISecretsBackend" else backend
        methods = {
            method: staticmethod(self._wrap_method(name, getattr(source, method)))
            for method in ("get_variable", "get_connection")
        }
        return type(name, (), methods)()  # Airflow logs the class name

    def _wrap_method(self, backend_name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)  # Airflow passes `team_name` only if the signature has it
        def call_method(*args: Any, **kwargs: Any) -> Any:
            try:
                value = method(*args, **kwargs)
            except NotImplementedError:  # the backend stores only Variables, or only Connections
                raise
            except Exception as error:  # its message may quote an unmasked secret
                self._failures.append(f"{backend_name} raised {type(error).__name__}")
                raise
            if self._value is None:
                self._value = value
            return value

        return call_method


class _ApiBackend:
    """A replacement for Airflow's backend for the Execution API, which returns None for any error."""

    def get_variable(self, key: str) -> Any:
        reply = _send_request("GetVariable", key=key)
        return reply and reply.value

    def get_connection(self, conn_id: str) -> Any:
        reply = _send_request("GetConnection", conn_id=conn_id)
        return reply and runner.build_connection(reply)


def _send_request(request_type: str, **fields: str) -> Any:
    """Return the supervisor's reply, or None for "not found"."""
    request = runner.get_message_class(request_type)(**fields)
    try:
        reply = runner.send_request(request)
        if isinstance(reply, runner.get_message_class("ErrorResponse")):
            raise AirflowRuntimeError(reply)
    except Exception as error:
        if isinstance(error, AirflowRuntimeError) and error.error.error.value in _NOT_FOUND_CODES:
            return None
        raise _ApiFailure from error
    return reply
