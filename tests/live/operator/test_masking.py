"""Under the operator, every form of a password is masked in the supervisor and in the task runner."""

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import Airflow, get_host_bin
from harness.runs import Run
from tests.support.scripts import Scripts

pytestmark = pytest.mark.long

SCRIPTS = Scripts(__file__)
MASKED_LINE = """*** | *** | *** | "***" | b'***' | postgresql://etl:***@db | postgresql%3A//etl%3A***%40db"""


def test_every_form_of_a_password_is_masked_in_every_stream(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/app.py").write_text(SCRIPTS.serve_bundle())
    (tmp_path / "home").mkdir()
    airflow = Airflow(tmp_path / "home", bin=get_host_bin("3.4.1"))
    pack_entry_script(tmp_path / "project/app.py", airflow.dags / "masking")
    (airflow.dags / "masking_dag.py").write_text(SCRIPTS.define_dag())
    with airflow:
        for number in range(3):
            connection = {"connection_id": f"escaped_{number}", "conn_type": "postgres", "host": "db", "login": "etl"}
            airflow.api.send_request("POST", "/connections", connection | {"password": f'f0rm/ "é{number}'})
        records = Run.trigger_dag(airflow, "masking").wait_until_finished().read_log_records("print_secret_forms")
    expected = [f"by {source} {MASKED_LINE}" for source in ("child", "descriptor", "print", "record", "runner")]
    expected.append(f"by runner's masker {MASKED_LINE} False")
    assert sorted(record["event"] for record in records if record["event"].startswith("by ")) == sorted(expected * 3)
