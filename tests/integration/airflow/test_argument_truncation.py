"""Argument truncation, which applies only to the fields serialized for the Rendered Templates tab."""

import os
import subprocess

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def test_arguments_are_not_truncated_after_rendering(tmp_path):
    variables = {"AIRFLOW_HOME": str(tmp_path), "_AIRFLOW_PARSING_CONTEXT_TASK_ID": "another_task"}
    subprocess.run(
        [get_host_bin("3.4.1") / "python", "-c", SCRIPTS.serialize_rendered_fields()],
        env=os.environ | variables,
        check=True,
    )
