"""The base classes of messages, and their validation, encoding and decoding."""

from collections.abc import Generator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

from msgspec import DecodeError, Meta, Raw, Struct, convert, msgpack

from dagwire.errors import AirflowError, ChannelError, InvalidValue, NotFoundError
from dagwire.protocol.framing import NIL, Frame, check_body_size


def get_builtin_datetime_class() -> type[datetime]:
    """Return the built-in `datetime` class. freezegun replaces it everywhere with a subclass that msgspec rejects."""
    return next(base for base in datetime.__mro__ if base.__module__ == "datetime")


Role: TypeAlias = Literal["shared", "task", "outcome", "dags", "handlers"]
if TYPE_CHECKING:
    AwareDatetime: TypeAlias = datetime
else:
    AwareDatetime = Annotated[get_builtin_datetime_class(), Meta(tz=True)]
T = TypeVar("T")


class Record(Struct, frozen=True, omit_defaults=True):
    """A component of a message. Fields that a newer Airflow adds are ignored."""


class Message(Record, frozen=True, tag=True, tag_field="type"):
    """The body of a frame, identified by its `type` key."""


class Request(Message, frozen=True):
    """A message from the runtime. `role` determines when it may be sent (see `state_machine`)."""

    role: ClassVar[Role] = "task"


class SharedRequest(Request, frozen=True):
    """A request that the Dag processor also handles."""

    role = "shared"


class ErrorResponse(Message, frozen=True):
    error: str = "GENERIC_ERROR"
    detail: dict[str, Any] | None = None


class _TypeTag(Struct):
    type: str = ""


# A generator that yields requests, receives each reply and returns a result, without doing I/O.
Call: TypeAlias = Generator[Request, Frame, T]


def encode_request(request: Request) -> Raw:
    """Encode `request` and validate it against its type, because Airflow never replies to an invalid request."""
    name = type(request).__name__
    try:
        body = msgpack.encode(request, enc_hook=to_builtin_datetime)
        msgpack.decode(body, type=type(request))
    except (DecodeError, TypeError, OverflowError, UnicodeError, RecursionError) as error:
        raise InvalidValue(f"cannot send {name}: {error}") from None
    check_body_size(body, name)
    return Raw(body)


def to_builtin_datetime(value: object) -> datetime:
    """Convert `value` to a built-in datetime: the encoder hook for freezegun, pendulum and pandas subclasses."""
    if not isinstance(value, datetime):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    datetime_class = get_builtin_datetime_class()
    return datetime_class.combine(value, datetime_class.timetz(value))


def _decode_datetime(target_type: type, value: object) -> object:
    """Decode `value` if `target_type` is a datetime subclass, as in a message class defined under freezegun."""
    return convert(value, get_builtin_datetime_class()) if issubclass(target_type, datetime) else value


def get_message_type_name(body: Raw) -> str:
    """Return the `type` key of `body`, or "" if `body` is nil."""
    return "" if body == NIL else decode_body(body, _TypeTag).type


def decode_body(body: Raw, target_type: type[T]) -> T:
    try:
        return msgpack.decode(body, type=target_type, dec_hook=_decode_datetime)
    except (DecodeError, UnicodeError, OverflowError, RecursionError) as error:
        description = "message" if target_type is _TypeTag else target_type.__name__
        raise ChannelError(f"the peer sent a {description} that cannot be read: {error}") from error


def send_request(request: Request) -> Call[Raw]:
    """Send `request` and return the reply's body. Raises AirflowError if the body or the metadata is an error."""
    reply = yield request
    if reply.metadata != NIL:
        raise _build_airflow_error(request, reply.metadata)
    if get_message_type_name(reply.body) == "ErrorResponse":
        raise _build_airflow_error(request, reply.body)
    return reply.body


def send_typed_request(request: Request, response_type: type[T]) -> Call[T]:
    return decode_body((yield from send_request(request)), response_type)


def _build_airflow_error(request: Request, body: Raw) -> AirflowError:
    response = decode_body(body, ErrorResponse)
    name = type(request).__name__
    error_detail = response.detail or {}
    if "Timeout" in str(error_detail.get("exception_type")) or error_detail.get("status_code") in (408, 504):
        text = (
            f"{name} timed out: Airflow's API server did not answer in time, and may still have carried it out. "
            "If the server is busy or the value is large, raise [workers] execution_api_timeout"
        )
        return AirflowError(f"{text}. {error_detail}", response.error, error_detail)
    is_not_found = name.startswith("Get") and response.error.endswith("_NOT_FOUND")
    error_type = NotFoundError if is_not_found else AirflowError
    detail_suffix = f" {response.detail}" if response.detail else ""
    return error_type(f"Airflow refused {name}: {response.error}{detail_suffix}", response.error, response.detail)
