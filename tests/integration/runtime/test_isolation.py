"""Process isolation, as for a stock task: no database URL in the environment, and a non-dumpable process."""

import os

import pytest

from dagwire.pack.build import pack_entry_script
from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
DATABASE_URL = "postgresql://airflow:made-up-password@db.invalid/airflow"
VARIABLE_REPLY = {"GetVariable": {"type": "VariableResult", "key": "colour", "value": "made-up-teal"}}


@pytest.fixture(scope="module")
def bundle_path(tmp_path_factory):
    (entry := tmp_path_factory.mktemp("project") / "app.py").write_text(SCRIPTS.report_isolation())
    pack_entry_script(entry, output_path := tmp_path_factory.mktemp("dags") / "app")
    return str(output_path)


@pytest.mark.parametrize("transport", ["tcp", "fd0", "warm"])
def test_task_is_isolated_before_its_script_is_imported(bundle_path, transport):
    environment = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": DATABASE_URL}
    transcript = run_bundle([bundle_path], build_startup(), transport=transport, env=environment)
    assert transcript.result == [0, *["airflow-db-not-allowed:///"] * 3]


def test_local_run_is_not_isolated(bundle_path):
    environment = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": DATABASE_URL, "DAGWIRE_LOCAL": "run"}
    assert run_bundle([bundle_path], build_startup(), env=environment).result == [1, DATABASE_URL, None, DATABASE_URL]


def test_spawned_child_receives_import_time_replies_without_ptrace_capability(script):
    """Drop CAP_SYS_PTRACE, which lets only root read the descriptors of a non-dumpable parent."""
    prefix = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    assert (
        run_bundle([*prefix, *script(SCRIPTS.read_variable_in_spawned_child())], build_startup(), VARIABLE_REPLY).result
        == "made-up-teal"
    )


def test_import_time_replies_require_the_token(run):
    assert run(SCRIPTS.request_import_replies(), answers=VARIABLE_REPLY).result == [False, True]
