import os
import subprocess

import pytest

from harness.airflow import wait_until
from harness.runs import Run
from tests.support.coordinators import DAGWIRE_COORDINATOR
from tests.support.hooks import EXPECTED_HOOK_RESULTS, pack_hooks_bundle, serve_hook_targets
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.long

STOCK_DAG = SCRIPTS.define_operator_dag()


def test_hooks_use_airflows_connections(airflow, coordinator, tmp_path_factory, postgres, s3, http_mock, request):
    with serve_hook_targets(postgres, s3, http_mock) as (connections, get_alerts):
        for conn_id, fields in connections.items():
            airflow.api.send_request("POST", "/connections", {"connection_id": conn_id, **fields})
        airflow.api.send_request("POST", "/variables", {"key": "region", "value": "north"})
        bundle = pack_hooks_bundle(tmp_path_factory)
        # On a busy machine, unpacking and compiling the bundle would exceed Airflow's parse timeout.
        subprocess.run([bundle, "--airflow-metadata"], env=airflow.environment, check=True, capture_output=True)
        os.link(bundle, airflow.dags / "hooks")
        request.addfinalizer((airflow.dags / "hooks").unlink)  # Airflow would hash it on each bundle lookup
        run = Run.trigger_dag(airflow, "hooks")
        if coordinator == DAGWIRE_COORDINATOR:  # only that Airflow has dagwire installed
            (airflow.dags / "hooks_dag.py").write_text(STOCK_DAG)
            request.addfinalizer((airflow.dags / "hooks_dag.py").unlink)
            operator_run = Run.trigger_dag(airflow, "hooks_by_operator").wait_until_finished()
            assert operator_run.get_xcom("query") == 42, operator_run.read_log("query")
            assert operator_run.get_task_states()["skip"] == "skipped", operator_run.read_log("query")
        assert run.wait_until_finished().get_task_states() == {
            "reach": "success",
            "skips": "skipped",
            "fails": "failed",
        }, run.read_log("reach")
        slack_message, _ = wait_until("the alerts", lambda: len(get_alerts()) == 2 and get_alerts(), 60)
    assert run.get_xcom("reach") == EXPECTED_HOOK_RESULTS
    assert "Signed with *** and ***" in run.read_log("reach")
    assert slack_message.startswith(
        f"hooks.fails is failed in north: bad rows {airflow.url}/dags/hooks/runs/{run.run_id}"
    )
