"""The stored form of a model's unset fields, on the oldest and the newest Airflow."""

import json
import os
import subprocess

import pytest

from harness.airflow import ROOT, get_host_bin


@pytest.mark.parametrize("version", ["3.1.8", "3.4.1"])
def test_tags_are_not_inline_if_a_stock_task_is_downstream(version, tmp_path):
    command = [get_host_bin(version) / "python", ROOT / "tests/support/in_airflow/store_tags.py"]
    output = subprocess.check_output(command, env=os.environ | {"AIRFLOW_HOME": str(tmp_path)}, text=True)
    stored = json.loads(output.splitlines()[-1])
    assert stored["empty"] == {"email": None, "__dagwire_unset__": ["email"]}
    assert stored["stock"] == {"__type": "dict", "__var": {"email": None}, "__dagwire_unset__": ["email"]}
