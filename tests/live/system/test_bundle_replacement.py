"""60 replacements of a bundle while its tasks start on live Airflow."""

import shutil
import time
from collections import Counter

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, get_host_bin
from harness.runs import Run, get_import_errors, wait_for_dag
from tests.support.coordinators import DAGWIRE_COORDINATOR, build_airflow_options
from tests.support.scripts import Scripts

pytestmark = pytest.mark.soak

SCRIPTS = Scripts(__file__)
SWAP_COUNT = 60
TASK_COUNT = 16
DECORATORS = {"stubs": ("stub", {"queue": "dagwire"}), "operator": ("dagwire", {"bundle": "handlers"})}
BUNDLES, BUILDS = ("native", "handlers"), ("first", "second")


@pytest.fixture(scope="module")
def builds_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("builds")
    for name in BUNDLES:
        for build in BUILDS:
            (project := directory / f"{name}-{build}").mkdir()
            source = SCRIPTS.serve_build(build_name=build, is_native=name == "native", task_count=TASK_COUNT)
            (project / "app.py").write_text(source)
            pack_entry_script(project / "app.py", directory / build / name)
    return directory


@pytest.mark.timeout(3600)
def test_no_task_fails_while_its_bundle_is_replaced(coordinator, builds_directory, tmp_path):
    airflow = Airflow(tmp_path / "home", **build_airflow_options(coordinator, {}, get_host_bin("3.4.1")))
    swap_count = 0

    def deploy_next_build():
        nonlocal swap_count
        for name in BUNDLES:
            shutil.copy(builds_directory / BUILDS[swap_count % 2] / name, tmp_path / "next")
            (tmp_path / "next").replace(airflow.dags / name)
        swap_count += 1

    deploy_next_build()
    dag_ids = ["native", "stubs", *(["operator"] if coordinator == DAGWIRE_COORDINATOR else [])]
    for dag_id in dag_ids[1:]:
        decorator_name, options = DECORATORS[dag_id]
        source = SCRIPTS.define_stock_dag(
            dag_id=dag_id, task_count=TASK_COUNT, decorator_name=decorator_name, options=options
        )
        (airflow.dags / f"{dag_id}_dag.py").write_text(source)
    with airflow:
        for dag_id in dag_ids:
            wait_for_dag(airflow, dag_id)
        assert get_import_errors(airflow) == {}
        assert len(list((airflow.home / "dagwire-cache").glob("app.*"))) == 1  # `handlers` was parsed, not unpacked
        for dag_id in dag_ids:
            swap_count, runs = 0, []
            while swap_count < SWAP_COUNT:
                runs.append(run := Run.trigger_dag(airflow, dag_id))
                while run.state not in ("success", "failed"):
                    for _ in range(20):
                        deploy_next_build()
                        time.sleep(0.05)
            states = Counter(state for run in runs for state in run.get_task_states().values())
            print(f"\n{dag_id}: {swap_count} swaps, {dict(states)}")
            assert states == {"success": TASK_COUNT * len(runs)}
            builds = {value for run in runs for (_, key), value in run.get_xcoms().items() if key == "return_value"}
            assert builds == set(BUILDS)
        assert get_import_errors(airflow) == {}
