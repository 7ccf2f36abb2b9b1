"""Validation of dagwire's requests against the installed Airflow."""

import json
import os
import subprocess
import tempfile
from functools import cache

import jsonschema

from harness.airflow import AIRFLOW_BIN, ROOT

# Message types that no Airflow release defines yet.
PROPOSED_MESSAGE_TYPES = (
    "TaskHandlerParseRequest",
    "TaskHandlerParsingResult",
    "Returned",
    "AccessObject",
    "ObjectResult",
)  # the last three are specific to dagwire
# Set by --own-schema, for a run with no Airflow installed.
uses_own_schema = False


@cache
def load_airflow_schema():
    (path,) = AIRFLOW_BIN.parent.glob("lib/*/site-packages/airflow/sdk/execution_time/schema/schema.json")
    return json.loads(path.read_text())


@cache
def _build_validator(name):
    is_local_schema = uses_own_schema or name in PROPOSED_MESSAGE_TYPES
    schema = json.loads((ROOT / "protocol/schema.json").read_text()) if is_local_schema else load_airflow_schema()
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": schema["$defs"]})


def validate_request(body):
    data = json.loads(json.dumps(body, default=lambda timestamp: timestamp.isoformat(), allow_nan=False))
    for field_name in ("timeout", "trigger_timeout"):  # Airflow also accepts seconds, which its schema omits
        if isinstance(data.get(field_name), float) and not uses_own_schema:
            data[field_name] = f"PT{data[field_name]}S"
    _build_validator(body["type"]).validate(data)


def run_in_airflow(script, data=None):
    """Run `script` from tests/support/in_airflow in Airflow's interpreter with `data`, and return its JSON result."""
    with tempfile.TemporaryDirectory() as home:
        process = subprocess.run(
            [AIRFLOW_BIN / "python", ROOT / "tests/support/in_airflow" / script, f"{home}/result.json"],
            input=json.dumps(data),
            env={**os.environ, "AIRFLOW_HOME": home, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-5000:]
        with open(f"{home}/result.json") as file:
            return json.load(file)
