"""The deployment settings that the coordinator passes to a bundle."""

import os
import subprocess

import pytest

from harness.airflow import get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def read_host_variable(home, config_text):
    (home / "airflow.cfg").write_text(config_text)
    command = [get_host_bin("3.4.1") / "python", "-c", SCRIPTS.print_host_variable()]
    return subprocess.check_output(command, env=os.environ | {"AIRFLOW_HOME": str(home)}, text=True).splitlines()[-1]


def test_bundle_receives_a_setting_that_only_airflow_can_resolve(tmp_path, run):
    host_variable = read_host_variable(tmp_path, "[webserver]\nbase_url = http://under-its-old-name.invalid\n")
    assert run(SCRIPTS.define_settings_reader(), env={"_DAGWIRE_HOST": host_variable}).result == [
        "http://under-its-old-name.invalid",
        False,
    ]
    assert '"relays"' not in host_variable


@pytest.mark.parametrize(
    "config_text",
    [
        "[secrets]\nbackend = airflow.secrets.environment_variables.EnvironmentVariablesBackend",
        "[workers]\nstate_store_backend = airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend",
        "[core]\nxcom_backend = airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
    ],
)
def test_any_backend_enables_the_relay(tmp_path, config_text):
    assert '"relays":true' in read_host_variable(tmp_path, config_text)
