"""Edge cases of operator calls and values, under `dag.test()`."""

import json
import os
import subprocess

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import get_host_bin
from tests.support.frames import (
    EXPECTED_POLARS_RESULT,
    EXPECTED_STOCK_VALUES,
    EXPECTED_UNPACK_RESULT,
    PARCEL_SOURCE,
    SALES_SOURCE,
    SITE_PACKAGES_SOURCE,
)
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.fixture(scope="module")
def task_results(tmp_path_factory):
    home, bin_directory = tmp_path_factory.mktemp("airflow home"), get_host_bin("3.4.1")
    (home / "project").mkdir()
    (home / "project/app.py").write_text(SCRIPTS.serve_plain_bundle())
    pack_entry_script(home / "project/app.py", home / "dags/app")
    (frames_entry := tmp_path_factory.mktemp("frames") / "app.py").write_text(
        SITE_PACKAGES_SOURCE + SALES_SOURCE + PARCEL_SOURCE + SCRIPTS.serve_dataframe_bundle()
    )
    pack_entry_script(frames_entry, home / "dags/frames")
    (home / "dags/rare.py").write_text(SALES_SOURCE + SCRIPTS.define_and_run_dags())
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False", "DAGWIRE_CACHE": str(home / "c")}
    for command in ([bin_directory / "airflow", "db", "migrate"], [bin_directory / "python", "dags/rare.py"]):
        subprocess.run(command, env=os.environ | settings, cwd=home, check=True)
    return json.loads((home / "results.json").read_text())


def test_xcom_op_kwargs_mapped_options_and_import_time_variables_apply(task_results):
    assert [task_results[name] for name in ("xcom_kwargs", "handlers", "double", "region")] == ["2", "4", "6", "eu"]


def test_handler_receives_the_full_list_that_is_truncated_for_display(task_results):
    assert task_results["count"] == "10000"


def test_value_that_airflows_serializer_would_change_is_rejected(task_results):
    assert "would lose which class it is" in task_results["refund"]


def test_frames_arrays_and_bytes_transfer_without_pandas_in_airflow(task_results):
    assert [task_results[name] for name in ("inspect_polars_frame", "inspect_payload", "mapped")] == [
        str(EXPECTED_POLARS_RESULT),
        str(EXPECTED_UNPACK_RESULT),
        "True",
    ]


def test_stock_tasks_and_handlers_read_each_others_frames(task_results):
    assert [task_results[name] for name in ("stock_reads", "is_sales_frame", "stock_counts")] == ["True", "True", "2"]


def test_dtypes_and_unset_fields_are_preserved_for_handlers_but_not_stock_tasks(task_results):
    assert [task_results[name] for name in ("show", "format_month")] == [EXPECTED_STOCK_VALUES, "2020-01-01"]
    assert [task_results[name] for name in ("get_dtype", "dump_contact")] == ["datetime64[M]", "{'name': 'Ada'}"]


def test_pushed_frame_preserves_its_dtypes_as_an_argument(task_results):
    assert task_results["listed"] == str([2**60 + 1, None])


def test_frame_that_airflow_would_convert_for_a_handler_is_rejected(task_results):
    assert "both 'other' and the @task.dagwire 'one' take" in task_results["for_both"]


def test_oversized_xcom_is_rejected(task_results):
    assert "storage_path()" in task_results["oversized"]
    assert task_results["pushes"].startswith("Airflow refused SetXCom")


def test_unencodable_param_fails_only_the_task_that_reads_params(task_results):
    assert "the params['odd'] is inf" in task_results["reads"]
