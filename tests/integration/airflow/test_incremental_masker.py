"""Incremental registration masks what Airflow's own does, and compiles each secret once."""

import json
import os
import subprocess

import pytest

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module", params=os.environ.get("AIRFLOW_VERSIONS", "3.1.8 3.4.1").split())
def report(request, tmp_path_factory):
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path_factory.mktemp("home"))}
    command = [get_host_bin(request.param) / "python", "-c", SCRIPTS.compare_maskers()]
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


def test_redaction_equals_that_of_airflow_after_each_registration(report):
    assert report["actual"] == report["expected"]
    assert "<***> <***>" in "".join(report["actual"])


def test_registration_by_airflow_keeps_earlier_secrets(report):
    assert report["after_airflow_registration"] == "*** ***"


def test_add_mask_is_restored(report):
    assert report["is_restored"]


def test_relay_compiles_each_secret_once(report):
    assert report["compiled_secret_count"] == 101


def test_longest_secret_is_masked_whole(report):
    assert report["relayed"] == "*** *** *** made0100"
