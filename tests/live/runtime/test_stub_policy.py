import pytest

from harness.airflow import wait_until
from harness.runs import get_import_errors
from tests.support.coordinators import DAGWIRE_COORDINATOR

pytestmark = pytest.mark.parametrize("coordinator", [DAGWIRE_COORDINATOR], indirect=True, scope="session")


def test_stub_timeout_missing_from_the_handler_causes_an_import_error(airflow):
    error = wait_until("the import error", lambda: get_import_errors(airflow).get("stock/stub_timeout.py"))
    assert "would lose `execution_timeout`. Give it to the TaskHandler too" in error
    assert airflow.api.find_resource("/dags/stub_timeout") is None
