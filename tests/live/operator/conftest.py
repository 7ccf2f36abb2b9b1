"""One Airflow for each version."""

import os

import pytest

from harness.airflow import find_free_port
from tests.live.operator.deployment import Deployment
from tests.live.operator.packed import pack_bundles

VERSIONS = os.environ.get("AIRFLOW_VERSIONS", "3.1.8 3.4.1").split()
VERSION_PARAMETERS = [*(pytest.param(version, marks=pytest.mark.long) for version in VERSIONS[:-1]), VERSIONS[-1]]


@pytest.fixture(scope="package")
def packed_bundle_directory(tmp_path_factory):
    bundle_directory = tmp_path_factory.mktemp("packed")
    pack_bundles(bundle_directory, tmp_path_factory.mktemp("packing"))
    return bundle_directory


@pytest.fixture(scope="package", params=VERSION_PARAMETERS)
def airflow(request, packed_bundle_directory, tmp_path_factory):
    port = find_free_port()
    airflow = Deployment(
        tmp_path_factory.mktemp(f"airflow-{request.param}-"), request.param, packed_bundle_directory, port
    )
    airflow.mailbox.start_server(port, request)
    with airflow:
        yield airflow
