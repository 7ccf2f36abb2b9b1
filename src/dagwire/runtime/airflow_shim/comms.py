"""Forwarding of the requests that Airflow's own code sends in an inline task, such as `XCom.get_one`."""

from queue import SimpleQueue
from typing import Any

from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time.comms import ErrorResponse, ToTask
from msgspec import Raw, msgpack
from pydantic import TypeAdapter

from dagwire.errors import DagwireError, UsageError
from dagwire.protocol.framing import NIL, Frame, check_body_size
from dagwire.protocol.message import Request
from dagwire.runtime.ipc.dispatcher import Channel

_REPLY_ADAPTER: TypeAdapter[Any] = TypeAdapter(ToTask)


def forward_request(channel: Channel, message: Any) -> object:
    """Send `message`, a request model of Airflow, over `channel`, and return Airflow's model of the reply."""
    name = type(message).__name__
    if "XCom" in name:
        from airflow.sdk.execution_time.xcom import XCom

        if XCom is not BaseXCom:  # the operator would apply the backend a second time
            raise UsageError(
                f"with the XCom backend {XCom.__name__}, Airflow's own code cannot send {name} in an inline task. "
                "Use `ti.xcom_pull` and `ti.xcom_push` of the task's context"
            )
    body = msgpack.encode(message.model_dump(mode="json"))
    check_body_size(body, name)
    replies: SimpleQueue[Frame | DagwireError] = SimpleQueue()
    channel.submit_request(Request, Raw(body), replies.put)
    if isinstance(reply := replies.get(), DagwireError):
        raise reply
    if reply.metadata != NIL:
        raise AirflowRuntimeError(ErrorResponse.model_validate(msgpack.decode(reply.metadata)))
    return None if reply.body == NIL else _REPLY_ADAPTER.validate_python(msgpack.decode(reply.body))
