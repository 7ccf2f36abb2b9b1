"""Responses to the two parse requests."""

import os
import traceback
from collections.abc import Sequence

from msgspec import Raw, msgpack

from dagwire.authoring.registry import Registry
from dagwire.errors import DagValidationError
from dagwire.protocol import parsing
from dagwire.protocol.message import Request, decode_body, encode_request, get_message_type_name
from dagwire.runtime.ipc.channel import Waiter
from dagwire.runtime.ipc.dispatcher import Channel, RequestDispatcher
from dagwire.runtime.log.records import get_user_traceback

ParseRequest = parsing.DagFileParseRequest | parsing.TaskHandlerParseRequest


def send_parse_response(
    dispatcher: RequestDispatcher, first_frame: Raw, registry_or_error: Registry | BaseException
) -> None:
    """Respond to the request in `first_frame` with the bundle's contents, or with its import error."""
    request: ParseRequest = decode_body(first_frame, getattr(parsing, get_message_type_name(first_frame)))
    if isinstance(registry_or_error, Registry):
        try:
            response = _build_response(request, registry_or_error, dispatcher)
            encode_request(response)
        except Exception as error:
            registry_or_error = error
    if isinstance(registry_or_error, BaseException):
        text = format_import_error(registry_or_error).replace("\0", "")
        response = _build_error_response(request, dispatcher.masker.redact_text(text))
    dispatcher.send_request(response)


def _build_response(request: ParseRequest, registry: Registry, dispatcher: RequestDispatcher) -> Request:
    if isinstance(request, parsing.DagFileParseRequest):
        from dagwire.runtime.parse.secrets import redact_serialized_dag
        from dagwire.runtime.task.email import validate_email_support
        from dagwire.serialize.dag import serialize_dag

        for task in (task for graph in registry.graphs.values() for task in graph.tasks):
            validate_email_support(task, dispatcher.host)
        masker, relative_path = dispatcher.masker, _get_relative_path(request)
        dags = (serialize_dag(graph, request.file, relative_path) for _, graph in sorted(registry.graphs.items()))
        serialized = [parsing.SerializedDag(Raw(msgpack.encode(redact_serialized_dag(dag, masker)))) for dag in dags]
        return parsing.DagFileParsingResult(request.file, serialized)
    declarations = declare_handlers(registry, request.signatures, request.dag_ids)
    return parsing.TaskHandlerParsingResult(request.file, declarations, None, None)


def declare_handlers(
    registry: Registry, signatures: bool, dag_ids: list[str] | None = None
) -> dict[str, list[parsing.HandlerDeclaration]]:
    """Return the handler declarations of `registry` by Dag id, for `dag_ids` or all Dags, with `signatures` if set."""
    from dagwire.serialize.handlers import declare_handler

    return {
        dag_id: [declare_handler(handler, include_signature=signatures) for handler in handlers.values()]
        for dag_id, handlers in registry.handlers.items()
        if dag_ids is None or dag_id in dag_ids
    }


def _build_error_response(request: ParseRequest, text: str) -> Request:
    errors = {_get_relative_path(request): text}
    if isinstance(request, parsing.DagFileParseRequest):
        return parsing.DagFileParsingResult(request.file, [], errors)
    return parsing.TaskHandlerParsingResult(request.file, {}, errors, None)


def format_import_error(error: BaseException) -> str:
    """Format `error` with only the user's frames, or with none if its message already has the source location."""
    frames = get_user_traceback(error)
    has_location = isinstance(error, DagValidationError) and frames
    text = str(error) if has_location else "".join(traceback.format_exception(type(error), error, frames))
    return text.encode(errors="backslashreplace").decode().rstrip()


def _get_relative_path(request: ParseRequest) -> str:
    """Return `request.file` relative to its Dag bundle. Airflow ignores import errors under any other path."""
    return os.path.relpath(request.file, request.bundle_path)


class PathNormalizingChannel:
    """A channel that rewrites the paths in parsed Dags to the first entry of each cache pool.

    Otherwise Airflow would create a Dag version for each value of `__file__`.
    """

    def __init__(self, channel: Channel, entry_directories: Sequence[str]) -> None:
        self._channel, self._entry_directories = channel, entry_directories

    def submit_request(self, message_type: type[Request], body: Raw, waiter: Waiter) -> None:
        if message_type.__name__ == "DagFileParsingResult":
            data = bytes(body)
            for entry_directory in self._entry_directories:
                pool, number = entry_directory.split(os.sep)[-2:]
                # The length stays the same, so the message stays well formed.
                data = data.replace(f"{pool}/{number}/".encode(), f"{pool}/{'0' * len(number)}/".encode())
            body = Raw(data)
        self._channel.submit_request(message_type, body, waiter)
