"""Which differences between two tasks give them different fork servers."""

import json
import os
import subprocess
import sys

import pytest

from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.warm import server_key
from tests.support.scripts import Scripts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fork servers run only on Linux")
requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
LAUNCH_SPEC = LaunchSpec([], "app", {"HOME": "/home/a"}, server=ServerSpec("environment"))


def compute_key(salt=b"salt", **changes):
    return server_key.compute_server_key(LAUNCH_SPEC._replace(**changes), salt)


@pytest.fixture(scope="module")
def keys_by_change(tmp_path_factory):
    directory = tmp_path_factory.mktemp("private")  # the other user cannot enter it
    output = subprocess.check_output([sys.executable, "-c", Scripts(__file__).print_keys()], cwd=directory)
    return dict(map(json.loads, output.splitlines()))


@pytest.mark.parametrize("change", ["session", "process group", "signal handler"])
def test_state_that_a_direct_start_resets_is_not_in_the_key(keys_by_change, change):
    assert keys_by_change[change] == keys_by_change["nothing"]


@pytest.mark.parametrize(
    "change",
    [
        *("ignored signal", "blocked signal", "umask", "niceness", "scheduler", "limit", "directory", "oom_score_adj"),
        pytest.param("groups", marks=requires_root),
        pytest.param("user", marks=requires_root),
    ],
)
def test_inherited_state_is_in_the_key(keys_by_change, change):
    assert keys_by_change[change] != keys_by_change["nothing"]


@requires_root
def test_unprivileged_hosts_that_are_not_dumpable_share_a_key(keys_by_change):
    assert keys_by_change["same user"] == keys_by_change["user"]


@pytest.mark.parametrize(
    "name", ["AIRFLOW_CTX_TASK_ID", "_AIRFLOW__STARTUP_MSG", "__AIRFLOW_SUPERVISOR_FD", "TRACEPARENT"]
)
def test_task_variable_is_not_in_the_key(name):
    assert compute_key(environment={"HOME": "/home/a", name: "1"}) == compute_key()


@pytest.mark.parametrize(
    "changes",
    [
        {"environment": {"HOME": "/home/b"}},
        {"environment": {"HOME": "/home/a", "_AIRFLOW__CURRENT_TEAM_NAME": "sales"}},
        {"server": ServerSpec("environment", ("numpy",))},
        {"salt": b"other"},
    ],
)
def test_key_depends_on(changes):
    assert compute_key(**changes) != compute_key()


def test_consecutive_pods_with_one_namespace_number_have_different_keys(monkeypatch):
    first_key = compute_key()
    monkeypatch.setattr(server_key, "read_start_time", lambda pid: 2**40)
    assert compute_key() != first_key
