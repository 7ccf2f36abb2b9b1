"""The relay's replies to Variable and Connection lookups, on the oldest and the newest Airflow."""

import json
import os
import subprocess

import pytest

from harness.airflow import ROOT, get_host_bin


@pytest.fixture(scope="module", params=["3.1.8", "3.4.1"])
def lookup_replies(request, tmp_path_factory):
    """The replies to `GetVariable` and `GetConnection`, by key."""
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path_factory.mktemp("airflow")),
        "AIRFLOW__WORKERS__SECRETS_BACKEND": "__main__.ScriptedBackend",
    }
    command = [get_host_bin(request.param) / "python", ROOT / "tests/support/in_airflow/relay_lookups.py"]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


def test_missing_key_returns_a_not_found_error(lookup_replies):
    assert [reply["error"] for reply in lookup_replies["missing"]] == ["VARIABLE_NOT_FOUND", "CONNECTION_NOT_FOUND"]


def test_api_error_is_relayed_unchanged(lookup_replies):
    for reply in lookup_replies["api_down"]:
        assert reply["error"] == "API_SERVER_ERROR"
        assert reply["detail"] == {"status_code": 503}
    assert [reply["error"] for reply in lookup_replies["api_refuses"]] == ["GENERIC_ERROR"] * 2


def test_backend_failure_is_an_error_without_the_backends_message(lookup_replies):
    for reply in lookup_replies["backend_down"]:
        assert "NOT_FOUND" not in str(reply)
        assert "made-up-secret" not in str(reply)
        assert "'backend_down' failed: ScriptedBackend raised ConnectionError" in reply["detail"]["message"]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("in_backend", ["backend value", "host"]),
        ("in_api", ["API value", "api-host"]),
        ("backend_down_in_api", ["API value", "api-host"]),
    ],
)
def test_lookup_returns_the_value_of_the_first_backend_with_the_key(lookup_replies, key, expected):
    variable, connection = lookup_replies[key]
    assert [variable["value"], connection["host"]] == expected


def test_unencodable_value_returns_an_error_that_includes_the_key(lookup_replies):
    for reply in lookup_replies["surrogate"]:
        assert "for 'surrogate' cannot be encoded" in reply["detail"]["message"]
    assert "GetVariable for 'not_json' failed" in lookup_replies["not_json"][0]["detail"]["message"]
