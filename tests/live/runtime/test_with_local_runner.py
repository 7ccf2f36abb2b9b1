"""The same packed bundles, run on live Airflow and by the local runner."""

import json
from datetime import datetime

import pytest
from msgspec import Raw, msgpack

from dagwire.pack.build import pack_entry_script
from dagwire.testing import Kit
from dagwire.values.encoding.decode import decode_raw
from harness.airflow import ROOT
from tests.support.cli import run_dag_as_json
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.long

DATE = "2026-05-06T07:08:09+00:00"
BUNDLES = {f"random_{seed}": "random_graphs" for seed in range(8)}
BUNDLES |= dict.fromkeys(["branching", "gates", "cleanup", "lenient_teardown", "strict_teardown", "grouped"], "control")
BUNDLES |= dict.fromkeys(["ours_mapping", "ours_groups", "ours_waiting", "ours_loops"], "parity")
BUNDLES |= {"outcomes": "basics", "etl": "etl", "orders": "orders"}
RUNS = {dag_id: {"logical_date": DATE} for dag_id in BUNDLES}


def prepare_airflow(airflow):
    for name in ("etl", "orders"):
        pack_entry_script(ROOT / f"examples/{name}/{name}.py", airflow.dags / name)


@pytest.mark.parametrize("dag_id", BUNDLES)
def test_local_states_and_xcoms_equal_those_of_live_airflow(finished_run, airflow, dag_id):
    live_run = finished_run(dag_id)
    local_run = Kit(logical_date=datetime.fromisoformat(DATE)).run_dag(airflow.dags / BUNDLES[dag_id], dag_id)
    assert local_run.state == live_run.state
    if dag_id == "ours_loops":  # Airflow's API shows the iterations under one name
        states = sorted((name.partition("#")[0].partition("[")[0], state) for name, state in local_run.states.items())
        assert states == sorted((instance["task_id"], instance["state"]) for instance in live_run.get_task_instances())
        assert local_run.values["passes"] == live_run.get_xcom("passes")
        return
    assert local_run.states == live_run.get_task_states()
    live_xcoms = {
        address: decode_raw(Raw(msgpack.encode(value)), "") for address, value in live_run.get_xcoms().items()
    }
    local_xcoms = {(name, key): value for name, task in local_run.tasks.items() for key, value in task.xcoms.items()}
    assert local_xcoms.keys() == live_xcoms.keys()
    assert all(
        local_xcoms[address] == live_xcoms[address]
        for address in local_xcoms
        if address[0] != "report" or dag_id != "etl"
    )


def test_the_local_runner_reads_airflows_export_files(airflow, script, tmp_path):
    extra = json.dumps({"nested": {"a": 1}})
    airflow.api.send_request(
        "POST", "/connections", {"connection_id": "out", "conn_type": "http", "host": "h", "port": 1, "extra": extra}
    )
    for key, value, description in [
        ("out_a", '{"value": 1}', None),
        ("out_b", '"quoted"', "described"),
        ("out_c", "7", None),
    ]:
        airflow.api.send_request("POST", "/variables", {"key": key, "value": value, "description": description})
    source = SCRIPTS.read_exported_values()
    airflow.run_command("variables", "export", str(tmp_path / "v.json"))
    for name in ("c.json", "c.yaml", "c.env"):
        airflow.run_command("connections", "export", str(tmp_path / name))
        _, tasks = run_dag_as_json(
            script(source)[-1], "--task", "t", "--variables", tmp_path / "v.json", "--connections", tmp_path / name
        )
        assert tasks["t"]["return_value"] == [1, {"nested": {"a": 1}}, {"value": 1}, "quoted", 7]
