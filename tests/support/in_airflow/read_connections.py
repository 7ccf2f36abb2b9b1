import json
import sys
from pathlib import Path

from airflow.sdk import Connection

definitions, fields = json.load(sys.stdin)
connections = [
    Connection.from_json(text, "c") if text.startswith("{") else Connection.from_uri(text, "c") for text in definitions
]
Path(sys.argv[1]).write_text(
    json.dumps([[*(getattr(connection, name) for name in fields), connection.get_uri()] for connection in connections])
)
