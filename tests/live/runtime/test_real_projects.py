from pathlib import Path

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, wait_until
from harness.pythons import ensure_other_python
from harness.runs import Run, get_import_errors
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.long


def test_libraries_that_conflict_with_airflow_run_on_another_python(airflow):
    version, _ = ensure_other_python()
    pack_entry_script(ROOT / "examples/warehouse/main.py", airflow.dags / "warehouse", python=version)
    run = Run.trigger_dag(airflow, "warehouse").wait_until_finished()
    assert run.get_xcom("revenue") == {"eu": 17, "us": 5}
    assert run.get_xcom("interpreter") == version
    assert "duckdb.connect()" in airflow.api.get_resource("/dagSources/warehouse")["content"]
    (airflow.dags / "warehouse").unlink()  # Airflow would hash it on each lookup of a stub's bundle


def test_two_versions_of_one_library_run_concurrently(airflow, tmp_path):
    versions = ["1.15.0", "1.16.0"]
    for index, version in enumerate(versions):
        script_block = f'# /// script\n# dependencies = ["six=={version}"]\n# ///\n'
        (tmp_path / "app.py").write_text(script_block + SCRIPTS.serve_six_dag(version=version))
        pack_entry_script(tmp_path / "app.py", airflow.dags / f"six{index}")
    runs = [Run.trigger_dag(airflow, f"six_{version}") for version in versions]
    assert [run.wait_until_finished().get_xcom("wait_for_other_version") for run in runs] == versions


def test_a_bundle_for_another_platform_is_an_import_error(airflow, script):
    pack_entry_script(Path(script("dag = Dag('for_a_mac')")[-1]), airflow.dags / "for_a_mac", platform="macos-aarch64")
    error = wait_until("the import error", lambda: get_import_errors(airflow).get("for_a_mac"))
    assert error.startswith("dagwire: this bundle needs Python")
    assert "darwin-aarch64" in error
