"""dagwire's message types, compared with the schema of the installed Airflow."""

import json

import pytest

from dagwire.protocol.message import Request
from dagwire.protocol.schema import get_message_types
from dagwire.version import SCHEMA_VERSION
from harness.airflow import ROOT
from harness.schema import build_wire_schema
from tests.support.airflow_schema import PROPOSED_MESSAGE_TYPES, load_airflow_schema, run_in_airflow

pytestmark = pytest.mark.smoke

DAGWIRE_SCHEMA = build_wire_schema()
ALL_JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
EXTENSION_FIELDS = {"mail", "exception", "is_rendered"}  # only dagwire's hosts receive these
DURATION_FIELDS = ("timeout", "trigger_timeout")


def list_alternatives(schema, document):
    """Return the alternatives that `schema` allows, resolving references in `document`."""
    if "$ref" in schema:
        return list_alternatives(document["$defs"][schema["$ref"].rpartition("/")[2]], document)
    parts = schema.get("anyOf") or schema.get("oneOf")
    return [alternative for part in parts for alternative in list_alternatives(part, document)] if parts else [schema]


def get_json_types(alternative):
    declared = alternative.get("type", "string" if "enum" in alternative else ALL_JSON_TYPES)
    json_types = {declared} if isinstance(declared, str) else set(declared)
    return json_types | {"integer"} if "number" in json_types else json_types


def find_incompatibilities(writer, reader, documents, path, is_request):
    """Yield an error message for each value that the `writer` schema allows and the `reader` schema rejects."""
    accepted = list_alternatives(reader, documents[1])
    for written in list_alternatives(writer, documents[0]):
        if get_json_types(written) == ALL_JSON_TYPES and is_request:  # a value that was checked as it was encoded
            continue
        matches = [alternative for alternative in accepted if get_json_types(written) & get_json_types(alternative)]
        if not get_json_types(written) <= {kind for alternative in accepted for kind in get_json_types(alternative)}:
            yield f"{path}: {get_json_types(written)} is not accepted"
        elif "enum" in matches[0] and not set(written.get("enum", [written.get("const")])) <= set(matches[0]["enum"]):
            yield f"{path}: not one of {matches[0]['enum']}"
        elif "items" in written and "items" in matches[0]:
            yield from find_incompatibilities(written["items"], matches[0]["items"], documents, f"{path}[]", is_request)
        elif "properties" in written and "properties" in matches[0]:
            writer_fields, reader_fields = written["properties"], matches[0]["properties"]
            for name in set(matches[0].get("required", ())) - set(written.get("required", ())) - {"type"}:
                yield f"{path}.{name} is required, and may be missing"
            if is_request:
                yield from (
                    f"{path}.{name} is unknown to Airflow"
                    for name in writer_fields.keys() - reader_fields.keys() - EXTENSION_FIELDS
                )
            for name in (writer_fields.keys() & reader_fields.keys()) - set(DURATION_FIELDS):
                yield from find_incompatibilities(
                    writer_fields[name], reader_fields[name], documents, f"{path}.{name}", is_request
                )


@pytest.mark.parametrize("name", sorted(get_message_types().keys() - set(PROPOSED_MESSAGE_TYPES)))
def test_message_type_is_compatible_with_airflows_schema(name):
    expected, reference = load_airflow_schema(), {"$ref": f"#/$defs/{name}"}
    is_request = issubclass(get_message_types()[name], Request)
    documents = (DAGWIRE_SCHEMA, expected) if is_request else (expected, DAGWIRE_SCHEMA)
    assert list(find_incompatibilities(reference, reference, documents, name, is_request)) == []
    assert (
        DAGWIRE_SCHEMA["$defs"][name]["properties"].keys() - EXTENSION_FIELDS
        <= expected["$defs"][name]["properties"].keys()
    )


def test_comparison_detects_a_wrong_type_and_a_missing_field():
    invalid_schema = {"$defs": {"PutVariable": {"type": "object", "properties": {"key": {"type": "integer"}}}}}
    reference = {"$ref": "#/$defs/PutVariable"}
    report = "\n".join(find_incompatibilities(reference, reference, (invalid_schema, load_airflow_schema()), "", True))
    assert "key: {'integer'} is not accepted" in report
    assert "description is required" in report


def test_schema_version_is_airflows_newest():
    assert load_airflow_schema()["api_version"] == SCHEMA_VERSION


def test_requests_allowed_in_a_parse_match_the_dag_processors():
    allowed_types = {
        name for name, kind in get_message_types().items() if getattr(kind, "role", None) in ("shared", "dags")
    }
    assert allowed_types == set(run_in_airflow("processor_requests.py"))


def test_published_schema_matches_the_generated_schema():
    assert json.loads((ROOT / "protocol/schema.json").read_text()) == DAGWIRE_SCHEMA, "run `make schema`"
