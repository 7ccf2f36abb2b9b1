"""Fault injection at each frame between Airflow's supervisor and a runner that relays for a bundle."""

import json
import os
import subprocess

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def fault_cases(tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    (home / "project").mkdir()
    (home / "project/app.py").write_text(SCRIPTS.serve_bundle())
    pack_entry_script(home / "project/app.py", home / "dags/swept")
    (home / "dags/swept.py").write_text(SCRIPTS.define_dag())
    command = [ROOT / ".venv-host-3.4.1/bin/python", ROOT / "tests/support/in_airflow/sweep_relay.py", home]
    subprocess.run(command, env=os.environ | {"AIRFLOW_HOME": str(home), "DAGWIRE_CACHE": str(home / "c")}, check=True)
    return json.loads((home / "cases.json").read_text())


def test_every_call_is_relayed_without_a_fault(fault_cases):
    assert fault_cases[0]["outcomes"] == ["SucceedTask"], fault_cases[0]["output"]
    assert fault_cases[0]["results"] == [["green", "made-up-password", 10]]
    assert {"GetVariable", "GetConnection", "MaskSecret", "GetXCom", "GetDagRunState"} <= set(fault_cases[0]["types"])


def test_fault_at_any_frame_leaks_no_process_and_reports_no_false_success(fault_cases):
    for case in fault_cases:
        assert len(case["outcomes"]) <= 1, case
        assert case["survivors"] == [], case
        if case["outcomes"] == ["SucceedTask"]:
            assert "finished" in case["notes"], case
            assert case["results"] == fault_cases[0]["results"], case
        if "began" in case["notes"] and case["fault"] != "kill the bundle":
            assert "cleaned" in case["notes"], case


def test_fault_during_the_handler_stops_the_handler(fault_cases):
    mid_handler_cases = [case for case in fault_cases if case["at"] == fault_cases[0]["types"].index("GetXCom")]
    assert len(mid_handler_cases) == 7
    for case in mid_handler_cases:
        assert "finished" not in case["notes"], case
        assert case["outcomes"] != ["SucceedTask"], case
