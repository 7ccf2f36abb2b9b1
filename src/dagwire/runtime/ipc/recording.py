"""Recording of a process's messages, with secrets redacted, in the directory that DAGWIRE_RECORD names.

protocol/README.md describes the format.
"""

import atexit
import json
import os
import re
import tempfile
from datetime import datetime
from typing import Any

from msgspec import Raw, msgpack

from dagwire.errors import DagwireError
from dagwire.protocol.framing import Frame
from dagwire.protocol.message import Request
from dagwire.runtime.ipc.channel import Waiter
from dagwire.runtime.ipc.dispatcher import Channel
from dagwire.values.masking import REDACTED, Masker, parse_json

FORMAT_VERSION = 1
TIMESTAMP_KEY = "$timestamp"

# Fields that hold user data, in which any leaf may be a secret.
_DATA_FIELDS = frozenset(
    "value root conf extra detail rendered_fields trigger_kwargs next_kwargs params default executor_config "
    "op_args op_kwargs".split()
)
# Identifier, address and date fields. They are never redacted, even if they contain a secret's text.
_STRUCTURAL_FIELD_PATTERN = re.compile(
    r"(.*_)?(ids?|types?|kind|keys?|name|uri|states?|date|dates|at|after|before|start|end|timestamp|path|method)"
    r"|prefix|tasks|error|queue|classpath|file|fileloc|options|defaults|xcom_keys_to_clear|task_handlers|\$timestamp"
)


class Recorder:
    def __init__(self, channel: Channel, first_frame: Raw, masker: Masker, directory: str) -> None:
        self._channel = channel
        self._first_frame = first_frame
        self._masker = masker
        self._directory = os.path.abspath(directory)
        self._exchanges: list[tuple[Raw, Frame]] = []
        self._pid = os.getpid()
        atexit.register(self._write_recording)  # only by then are all secrets known

    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        def record_reply(reply: Frame | DagwireError) -> None:
            if isinstance(reply, Frame) and request_type.__name__ != "MaskSecret":
                self._exchanges.append((body, reply))
            waiter(reply)

        self._channel.submit_request(request_type, body, record_reply)

    def _write_recording(self) -> None:
        if os.getpid() != self._pid:
            return
        first_frame = self._decode_and_redact(self._first_frame)
        messages = ((request, reply.body, reply.metadata) for request, reply in self._exchanges)
        rows = (map(self._decode_and_redact, message) for message in messages)
        exchanges = [{"request": request, "body": body, "error": error} for request, body, error in rows]
        ti = first_frame.get("ti")
        name = "{dag_id}.{task_id}.{try_number}".format(**ti) if ti else first_frame["type"]
        os.makedirs(self._directory, exist_ok=True)
        descriptor, _ = tempfile.mkstemp(".json", f"{name.replace('/', '_')[:200]}.", self._directory)
        recording = {"format": FORMAT_VERSION, "origin": "recorded", "first": first_frame, "exchanges": exchanges}
        with open(descriptor, "w") as file:
            json.dump(recording, file, indent=1)

    def _decode_and_redact(self, raw: Raw) -> Any:
        return convert_to_recorded_form(msgpack.decode(raw), self._masker)


def convert_to_recorded_form(body: Any, masker: Masker) -> Any:
    redacted = _redact_message(body, masker)
    return json.loads(json.dumps(redacted, default=lambda timestamp: {TIMESTAMP_KEY: datetime.isoformat(timestamp)}))


def is_recorded_match(recorded: Any, actual: Any) -> bool:
    """Return whether `actual` equals `recorded`, in which *** matches any text because a replay has no secrets."""
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return recorded.keys() == actual.keys() and all(is_recorded_match(recorded[key], actual[key]) for key in actual)
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(is_recorded_match, recorded, actual))
    if isinstance(recorded, str) and REDACTED in recorded and type(actual) in (str, int):
        if (parsed := parse_json(recorded)) is not None and is_recorded_match(parsed, parse_json(str(actual))):
            return True  # redaction reserialized this JSON
        return bool(re.fullmatch(".+".join(map(re.escape, recorded.split(REDACTED))), str(actual), re.DOTALL))
    return bool(recorded == actual)


def _redact_message(data: Any, masker: Masker, *, in_dag: bool = False) -> Any:
    """Redact the secrets in `data`. With `in_dag`, only data fields are redacted: display text is already masked."""
    if isinstance(data, list):
        return [_redact_message(item, masker, in_dag=in_dag) for item in data]
    if not isinstance(data, dict):
        return masker.redact_text(data) if isinstance(data, str) and not in_dag else data
    if data.get("key") == "skipmixin_key":  # the XCom in which a branch lists task ids
        return data
    fields = dict(data)
    for name, value in data.items():
        if name == "password" and not in_dag:
            fields[name] = value and REDACTED
        elif name in _DATA_FIELDS and not (in_dag and name == "params"):
            fields[name] = _redact_data_field(value, masker, is_extra=name == "extra")
        elif not _STRUCTURAL_FIELD_PATTERN.fullmatch(name):
            fields[name] = _redact_message(value, masker, in_dag=in_dag or name == "serialized_dags")
    return fields


def _redact_data_field(value: Any, masker: Masker, *, is_extra: bool) -> Any:
    """Redact `value` with `masker`. A secret that is JSON text remains valid JSON, so that a replay can parse it."""
    if not (isinstance(value, str) and masker.is_secret(value)) or (parsed := parse_json(value)) is None:
        return masker.redact_leaves(value, by_name=True)
    if not is_extra or (redacted := masker.redact_leaves(parsed, by_name=True)) == parsed:
        redacted = masker.redact_leaves(parsed, redact_all=True)
    return json.dumps(redacted)
