"""The blocking and the async client, both built from the generators in `calls`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from dagwire.protocol.message import Call
from dagwire.runtime.api.calls import connections, metadata, secrets, state_store, variables, xcoms
from dagwire.runtime.ipc.dispatcher import RequestDispatcher

P = ParamSpec("P")
T = TypeVar("T")


class _ClientBase:
    def __init__(self, dispatcher: RequestDispatcher) -> None:
        self._dispatcher = dispatcher


def _make_blocking_method(
    call: Callable[Concatenate[RequestDispatcher, P], Call[T]],
) -> Callable[Concatenate[_ClientBase, P], T]:
    @wraps(call)
    def run_blocking_call(self: _ClientBase, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._dispatcher.run_call(call(self._dispatcher, *args, **kwargs))

    return run_blocking_call


def _make_async_method(
    call: Callable[Concatenate[RequestDispatcher, P], Call[T]],
) -> Callable[Concatenate[_ClientBase, P], Coroutine[Any, Any, T]]:
    @wraps(call)
    async def run_async_call(self: _ClientBase, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._dispatcher.run_call_async(call(self._dispatcher, *args, **kwargs))

    return run_async_call


class Client(_ClientBase):
    """The thread-safe, blocking client of Airflow's API, which also works inside a coroutine."""

    get_variable = _make_blocking_method(variables.get_variable)
    set_variable = _make_blocking_method(variables.set_variable)
    delete_variable = _make_blocking_method(variables.delete_variable)
    variable_keys = _make_blocking_method(variables.variable_keys)
    get_connection = _make_blocking_method(connections.get_connection)
    mask_secret = _make_blocking_method(secrets.mask_secret)
    xcom_push = _make_blocking_method(xcoms.xcom_push)
    xcom_pull = _make_blocking_method(xcoms.xcom_pull)
    xcom_delete = _make_blocking_method(xcoms.xcom_delete)
    get_state = _make_blocking_method(state_store.get_state)
    set_state = _make_blocking_method(state_store.set_state)
    delete_state = _make_blocking_method(state_store.delete_state)
    clear_state = _make_blocking_method(state_store.clear_state)
    get_asset_events = _make_blocking_method(metadata.get_asset_events)
    get_task_states = _make_blocking_method(metadata.get_task_states)
    get_task_count = _make_blocking_method(metadata.get_task_count)
    get_previous_task = _make_blocking_method(metadata.get_previous_task)
    get_previous_dag_run = _make_blocking_method(metadata.get_previous_dag_run)
    get_dag_run_state = _make_blocking_method(metadata.get_dag_run_state)
    get_dag_run_count = _make_blocking_method(metadata.get_dag_run_count)
    set_dag_run_note = _make_blocking_method(metadata.set_dag_run_note)


class AsyncClient(_ClientBase):
    """The async client of Airflow's API, with the methods of Client, awaitable on any event loop."""

    get_variable = _make_async_method(variables.get_variable)
    set_variable = _make_async_method(variables.set_variable)
    delete_variable = _make_async_method(variables.delete_variable)
    variable_keys = _make_async_method(variables.variable_keys)
    get_connection = _make_async_method(connections.get_connection)
    mask_secret = _make_async_method(secrets.mask_secret)
    xcom_push = _make_async_method(xcoms.xcom_push)
    xcom_pull = _make_async_method(xcoms.xcom_pull)
    xcom_delete = _make_async_method(xcoms.xcom_delete)
    get_state = _make_async_method(state_store.get_state)
    set_state = _make_async_method(state_store.set_state)
    delete_state = _make_async_method(state_store.delete_state)
    clear_state = _make_async_method(state_store.clear_state)
    get_asset_events = _make_async_method(metadata.get_asset_events)
    get_task_states = _make_async_method(metadata.get_task_states)
    get_task_count = _make_async_method(metadata.get_task_count)
    get_previous_task = _make_async_method(metadata.get_previous_task)
    get_previous_dag_run = _make_async_method(metadata.get_previous_dag_run)
    get_dag_run_state = _make_async_method(metadata.get_dag_run_state)
    get_dag_run_count = _make_async_method(metadata.get_dag_run_count)
    set_dag_run_note = _make_async_method(metadata.set_dag_run_note)
