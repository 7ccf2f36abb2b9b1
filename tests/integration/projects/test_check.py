"""Detection of differences and network access by the comparison in check.py."""

import os
import socket
import subprocess
import sys

import pytest

from tests.integration.projects.check import APP_DIRECTORY, find_differences, read_report
from tests.support.scripts import Scripts

LIBRARY = {"name": "shop", "version": "1", "files": {"share/shop": "abc"}, "entry_points": [["group", "name", "shop"]]}
MSGSPEC = {"name": "msgspec", "version": "1", "files": {}, "entry_points": []}


@pytest.mark.parametrize("change", [{"version": "2"}, {"files": {"share/shop": "missing"}}, {"entry_points": []}])
def test_find_differences_reports_a_changed_distribution(change):
    assert find_differences([LIBRARY], [LIBRARY | change])


def test_find_differences_ignores_only_an_added_msgspec():
    assert not find_differences([LIBRARY], [LIBRARY, MSGSPEC])
    assert find_differences([], [LIBRARY])
    assert find_differences([MSGSPEC], [MSGSPEC | {"version": "2"}])


def test_a_socket_connection_is_blocked_and_fails_the_check(tmp_path):
    env = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(APP_DIRECTORY / "guard")}
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = Scripts(__file__).connect_to_server(address=server.getsockname())
        process = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=False)
    assert "must work offline" in process.stderr
    with pytest.raises(AssertionError, match=r"socket\.connect"):
        read_report(tmp_path)
