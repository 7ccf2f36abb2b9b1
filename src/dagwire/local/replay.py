"""Replaying a recording to a bundle, and checking that the bundle sends the same requests."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Raw, msgpack

from dagwire.host.spawn import LaunchSpec
from dagwire.host.supervisor import LogRecordData, Supervisor
from dagwire.local.api_server import ApiError, LocalApiServer
from dagwire.local.bundle_process import supervise_process
from dagwire.local.database import InMemoryDatabase
from dagwire.local.errors import LocalError
from dagwire.local.export_files import read_mapping
from dagwire.runtime.ipc.recording import FORMAT_VERSION, TIMESTAMP_KEY, convert_to_recorded_form, is_recorded_match
from dagwire.values.masking import Masker

# These fields contain the current time, so they never repeat.
_VOLATILE_FIELDS = ("end_date", "reschedule_date", "expires_at")


async def replay_recording(recording: Path, launch_spec: LaunchSpec, database: InMemoryDatabase) -> list[str]:
    """Replay `recording` and return the differences. Request order is ignored, since threads make it vary."""
    content = read_mapping(recording)
    if content.get("format") != FORMAT_VERSION:
        raise LocalError(
            f"{recording} is not a recording of format {FORMAT_VERSION}; record it again, or upgrade dagwire"
        )
    unused: list[dict[str, Any]] = content["exchanges"]
    differences: list[str] = []
    records: list[LogRecordData] = []
    pulls: list[dict[str, Any]] = []

    def handle_request(body: Raw) -> tuple[object, object]:
        request = convert_to_recorded_form(msgpack.decode(body), database.masker)
        if request["type"] == "MaskSecret":
            return LocalApiServer(database, None).handle_request(body)
        if request["type"] == "GetXComSequenceSlice":
            pulls.append(request)
        # An earlier release may have recorded in clear text what this one masks.
        unmasked_request = convert_to_recorded_form(msgpack.decode(body), Masker())
        candidates = _remove_volatile_fields(request), _remove_volatile_fields(unmasked_request)
        for index, exchange in enumerate(unused):
            recorded = _remove_volatile_fields(exchange["request"])
            if any(is_recorded_match(recorded, candidate) for candidate in candidates):
                del unused[index]
                return _restore_timestamps(exchange["body"]), _restore_timestamps(exchange["error"])
        for exchange in unused:
            if value := _match_single_pull(exchange, request):
                unused.remove(exchange)
                return {"type": "XComSequenceSliceResult", "root": _restore_timestamps(value)}, None
        differences.append(f"sent, but not recorded: {json.dumps(request)}")
        return None, ApiError(500, "this request is not in the recording").response

    supervisor = Supervisor(launch_spec, handle_request, records.append)
    await supervise_process(supervisor, _restore_timestamps(content["first"]))
    for exchange in unused:
        if not any(_match_single_pull(exchange, pull) == [None] for pull in pulls):
            differences.append(f"recorded, but not sent: {json.dumps(exchange['request'])}")
    messages = (str(record["event"]) for record in records if record["level"] == "error")
    errors = [f"logged: {database.masker.redact_text(message)}" for message in messages]
    return differences + errors if differences else []


def _match_single_pull(exchange: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    """Return `[value]` if `exchange` is a GetXCom for the XCom that `request` slices, and otherwise `[]`.

    In recordings of 0.1.0, templates sent GetXCom first, and requested a slice only after receiving None.
    """
    recorded, address = exchange["request"], ("key", "dag_id", "run_id", "task_id", "include_prior_dates")
    is_pair = (recorded["type"], request["type"]) == ("GetXCom", "GetXComSequenceSlice")
    is_same = is_pair and all(recorded.get(field) == request.get(field) for field in address)
    return [(exchange["body"] or {}).get("value")] if is_same and recorded.get("map_index") is None else []


def _remove_volatile_fields(request: dict[str, Any]) -> dict[str, Any]:
    cause = str(request.get("retry_reason")).partition(":")[0]  # Airflow receives only the exception's class
    return {key: value for key, value in request.items() if key not in _VOLATILE_FIELDS} | {"retry_reason": cause}


def _restore_timestamps(data: Any) -> Any:
    if isinstance(data, list):
        return [_restore_timestamps(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TIMESTAMP_KEY in data:
        return datetime.fromisoformat(data[TIMESTAMP_KEY])
    return {key: _restore_timestamps(item) for key, item in data.items()}
