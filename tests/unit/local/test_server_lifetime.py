"""A local run shares no fork server that could be stale, and leaves none that no later command can use."""

import pytest

from dagwire.local.bundle_process import prepare_launch_spec
from dagwire.local.database import InMemoryDatabase


@pytest.fixture
def launch_spec_builder(tmp_path):
    def build_launch_spec():
        (script := tmp_path / "app.py").write_text("")
        with prepare_launch_spec(script, InMemoryDatabase({}, {}), print) as launch_spec:
            return launch_spec

    return build_launch_spec


def test_each_run_of_a_script_has_its_own_server(launch_spec_builder):
    assert launch_spec_builder().server != launch_spec_builder().server


@pytest.mark.parametrize(("configured_seconds", "expected_seconds"), [("", 3), ("900", 3), ("0.5", 0.5), ("0", 0)])
def test_server_of_a_script_has_a_short_idle_timeout(
    launch_spec_builder, monkeypatch, configured_seconds, expected_seconds
):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setenv("DAGWIRE_SERVER_IDLE", configured_seconds)
    assert float(launch_spec_builder().environment["DAGWIRE_SERVER_IDLE"]) == expected_seconds
