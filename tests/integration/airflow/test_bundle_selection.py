"""Bundle selection by dagwire's coordinator, and the fallback to Airflow's coordinator."""

import os
import subprocess

from dagwire.pack.build import pack_entry_script
from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
MANAGER_FACTORY = SCRIPTS.define_manager_factory()


def run_script(source, directory):
    command, environment = (
        [get_host_bin("3.4.1") / "python", "-c", source],
        os.environ | {"AIRFLOW_HOME": str(directory)},
    )
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_index_detects_a_redeploy_and_reports_both_candidate_paths(tmp_path):
    for name in ("one", "two"):
        (entry := tmp_path / f"{name}-project/main.py").parent.mkdir()
        entry.write_text(SCRIPTS.serve_handler(name=name))
        pack_entry_script(entry, entry.with_name(name))
        entry.with_name(name).rename(tmp_path / name)
    output = run_script(SCRIPTS.redeploy_bundles(), tmp_path)
    assert f"{tmp_path}/dags/one and {tmp_path}/dags/sub/two are different builds" in output


def test_missing_private_name_falls_back_to_the_stock_coordinator(tmp_path):
    assert "acts as Airflow's own" in run_script(SCRIPTS.execute_task_without_private_name(), tmp_path)
    run_script(MANAGER_FACTORY + SCRIPTS.create_coordinator_without_private_name(), tmp_path)


def test_worker_creates_the_coordinator_without_importing_its_base_class(tmp_path):
    run_script(MANAGER_FACTORY + SCRIPTS.create_coordinator_without_base_class(), tmp_path)
    output = run_script(MANAGER_FACTORY + SCRIPTS.create_coordinator_with_unknown_option(), tmp_path)
    assert "Cannot instantiate coordinator" in output


def test_dag_importers_recognize_the_classpath_after_lazy_creation(tmp_path):
    run_script(MANAGER_FACTORY + SCRIPTS.build_dag_importers(), tmp_path)


def test_coordinator_can_be_subclassed_before_its_base_class_is_imported(tmp_path):
    run_script(SCRIPTS.subclass_coordinator(), tmp_path)


def test_dag_bundle_is_pinned_to_the_same_version_as_by_the_stock_coordinator(tmp_path):
    run_script(SCRIPTS.compare_pinned_versions(), tmp_path)
