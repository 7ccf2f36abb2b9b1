"""The recorded message exchanges in fixtures/, which `FakeSupervisor` replays."""

import json
import sys
from datetime import datetime

from harness.airflow import ROOT
from tests.support.peer import encode_frame

FIXTURE_NAMES = sorted(path.stem for path in (ROOT / "fixtures").glob("*.json"))
BUNDLE_COMMAND = [sys.executable, "-m", "dagwire.runtime", str(ROOT / "fixtures/bundle.py")]


def load_fixture(name):
    def decode_timestamp(data):
        return datetime.fromisoformat(data["$timestamp"]) if "$timestamp" in data else data

    return json.loads((ROOT / f"fixtures/{name}.json").read_text(), object_hook=decode_timestamp)


def receive_recorded_request(peer):
    """Return the next request from `peer`. Acknowledge and skip MaskSecret requests, because fixtures omit them."""
    while (received := peer.receive_request()) and received[1]["type"] == "MaskSecret":
        peer.send_bytes(encode_frame(received[0], None, None))
    return received
