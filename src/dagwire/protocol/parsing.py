"""The two parse requests and their responses."""

from typing import Any, Literal

from msgspec import UNSET, Raw

from dagwire.protocol.message import Message, Record, Request


class DagFileParseRequest(Message, frozen=True):
    file: str
    bundle_path: str
    bundle_name: str = ""


class SerializedDag(Record, frozen=True):
    data: Raw


class DagFileParsingResult(Request, frozen=True):
    role = "dags"

    fileloc: str
    serialized_dags: list[SerializedDag]
    import_errors: dict[str, str] | None = None


class TaskHandlerParseRequest(Message, frozen=True):
    """A request for handler declarations, proposed upstream in two drafts. Only the earlier has `dag_ids`.

    `signatures` is a dagwire extension that adds each parameter's `default`, and the handler's `returns` and
    `signature`.
    """

    file: str
    bundle_path: str
    bundle_name: str = ""
    dag_ids: list[str] | None = None
    signatures: bool = False


class HandlerParam(Record, frozen=True):
    name: str
    value_schema: dict[str, Any] | None
    required: bool
    exact_name: bool
    default: Any = UNSET


class HandlerSignature(Record, frozen=True):
    """The signature details that `params` omits. The first `positional` parameters can be passed by position.

    `record` is the only parameter of a handler that binds by name, and its fields are the `params`. `options` names the
    options passed to the TaskHandler, and `option_values` holds the values of those that are compared with a stub's.
    """

    positional: int = 0
    positional_only: int = 0
    takes_args: bool = False
    takes_kwargs: bool = False
    record: HandlerParam | None = None
    options: list[str] = []
    option_values: dict[str, Any] = {}


class HandlerDeclaration(Record, frozen=True):
    task_id: str
    binding: Literal["positional", "named"]
    params: list[HandlerParam]
    returns: dict[str, Any] | None = None
    signature: HandlerSignature | None = None


class TaskHandlerParsingResult(Request, frozen=True):
    role = "handlers"

    fileloc: str
    task_handlers: dict[str, list[HandlerDeclaration]]
    import_errors: dict[str, str] | None
    warnings: list[Any] | None
