"""A relay in a new interpreter, between a scripted supervisor and a scripted bundle."""

import json
import os
import subprocess
import uuid

import pytest

from harness.airflow import ROOT, get_host_bin
from tests.support.peer import NOW, build_startup

LOOP = {"index": 1, "max_iterations": 2, "terminal_task_id": "t", "terminal_is_mapped": False}
LINK = "http://airflow.invalid/dags/other/runs/r"


@pytest.fixture(scope="module")
def relayed_messages(tmp_path_factory):
    """The requests that reach the supervisor, and the error in each reply to the bundle."""
    home = tmp_path_factory.mktemp("airflow")
    dag_run = dict.fromkeys(["end_date", "data_interval_start", "data_interval_end", "partition_key"])
    dag_run |= {"start_date": NOW, "state": "running", "consumed_asset_events": []}
    first_frame = build_startup(
        dag_run=dag_run, loop=LOOP | {"node_id": "g", "region_id": str(uuid.UUID(int=1)), "trajectory": 1}
    )
    task_id = first_frame["ti"]["dag_version_id"] = first_frame["ti"]["id"]
    first_frame |= {"dag_rel_path": "d", "bundle_info": {"name": "b"}, "start_date": NOW, "sentry_integration": ""}
    set_xcom = {"type": "SetXCom", "dag_id": "d", "run_id": "r", "task_id": "t"}
    requests = [
        set_xcom | {"key": "return_value", "value": 1},
        set_xcom | {"key": "_link_TriggerDagRunLink", "value": LINK},
        {"type": "SucceedTask", "end_date": NOW},
        {"type": "SetTaskStateStore", "ti_id": task_id, "key": "from_callback", "value": 1, "expires_at": None},
    ]
    environment = os.environ | {
        "AIRFLOW_HOME": str(home),
        "PYTHONPATH": str(ROOT / "tests/live/runtime/deployed/backends"),
        "AIRFLOW__CORE__XCOM_BACKEND": "legacy_backend.LegacyBackend",
        "AIRFLOW__STATE_STORE__CLEAR_ON_SUCCESS": "True",
        "AIRFLOW__WORKERS__STATE_STORE_BACKEND": (
            "airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend"
        ),
        "AIRFLOW__COMMON_IO__STATE_STORE_OBJECTSTORAGE_PATH": f"file://{home}/state",
    }
    script = ROOT / "tests/support/in_airflow/spawned_relay.py"
    command = [get_host_bin("3.4.1") / "python", script, json.dumps([first_frame, requests], default=str)]
    return json.loads(subprocess.check_output(command, env=environment, text=True, timeout=120).splitlines()[-1])


def test_xcom_of_a_loop_is_rejected_with_a_legacy_backend(relayed_messages):
    requests, errors = relayed_messages
    assert "Dag 'd' uses a loop, but [core] xcom_backend" in errors[0]["detail"]["message"]
    assert "return_value" not in [request.get("key") for request in requests]


def test_trigger_link_bypasses_the_xcom_backend(relayed_messages):
    assert relayed_messages[0][0]["value"] == LINK


def test_state_is_cleared_after_the_callbacks_requests(relayed_messages):
    request_types = [request["type"] for request in relayed_messages[0]]
    assert request_types[-3:] == ["SucceedTask", "SetTaskStateStore", "ClearTaskStateStore"]
