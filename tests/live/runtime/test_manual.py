"""The manual's steps from an empty directory to a successful run."""

import os
import subprocess

import pytest

from harness.airflow import ROOT, Airflow, kill_process_tree
from harness.runs import Run
from tests.support.docs import PATH_WITH_DAGWIRE, extract_code_blocks, run_shell

pytestmark = pytest.mark.smoke


def test_the_manuals_steps_produce_a_successful_run(tmp_path):
    (_, pack_commands), (_, start_commands) = extract_code_blocks(ROOT / "docs/deploying.md")[:2]
    run_shell(pack_commands, tmp_path)
    (tmp_path / "airflow-env").symlink_to(ROOT / ".venv-airflow")
    airflow = Airflow(tmp_path / "airflow")
    # The only settings added to the manual's: a free port, no login, and a separate cache.
    variable_suffixes = ("API__PORT", "EXECUTION_API_SERVER_URL", "ALL_ADMINS", "PAUSED_AT_CREATION", "DAGWIRE_CACHE")
    settings = {name: value for name, value in airflow.environment.items() if name.endswith(variable_suffixes)}
    with subprocess.Popen(
        ["sh", "-ec", f"{start_commands}\nwait"],
        cwd=tmp_path,
        env=os.environ | PATH_WITH_DAGWIRE | settings,
        stdout=subprocess.DEVNULL,
    ) as shell:
        try:
            airflow.wait_for_api()
            assert Run.trigger_dag(airflow, "shop").wait_until_finished().get_xcom("total") == 6
        finally:
            kill_process_tree(shell, graceful=False)
