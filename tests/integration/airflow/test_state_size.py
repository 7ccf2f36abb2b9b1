"""The coordinator's warning for state that is larger than `[state_store] max_value_storage_bytes`."""

import json
import os
import subprocess

from harness.airflow import ROOT, get_host_bin


def test_only_state_above_the_limit_is_logged_and_all_state_is_stored(tmp_path):
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    command = [get_host_bin("3.4.1") / "python", ROOT / "tests/support/in_airflow/store_state.py"]
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    results = json.loads(output.splitlines()[-1])
    warning = "State 'cursor' has 1,001 bytes, and [state_store] max_value_storage_bytes is 1,000"
    assert {case: result["warnings"] for case, result in results.items()} == {
        "above the limit": [warning],
        "at the limit": [],
        "no limit": [],
        "relay": [],
    }
    assert [result["store_count"] for result in results.values()] == [1, 1, 1, 1]
