"""Large bundles in an S3 Dag bundle, with the settings of docs/large-bundles.md and moto's server as S3."""

import configparser
import json
import random
import re
import shutil
import tarfile

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, Airflow, wait_until
from harness.runs import Run, get_import_errors
from tests.support.docs import extract_code_blocks, run_shell
from tests.support.scripts import Scripts

pytestmark = pytest.mark.object_store

SCRIPTS = Scripts(__file__)
BIN_DIRECTORY = ROOT / ".venv-store/bin"
DOCS_PAGE = ROOT / "docs/large-bundles.md"
CODE_BLOCKS = dict(extract_code_blocks(DOCS_PAGE))
DAG_BUNDLES_VARIABLE = "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"
DATA_FILE_SIZE = 120_000_000  # GitHub rejects a file over 100 MiB
NATIVE_SOURCE, HANDLER_SOURCE = SCRIPTS.serve_native_dag(), SCRIPTS.serve_handlers()


class BundleStore:
    """The bucket and prefix that the documentation page uses."""

    def __init__(self, s3):
        self.s3, self.client, self.bucket = s3, s3.create_client(), s3.create_bucket("my-bundles")

    def upload_file(self, file, name, prefix="live/"):
        self.client.upload_file(str(file), self.bucket, prefix + name)

    def delete_file(self, name):
        self.client.delete_object(Bucket=self.bucket, Key=f"live/{name}")

    def count_reads(self, name):
        return self.s3.log.read_text().count(f"GET /{self.bucket}/live/{name} ")


@pytest.fixture(scope="module")
def bundle_store(s3):
    return BundleStore(s3)


@pytest.fixture(scope="module")
def bundle_builder(tmp_path_factory):
    project, output = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("builds")
    (project / "weights.bin").write_bytes(random.Random(0).randbytes(DATA_FILE_SIZE))

    def pack_build(source, name):
        file = output / name / ("model" if source is NATIVE_SOURCE else "sales")
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            (project / "app.py").write_text(SCRIPTS.define_report(build_name=name) + source)
            pack_entry_script(project / "app.py", file)
            assert file.stat().st_size > DATA_FILE_SIZE
        return file

    yield pack_build
    shutil.rmtree(output)


@pytest.fixture(scope="module")
def airflow(bundle_store, bundle_builder, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    run_shell(CODE_BLOCKS["sh"] + "\nenv | grep ^AIRFLOW__SDK__ > settings", home)
    settings = dict(line.split("=", 1) for line in (home / "settings").read_text().splitlines())
    # As a config file, these settings would prevent Airflow from generating the keys that its services share.
    config = configparser.ConfigParser()
    config.read_string(CODE_BLOCKS["ini"])
    settings |= {
        f"AIRFLOW__{section}__{name}".upper(): value for section in config for name, value in config[section].items()
    }
    settings["AIRFLOW_CONN_BUNDLE_STORE"] = json.dumps(bundle_store.s3.connection)
    settings["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = str(home / "downloads")
    settings["AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL"] = "0"  # the harness parses a build only once
    bundle_store.upload_file(bundle_builder(NATIVE_SOURCE, "first"), "model")
    airflow = Airflow(home, settings, bin=BIN_DIRECTORY)
    (airflow.dags / "sales.py").write_text(SCRIPTS.define_stubs())
    with airflow:
        yield airflow
    shutil.rmtree(home / "dagwire-cache")


def wait_for_success(run):
    assert run.wait_until_finished().state == "success", [
        run.read_log(instance["task_id"]) for instance in run.get_task_instances()
    ]
    return run


def run_handler_and_get_build(airflow):
    build, size = wait_for_success(Run.trigger_dag(airflow, "sales")).get_xcom("report")
    assert size == DATA_FILE_SIZE
    return build


def test_native_dag_runs_from_s3_and_running_task_is_unaffected_by_a_new_build(airflow, bundle_store, bundle_builder):
    assert wait_for_success(Run.trigger_dag(airflow, "model")).get_xcom("first") == ["first", DATA_FILE_SIZE]
    assert airflow.api.get_resource("/dags/model")["bundle_name"] == "large"
    read_count = bundle_store.count_reads("model")

    (airflow.home / "holding").unlink()
    (airflow.home / "hold").touch()
    blocked_run = Run.trigger_dag(airflow, "model")
    blocked_run.wait_for_task("first", "success")
    wait_until("the blocking task", (airflow.home / "holding").exists)
    assert bundle_store.count_reads("model") == read_count > 0

    bundle_store.upload_file(bundle_builder(NATIVE_SOURCE, "second"), "model")
    wait_until("the new build's task", lambda: airflow.api.find_resource("/dags/model/tasks/second"))
    (airflow.home / "hold").unlink()
    assert blocked_run.wait_until_finished().get_xcom("hold") == ["first", DATA_FILE_SIZE]
    later_run = wait_for_success(Run.trigger_dag(airflow, "model"))
    assert later_run.get_xcom("second") == later_run.get_xcom("hold") == ["second", DATA_FILE_SIZE]
    assert bundle_store.count_reads("model") == 2 * read_count
    assert get_import_errors(airflow) == {}


def test_stub_resolves_its_handler_in_s3_and_no_task_fails_during_replacement(airflow, bundle_store, bundle_builder):
    bundle_store.upload_file(bundle_builder(HANDLER_SOURCE, "v1"), "sales")
    second = bundle_builder(HANDLER_SOURCE, "v2")
    assert run_handler_and_get_build(airflow) == "v1"
    assert airflow.api.get_resource("/dags/sales")["bundle_name"] == "dags-folder"

    run = Run.trigger_dag(airflow, "crowd")
    wait_until("the first result", lambda: "success" in run.get_task_states().values())
    bundle_store.upload_file(second, "sales")
    assert {build for build, _ in wait_for_success(run).get_xcoms().values()} == {"v1", "v2"}
    assert run_handler_and_get_build(airflow) == "v2"
    assert get_import_errors(airflow) == {}


def test_temporary_download_is_removed_and_not_run(airflow, bundle_store, bundle_builder):
    bundle_store.upload_file(bundle_builder(HANDLER_SOURCE, "v2"), "sales")
    assert run_handler_and_get_build(airflow) == "v2"
    temporary_download = airflow.home / "downloads/large/sales.0aB1c2D3"  # boto3's temporary file name
    shutil.copy(bundle_builder(HANDLER_SOURCE, "v1"), airflow.home / "copy")
    (airflow.home / "copy").rename(temporary_download)
    assert run_handler_and_get_build(airflow) == "v2"
    assert not temporary_download.exists()


def test_a_rebuild_is_downloaded_even_if_the_workers_copy_is_newer(airflow, bundle_store, bundle_builder):
    old, new = bundle_builder(HANDLER_SOURCE, "v2"), bundle_builder(HANDLER_SOURCE, "v1")
    assert old.stat().st_size != new.stat().st_size
    bundle_store.upload_file(old, "sales")
    assert run_handler_and_get_build(airflow) == "v2"
    airflow.stop_service("dag-processor")  # the Dag processor shares the worker's copy
    try:
        bundle_store.upload_file(new, "sales")
        (airflow.home / "downloads/large/sales").touch()  # simulates a download that has just finished
        assert run_handler_and_get_build(airflow) == "v1"
    finally:
        airflow.start_service("dag-processor")


def test_handler_bundle_with_a_backup_file_name_is_rejected(airflow, bundle_store, bundle_builder):
    bundle_store.upload_file(bundle_builder(HANDLER_SOURCE, "v1"), "sales.bak")
    bundle_store.delete_file("sales")  # Airflow's choice between two files depends on the file system
    run = Run.trigger_dag(airflow, "sales").wait_until_finished()
    bundle_store.delete_file("sales.bak")
    assert run.state == "failed"
    assert "sales.bak for Dag 'sales', but by its name it is a copy" in run.read_log("report")


def test_archive_bundle_downloads_every_new_build(airflow, bundle_store, bundle_builder, tmp_path):
    def upload_archive(name):
        with tarfile.open(tmp_path / "live.tar.gz", "w:gz", compresslevel=0) as archive:
            archive.add(bundle_builder(HANDLER_SOURCE, name), "sales")
        bundle_store.upload_file(tmp_path / "live.tar.gz", "live.tar.gz", prefix="")

    archive_config = airflow.environment[DAG_BUNDLES_VARIABLE]
    for old, new in re.findall(r"`([^`]+)`\swith\s`([^`]+)`", DOCS_PAGE.read_text()):
        archive_config = archive_config.replace(old, new)
    upload_archive("v1")
    airflow.stop_service("dag-processor")
    airflow.stop_service("scheduler")
    airflow.start_service("scheduler", settings={DAG_BUNDLES_VARIABLE: archive_config})
    try:
        assert run_handler_and_get_build(airflow) == "v1"
        upload_archive("v2")
        (airflow.home / "downloads/large/dags/sales").touch()
        assert run_handler_and_get_build(airflow) == "v2"
    finally:
        airflow.stop_service("scheduler")
        airflow.start_service("scheduler")
        airflow.start_service("dag-processor")
