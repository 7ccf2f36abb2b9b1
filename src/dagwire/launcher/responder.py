"""The response to a parse request from the bundle's `handlers` part, sent before anything is unpacked.

The msgpack codec is among the files that are still packed, so this module decodes the few types that a request
contains.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from dagwire.launcher import launcher  # in a bundle, `load_module` injects this name

_REQUEST_TIMEOUT_SECONDS = 10
# A longer first frame is left to the runtime, since the socket's buffer may never hold all of it.
_MAX_REQUEST_SIZE = 32768
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
# The size in bytes of the length after each type tag, and the tag of that type's short form.
_LONG_FORMS = {0xD9: (1, 0xA0), 0xDA: (2, 0xA0), 0xDB: (4, 0xA0), 0xDC: (2, 0x90), 0xDE: (2, 0x80)}
_has_run = False


def respond_to_parse(config: "dict[str, Any]", sockets: "dict[str, int]") -> None:
    """Send the bundle's stored response on `sockets` and exit. If none matches the first frame, leave it unread."""
    global _has_run
    has_run, _has_run = _has_run, True
    if has_run or not config["parts"]["handlers"][1] or not _is_parse_request_possible(sockets):
        return
    import json
    import socket
    from contextlib import suppress

    stored = json.loads(launcher.read_part(config, "handlers"))
    if launcher.get_worker_variables().keys() & stored["unset_variables"]:
        return
    with socket.socket(fileno=os.dup(sockets.get("comm", 0))) as channel:
        try:
            request, frame_size = _peek_request(channel)
            body = _encode_response(request, stored)
        except (OSError, ValueError, LookupError, TypeError):
            return
        channel.recv(frame_size, socket.MSG_WAITALL)
        frame = b"\x92\x01" + body
        channel.sendall(len(frame).to_bytes(4, "big") + frame)
        with suppress(OSError):  # the supervisor's reply must not find the socket closed
            channel.settimeout(_REQUEST_TIMEOUT_SECONDS)
            channel.recv(_MAX_REQUEST_SIZE)
    sys.exit(0)


def _is_parse_request_possible(sockets: "dict[str, int]") -> bool:
    """Return whether to wait for a first frame on `sockets`. dagwire's hosts may send a task's frame much later."""
    import stat

    if any(argument.startswith(("--serve=", "--unpack")) for argument in sys.argv[1:]):
        return False
    has_own_host = any(argument.startswith("--logs=fd:") for argument in sys.argv[1:])
    if has_own_host and os.environ.get("_AIRFLOW_PROCESS_CONTEXT") != "client":
        return False
    return "comm" in sockets or stat.S_ISSOCK(os.fstat(0).st_mode)


def _peek_request(channel: "Any") -> "tuple[dict[str, Any], int]":
    """Return the body and the size of the next frame on `channel`, without consuming the frame."""
    import select
    import socket

    poller = select.poll()
    poller.register(channel, select.POLLIN)
    if not poller.poll(_REQUEST_TIMEOUT_SECONDS * 1000):
        raise TimeoutError
    flags = socket.MSG_PEEK | socket.MSG_WAITALL
    frame_size = 4 + int.from_bytes(channel.recv(4, flags), "big")
    if frame_size > _MAX_REQUEST_SIZE or len(frame := channel.recv(frame_size, flags)) != frame_size:
        raise ValueError("the frame is too long or incomplete")
    return _decode_value(frame, 4)[0][1], frame_size


def _decode_value(data: bytes, offset: int) -> "tuple[Any, int]":
    """Return the value at `offset` and the offset after it. Raise ValueError for a type that no parse request has."""
    tag, offset = data[offset], offset + 1
    if tag < 0x80 or tag in _CONSTANTS:
        return _CONSTANTS.get(tag, tag), offset
    if tag in _LONG_FORMS:
        width, type_tag = _LONG_FORMS[tag]
        length, offset = int.from_bytes(data[offset : offset + width], "big"), offset + width
    elif tag < 0xC0:
        type_tag = min(tag & 0xF0, 0xA0)
        length = tag - type_tag
    else:
        raise ValueError(f"unsupported msgpack tag {tag:#x}")
    if type_tag == 0xA0:
        return data[offset : offset + length].decode(), offset + length
    items = []
    for _ in range(length if type_tag == 0x90 else 2 * length):
        item, offset = _decode_value(data, offset)
        items.append(item)
    return (items if type_tag == 0x90 else dict(zip(items[::2], items[1::2], strict=True))), offset


def _encode_response(request: "dict[str, Any]", stored: "dict[str, Any]") -> bytes:
    """Encode the response body. Raise LookupError if `stored` has no response for `request`."""
    if request["type"] == "DagFileParseRequest" and not stored["has_dags"]:
        fields = {"type": _encode_text("DagFileParsingResult"), "serialized_dags": b"\x90"}
    elif request["type"] == "TaskHandlerParseRequest":
        dag_ids = request.get("dag_ids")
        handlers = stored["signatures" if request.get("signatures") else "declarations"]
        selected = {key: bytes.fromhex(value) for key, value in handlers.items() if dag_ids is None or key in dag_ids}
        fields = {"type": _encode_text("TaskHandlerParsingResult"), "task_handlers": _encode_map(selected)}
        fields |= {"import_errors": b"\xc0", "warnings": b"\xc0"}
    else:
        raise LookupError(request["type"])
    return _encode_map(fields | {"fileloc": _encode_text(request["file"])})


def _encode_text(text: str) -> bytes:
    data = text.encode()
    return b"\xdb" + len(data).to_bytes(4, "big") + data


def _encode_map(encoded_values: "dict[str, bytes]") -> bytes:
    pairs = (_encode_text(key) + value for key, value in encoded_values.items())
    return b"\xdf" + len(encoded_values).to_bytes(4, "big") + b"".join(pairs)
