"""Airflow selects any bundle that declares a stub's Dag, so a second build must be rejected."""

import json
import shutil

import pytest

from dagwire.pack.build import pack_entry_script
from dagwire.pack.errors import PackError
from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def bundle_paths(tmp_path_factory):
    paths = {}
    for name, dag_id in {"old": "d", "new": "d", "unrelated": "other"}.items():
        entry = tmp_path_factory.mktemp(name) / "app.py"
        entry.write_text(SCRIPTS.serve_handler(dag_id=dag_id, build_name=name))
        pack_entry_script(entry, paths.setdefault(name, entry.parent / "out/app"))
    return paths


@pytest.mark.parametrize(
    ("name", "other_build", "should_run"),
    [
        *(
            (name, "new", False)
            for name in ("sales.bak", "sales~", "sales-old", "v1", "Copy of sales", "sales (1)", ".sales.Xy1z")
        ),
        ("sales.old", None, False),
        ("sales.next", "old", True),
        ("sales_eu", "unrelated", True),
    ],
)
def test_stale_copy_is_rejected(bundle_paths, tmp_path, name, other_build, should_run):
    if other_build:
        shutil.copy(bundle_paths[other_build], tmp_path / "sales")
    transcript = run_bundle([shutil.copy(bundle_paths["old"], tmp_path / name)], build_startup())
    assert transcript.result == "old" if should_run else f"Airflow picked {tmp_path / name}" in transcript.failure


LOCAL_BUNDLE = {"name": "team", "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle"}
GIT_BUNDLE = {"name": "team", "classpath": "airflow.providers.git.bundles.git.GitDagBundle"}


@pytest.mark.parametrize(
    ("config", "chosen_path", "other_path", "is_rejected"),
    [
        (None, "dags/archive/2026/sales", "dags/sales", True),
        (None, "dags/sales", "dags/archive/2026/sales", True),
        (None, "dags/archive/sales", "dags/current/sales", True),
        (None, "dags/sales", "dist/sales", False),
        (LOCAL_BUNDLE | {"kwargs": {"path": "~/team"}}, "team/old/sales", "team/new/sales", True),
        (GIT_BUNDLE, "storage/team/versions/b2/old/sales", "storage/team/versions/b2/sales", True),
        (GIT_BUNDLE, "storage/team/versions/b2/sales", "storage/team/versions/a1/sales", False),
    ],
)
def test_second_build_anywhere_in_the_dag_bundle_is_rejected(
    bundle_paths, tmp_path, config, chosen_path, other_path, is_rejected
):
    for name, path in {"old": tmp_path / chosen_path, "new": tmp_path / other_path}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(bundle_paths[name], path)
    environment = {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(tmp_path / "storage"),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([config] if config else []).replace(
            "~", str(tmp_path)
        ),
    }
    transcript = run_bundle([tmp_path / chosen_path], build_startup(), env=environment)
    assert (
        f"{tmp_path / other_path} is another build" in transcript.failure if is_rejected else transcript.result == "old"
    )


def test_second_build_behind_a_symbolic_link_is_rejected(bundle_paths, tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/cycle").symlink_to(tmp_path / "dags")
    for name in ("old", "new"):
        (tmp_path / "dags" / name).symlink_to(bundle_paths[name].parent)
    transcript = run_bundle([bundle_paths["old"]], build_startup(), env={"AIRFLOW_HOME": str(tmp_path)})
    assert f"{tmp_path}/dags/new/app is another build" in transcript.failure


def test_pack_rejects_a_second_bundle_for_a_dag(bundle_paths, tmp_path):
    entry = bundle_paths["new"].parent.with_name("app.py")
    shutil.copy(bundle_paths["unrelated"], tmp_path / "other")
    shutil.copy(bundle_paths["old"], tmp_path / "sales.bak")
    with pytest.raises(PackError, match=r"sales\.bak answers for Dag 'd' too"):
        pack_entry_script(entry, tmp_path / "sales")
    (tmp_path / "sales.bak").rename(tmp_path / "sales")
    pack_entry_script(entry, tmp_path / "sales")
    assert run_bundle([tmp_path / "sales"], build_startup()).result == "new"
