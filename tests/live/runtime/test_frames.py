"""Dataframes passed between stock tasks and dagwire tasks, with no XCom backend."""

import pytest

from dagwire.pack.build import pack_entry_script
from harness.runs import Run
from tests.support.coordinators import STOCK_COORDINATOR
from tests.support.frames import (
    EXPECTED_POLARS_RESULT,
    EXPECTED_STOCK_VALUES,
    EXPECTED_UNPACK_RESULT,
    PARCEL_SOURCE,
    SALES_SOURCE,
    SITE_PACKAGES_SOURCE,
    STUBS_SOURCE,
)
from tests.support.scripts import Scripts

pytestmark = pytest.mark.long_under(STOCK_COORDINATOR)

SCRIPTS = Scripts(__file__)


def test_stock_and_dagwire_tasks_exchange_dataframes(airflow, tmp_path):
    (tmp_path / "app.py").write_text(SITE_PACKAGES_SOURCE + SALES_SOURCE + PARCEL_SOURCE + SCRIPTS.serve_handlers())
    pack_entry_script(tmp_path / "app.py", airflow.dags / "frames")
    (airflow.dags / "frames_dag.py").write_text(SALES_SOURCE + STUBS_SOURCE + SCRIPTS.define_stock_dag())
    run = Run.trigger_dag(airflow, "frames").wait_until_finished()
    assert [run.get_xcom(name) for name in ("check_frames", "inspect_polars_frame", "inspect_payload")] == [
        [True, 2],
        EXPECTED_POLARS_RESULT,
        EXPECTED_UNPACK_RESULT,
    ]
    assert run.get_xcom("show_values") == EXPECTED_STOCK_VALUES
    assert run.get_xcom("format_month", map_index=0) == "2020-01-01"
    assert run.get_task_states()["return_oversized"] == "failed"
    assert "storage_path()" in run.read_log("return_oversized")
