"""The operator's side of the exact form, on the oldest and the newest Airflow."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache

import pytest
from msgspec import Raw

from dagwire.values.encoding.decode import decode_raw
from dagwire.values.exact.encoder import encode_exact
from harness.airflow import ROOT, get_host_bin
from tests.support.scripts import Scripts
from tests.unit.values.exact_samples import SAMPLES, describe_value

SCRIPTS = Scripts(__file__)
on_each_airflow = pytest.mark.parametrize("version", ["3.1.8", "3.4.1"])


@cache
def run_exchanges(version):
    command = [get_host_bin(version) / "python", ROOT / "tests/support/in_airflow/exchange_values.py"]
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"AIRFLOW_HOME": home, "PYTHONPATH": str(ROOT)}
        output = subprocess.check_output(command, env=environment, input=bytes(encode_exact(SAMPLES, "rows")))
    return json.loads(output.splitlines()[-1])


@on_each_airflow
@pytest.mark.parametrize("direction", ["arguments", "results"])
def test_samples_keep_their_types(version, direction):
    assert run_exchanges(version)[f"changed {direction}"] == []


def test_samples_pass_from_an_older_python():
    raw = Raw(bytes.fromhex(run_exchanges("3.1.8")["encoded samples"]))
    assert describe_value(decode_raw(raw, "rows")) == describe_value(SAMPLES)


def test_samples_pass_to_an_older_python():
    assert run_exchanges("3.1.8")["received samples"]


@on_each_airflow
def test_assets_arrive_equal(version):
    assert run_exchanges(version)["assets are equal"]


@on_each_airflow
def test_object_storage_path_keeps_its_connection_and_options(version):
    assert run_exchanges(version)["path"] == ["ObjectStoragePath", "file://files@/sales/a.csv", True]


def test_lazy_proxy_arrives_as_its_value():
    assert run_exchanges("3.4.1")["proxy"]


def test_malformed_stored_blob_is_refused():
    assert run_exchanges("3.4.1")["malformed blob"].startswith("rows has a key that dagwire reserves")


def test_airflow_gets_a_real_frame_if_it_has_pandas():
    assert run_exchanges("3.4.1")["frame is real"]


def test_frame_passes_between_inline_tasks_if_airflow_lacks_pandas():
    assert run_exchanges("3.4.1")["frame passes without pandas"]


def test_arrays_pass_between_inline_tasks():
    assert run_exchanges("3.4.1")["arrays pass"]


def test_airflow_gets_a_real_array_if_no_dagwire_task_is_downstream():
    assert run_exchanges("3.4.1")["array for a stock task"] == "ndarray"


def test_array_for_a_stock_task_is_refused_if_airflow_lacks_numpy():
    assert "cannot store for 'stock'. Return its tolist()" in run_exchanges("3.4.1")["array without numpy"]


def test_array_that_a_task_maps_over_is_refused():
    assert "need a list or a dict" in run_exchanges("3.4.1")["mapped array"]


def test_frames_pass_to_and_from_an_environment_without_pyarrow():
    source = SCRIPTS.exchange_frames_without_pyarrow(encoded_frame=run_exchanges("3.4.1")["object frame"])
    subprocess.run([sys.executable, "-c", source], check=True)
