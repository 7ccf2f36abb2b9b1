"""Collecting a bundle's response to a parse request."""

import os
from typing import Generic, TypeVar

from msgspec import Raw

from dagwire.host.spawn import LaunchSpec
from dagwire.host.supervisor import LogRecordData, RequestHandler, Supervisor
from dagwire.protocol import parsing
from dagwire.protocol.message import decode_body, get_message_type_name

Result = TypeVar("Result", parsing.DagFileParsingResult, parsing.TaskHandlerParsingResult)

PARSE_TIMEOUT_SECONDS = 180


class ParseSession(Generic[Result]):
    """One parse. Run `supervisor`, then read `error_message` or `result`. Other requests go to `handle_request`."""

    def __init__(self, launch_spec: LaunchSpec, result_type: type[Result], handle_request: RequestHandler) -> None:
        self.supervisor = Supervisor(launch_spec, self._handle_request, self._collect_error)
        self.has_lookups = False
        self._bundle_name = os.path.basename(launch_spec.path)
        self._result_type: type[Result] = result_type
        self._handle_other_request = handle_request
        self._results: list[Result] = []
        self._errors: list[str] = []

    @property
    def result(self) -> Result:
        return self._results[0]

    @property
    def error_message(self) -> str | None:
        if self._results and not self.result.import_errors:
            return None
        causes = (self.result.import_errors or {}).values() if self._results else self._errors[-20:]
        cause = "\n".join(causes) or f"it exited, or was still being imported after {PARSE_TIMEOUT_SECONDS} s"
        return f"{self._bundle_name} cannot be loaded:\n{cause}"

    def _handle_request(self, body: Raw) -> tuple[object, object]:
        if (name := get_message_type_name(body)) != self._result_type.__name__:
            self.has_lookups |= name.startswith("Get")
            return self._handle_other_request(body)
        self._results.append(decode_body(body, self._result_type))
        return None, None

    def _collect_error(self, record: LogRecordData) -> None:
        if record["level"] == "error":
            self._errors.append(str(record["event"]))


def build_handlers_request(path: str) -> parsing.TaskHandlerParseRequest:
    return parsing.TaskHandlerParseRequest(path, os.path.dirname(path), "local", signatures=True)
