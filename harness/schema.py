"""`make schema`: print protocol/schema.json, the JSON Schema of every message, generated from the classes."""

import json
from typing import Any

import msgspec

from dagwire.protocol.schema import get_message_types
from dagwire.version import SCHEMA_VERSION


def build_wire_schema() -> dict[str, Any]:
    references, definitions = msgspec.json.schema_components(list(get_message_types().values()))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The messages that dagwire sends and reads",
        "version": SCHEMA_VERSION,
        "anyOf": list(references),
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(build_wire_schema(), indent=1, sort_keys=True))
