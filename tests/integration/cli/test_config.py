import json

import pytest
import yaml

from harness.airflow import COORDINATORS, DAGWIRE_COORDINATOR_SETTINGS
from tests.support.cli import run_cli

pytestmark = pytest.mark.smoke


def test_the_handlers_in_option_sets_the_task_handler_bundle_name():
    values = yaml.safe_load(run_cli("config", "--format", "helm", "--handlers-in", "large").stdout)
    expected = COORDINATORS["dagwire"] | {"kwargs": {"task_handler_bundle_name": "large"}}
    assert json.loads(values["config"]["sdk"]["coordinators"]) == {"dagwire": expected}


def test_the_coordinator_option_selects_dagwires_coordinator():
    assert (
        DAGWIRE_COORDINATOR_SETTINGS["AIRFLOW__SDK__COORDINATORS"]
        in run_cli("config", "--coordinator", "dagwire").stdout
    )
