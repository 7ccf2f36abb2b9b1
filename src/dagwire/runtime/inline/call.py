"""The call of an inline task's function. Unlike a handler's, its annotations convert nothing."""

from collections.abc import Callable
from functools import partial
from inspect import Parameter
from typing import Any

from msgspec import Raw, msgpack

from dagwire.protocol.message import send_typed_request
from dagwire.protocol.startup import OperatorDetails
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.runtime.task.context_arguments import fetch_context_arguments, is_stock_key
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.introspection.signature import get_signature
from dagwire.values.wire_format import EncodedBlob, frame_fetchers


def resolve_inline_arguments(
    function: Callable[..., Any], operator: OperatorDetails, state: TaskExecutionState, context: Context
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and keyword arguments with which to call `function`.

    As in a stock task, keyword arguments take precedence over Airflow's context, and that over defaults. A positional
    argument for a parameter that the context also supplies raises ValueError.
    """
    frame_fetchers[:] = [partial(_fetch_frame, state)]
    parameters = get_signature(function).parameters
    args, kwargs = _decode_arguments(state)
    positional_names = [name for name, parameter in parameters.items() if parameter.kind < Parameter.VAR_POSITIONAL]
    if name := operator.context_parameter:
        if name in positional_names[: len(args) + 1]:
            args.insert(positional_names.index(name), context)
        else:
            kwargs.setdefault(name, context)
    positional_names = positional_names[: len(args)]
    for name in positional_names:
        if name in kwargs or (name != operator.context_parameter and is_stock_key(name, operator)):
            raise ValueError(
                f"{operator.function}() gets {name!r} by position, but that name is reserved: op_kwargs or Airflow's "
                "context has it too. Rename the parameter, or pass it only by keyword"
            )
    return tuple(args), fetch_context_arguments(parameters, {*positional_names, *kwargs}, operator) | kwargs


def _fetch_frame(state: TaskExecutionState, blob: EncodedBlob) -> Any:
    """Return the pandas frame in `blob`, which the operator's process reads because this one has no pyarrow."""
    from dagwire.protocol.objects import FRAME_HANDLE, AccessObject, ObjectResult

    request = AccessObject(FRAME_HANDLE, "__call__", Raw(msgpack.encode(blob.payload)))
    return decode_raw(state.dispatcher.run_call(send_typed_request(request, ObjectResult)).value, "the frame")


def _decode_arguments(state: TaskExecutionState) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for index, binding in enumerate(state.details.ti_context.arg_bindings or ()):
        value = decode_raw(binding.value, f"argument {binding.name or index + 1!r}")
        if binding.name:
            kwargs[binding.name] = value
        else:
            args.append(value)
    if args or kwargs:
        from dagwire.runtime.task.arguments import mask_passwords

        mask_passwords(state, [*args, *kwargs.values()])
    return args, kwargs
