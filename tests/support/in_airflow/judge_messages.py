"""Validation of requests, log lines and values by Airflow's models, log reader and serializer."""

import base64
import json
import pickle
import sys
from pathlib import Path

import msgspec
import structlog
from airflow.sdk import serde
from airflow.sdk.execution_time.comms import ToSupervisor
from airflow.sdk.execution_time.schema import get_schema_version_migrator, resolve_body_class
from airflow.sdk.execution_time.supervisor import process_log_messages_from_subprocess
from airflow.sdk.log import logging_processors
from pydantic import TypeAdapter

inputs = pickle.loads(base64.b64decode(json.load(sys.stdin)))
errors = []

adapter = TypeAdapter(ToSupervisor)
for data in inputs.get("requests", ()):
    for version in inputs["versions"]:
        body = msgspec.msgpack.decode(data)
        try:
            adapter.validate_python(get_schema_version_migrator().upgrade(body, resolve_body_class(body), version))
        except Exception as error:
            errors.append(f"{body!r:.300}: {error!s:.300}")

log_path = Path(sys.argv[1]).with_name("task.log")
with log_path.open("wb") as file:
    logger = structlog.wrap_logger(structlog.BytesLogger(file), processors=logging_processors(json_output=True)).bind()
    next(reader := process_log_messages_from_subprocess((logger,)))
    for line in inputs.get("lines", ()):
        reader.send(line)

airflow_values = []
for value, dagwire_value in inputs.get("values", ()):
    if serde.deserialize(dagwire_value) != value:
        errors.append(f"{value!r:.300} arrives as {serde.deserialize(dagwire_value)!r:.300}")
    airflow_values.append(serde.serialize(value))

result = {"problems": errors, "lines": log_path.read_bytes().count(b"\n"), "values": airflow_values}
Path(sys.argv[1]).write_text(json.dumps(result))
