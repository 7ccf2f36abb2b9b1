"""dagwire's coordinator on an Airflow with all three worker-side backends and a mail server."""

import shutil
from pathlib import Path

import pytest

from benchmarks.foreign import add_floor
from dagwire.pack.build import pack_entry_script
from harness.airflow import DAGWIRE_COORDINATOR_SETTINGS, Airflow, find_free_port, get_host_bin, wait_until
from harness.runs import Run
from tests.live.operator.deployment import Mailbox, is_in_backend, resolve_xcom, write_configuration
from tests.live.operator.packed import pack_with_first_release
from tests.support.frames import (
    EXPECTED_POLARS_RESULT,
    EXPECTED_UNPACK_RESULT,
    PARCEL_SOURCE,
    SALES_SOURCE,
    SITE_PACKAGES_SOURCE,
    STUBS_SOURCE,
)
from tests.support.scripts import Scripts

pytestmark = pytest.mark.old_release

DEPLOYED_SOURCES = Path(__file__).with_name("deployed")
SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def airflow(request, tmp_path_factory):
    home, port = tmp_path_factory.mktemp("airflow"), find_free_port()
    secrets = {"AIRFLOW__API_AUTH__JWT_SECRET": "made-up" * 10, "AIRFLOW__CORE__FERNET_KEY": ""}
    airflow = Airflow(home, DAGWIRE_COORDINATOR_SETTINGS | secrets, triggerer=True, bin=get_host_bin("3.4.1"))
    write_configuration(home, port)
    airflow.mailbox = Mailbox()
    pack_entry_script(
        Path(shutil.copy(DEPLOYED_SOURCES / "alerts.py", tmp_path_factory.mktemp("project"))), airflow.dags / "alerts"
    )
    shutil.copy(DEPLOYED_SOURCES / "stock_dag.py", airflow.dags)
    faults_script = Path(shutil.copy(DEPLOYED_SOURCES / "process_faults.py", tmp_path_factory.mktemp("faults")))
    pack_entry_script(faults_script, airflow.dags / "process_faults")
    add_floor(airflow)
    (frames_entry := tmp_path_factory.mktemp("frames") / "app.py").write_text(
        SITE_PACKAGES_SOURCE + SALES_SOURCE + PARCEL_SOURCE + SCRIPTS.serve_dataframe_bundle()
    )
    pack_entry_script(frames_entry, airflow.dags / "frames")
    (airflow.dags / "frames_dag.py").write_text(SALES_SOURCE + STUBS_SOURCE + SCRIPTS.define_dataframe_dag())
    (old_entry := tmp_path_factory.mktemp("old") / "old.py").write_text(SCRIPTS.serve_old_bundle())
    pack_with_first_release(old_entry, airflow.dags / "old", tmp_path_factory.mktemp("release"))
    airflow.mailbox.start_server(port, request)
    with airflow:
        yield airflow


@pytest.fixture(scope="module")
def runs_by_dag_id(airflow):
    return {
        run.dag_id: run.wait_until_finished()
        for run in [Run.trigger_dag(airflow, dag_id) for dag_id in ("native", "stock", "floor", "old", "frames")]
    }


def test_native_task_uses_the_secrets_and_state_backends(airflow, runs_by_dag_id):
    assert resolve_xcom(runs_by_dag_id["native"].get_xcom("backends")) == ["teal", "db.invalid", 200]
    assert any(path.is_file() for path in (airflow.home / "state").rglob("*"))


def test_a_task_maps_over_a_list_in_the_xcom_backend(runs_by_dag_id):
    assert is_in_backend(runs_by_dag_id["native"].get_xcom("words"))
    assert [runs_by_dag_id["native"].get_xcom("length", map_index=index) for index in (0, 1)] == [100, 200]


def test_handler_reads_a_stock_tasks_xcom_from_the_backend(runs_by_dag_id):
    assert is_in_backend(runs_by_dag_id["stock"].get_xcom("words"))
    assert runs_by_dag_id["stock"].get_xcom("handled") == ["teal", 100, 200]


def test_frames_arrays_and_bytes_transfer_through_the_backend(runs_by_dag_id):
    run = runs_by_dag_id["frames"]
    assert all(is_in_backend(run.get_xcom(name)) for name in ("build_sales_frame", "swap_frame", "build_payload"))
    assert [run.get_xcom(name) for name in ("is_sales_frame", "inspect_polars_frame", "inspect_payload")] == [
        True,
        EXPECTED_POLARS_RESULT,
        EXPECTED_UNPACK_RESULT,
    ]


def test_branch_skips_tasks_and_deferred_task_resumes_through_the_relay(runs_by_dag_id):
    states = runs_by_dag_id["native"].get_task_states()
    assert [states[name] for name in ("choose", "waits", "passed_over")] == ["success", "success", "skipped"]
    assert runs_by_dag_id["native"].get_xcom("waits") == "teal"


def test_coordinator_runs_a_foreign_executable_and_a_first_release_bundle(runs_by_dag_id):
    assert runs_by_dag_id["floor"].get_task_states() == {"noop": "success"}
    assert runs_by_dag_id["old"].get_xcom("one") == 1


def test_blocked_backend_call_times_out_and_orphan_of_killed_task_is_terminated(airflow):
    native_run, stock_run = [Run.trigger_dag(airflow, dag_id) for dag_id in ("process_faults", "blocked_stock")]
    assert native_run.wait_until_finished().get_task_states() == {"blocked": "failed", "orphaning": "failed"}
    assert stock_run.wait_until_finished().get_task_states() == {"blocked": "failed"}
    assert "AirflowTaskTimeout" in stock_run.read_log("blocked")
    for task_id, reason in {"blocked": "execution_timeout of 10 s", "orphaning": "killed by signal 9"}.items():
        path = airflow.home / f"failure-{task_id}"
        text = wait_until("the callback", lambda path=path: path.exists() and path.read_text(), 30)
        assert text.startswith("teal: ")
        assert reason in text
    assert f"sleep (pid {(airflow.home / 'orphan').read_text()})" in native_run.read_log("orphaning")


def test_dag_parsing_reads_the_secrets_backend(airflow, runs_by_dag_id):
    assert airflow.api.get_resource("/dags/native")["description"] == "teal"


@pytest.mark.parametrize(
    ("name", "task_id", "tries"),
    [("stock", "raises", (1, 2)), ("ours", "raises", (1, 2)), ("killed", "killed", (1, 2)), ("exits", "exits", (2,))],
)
def test_emails_match_those_of_a_stock_task(airflow, runs_by_dag_id, name, task_id, tries):
    expected = [f"{task_id}, try {number}" for number in tries]
    wait_until(f"{expected}", lambda: airflow.mailbox.list_subjects(f"{name}@example.invalid") == expected, 15)


@pytest.mark.parametrize("task_id", ["raises", "killed", "exits"])
def test_callbacks_run_once_per_try_even_after_sigkill(airflow, runs_by_dag_id, task_id):
    assert runs_by_dag_id["native"].get_task_states()[task_id] == "failed"
    assert {"raises": "no rows", "killed": "killed by signal 9", "exits": "with code 3"}[task_id] in runs_by_dag_id[
        "native"
    ].read_log(task_id)
    wait_until("both callbacks", lambda: (airflow.home / f"called-{task_id}").read_text() == "1\n2\n", 15)
