"""The operator's error for a bundle of release 0.1.0."""

import os
import shutil
import subprocess

import pytest

from harness.airflow import get_host_bin
from tests.live.operator.packed import BUNDLE_SOURCES, pack_with_first_release
from tests.support.scripts import Scripts

pytestmark = pytest.mark.old_release

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def old_bundle(tmp_path_factory):
    entry = shutil.copy(BUNDLE_SOURCES / "first_release.py", tmp_path_factory.mktemp("project"))
    path = tmp_path_factory.mktemp("dags") / "old"
    pack_with_first_release(entry, path, tmp_path_factory.mktemp("release"))
    return path


@pytest.mark.parametrize("build_source", [SCRIPTS.parse_task, SCRIPTS.start_process], ids=["parse", "run"])
def test_operator_rejects_a_bundle_of_the_first_release(old_bundle, build_source, tmp_path):
    command = [get_host_bin("3.4.1") / "python", "-c", build_source(path=str(old_bundle))]
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert f"the bundle {old_bundle} was packed by dagwire 0.1.0" in result.stderr
    assert "Pack it again" in result.stderr
