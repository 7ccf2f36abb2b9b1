"""`make fixtures`: run fixtures/bundle.py on live Airflow, and record each process's messages."""

import json
import shutil
import socket
import tempfile
from pathlib import Path

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, Airflow, wait_until
from harness.runs import Run

CONNECTION = {"conn_type": "postgres", "host": "db", "password": "not-recorded", "port": 5432}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        home, fixtures = Path(directory), ROOT / "fixtures"
        airflow = Airflow(home, {"DAGWIRE_RECORD": str(home / "recorded")})
        with airflow:
            airflow.api.send_request("POST", "/variables", {"key": "greeting", "value": "hello"})
            airflow.api.send_request("POST", "/connections", {"connection_id": "warehouse", **CONNECTION})
            pack_entry_script(fixtures / "bundle.py", airflow.dags / "bundle")
            shutil.copy(fixtures / "stub_dag.py", airflow.dags / "stock.py")
            for dag_id in ("recorded", "recorded_stub"):
                Run.trigger_dag(airflow, dag_id).wait_until_finished()
            wait_until("the last recording", lambda: list(home.glob("recorded/recorded_stub.*")))
        for path in (home / "recorded").iterdir():
            text = path.read_text().replace(directory, "/opt/airflow").replace(f'"{socket.gethostname()}"', '"worker"')
            name = path.stem.rpartition(".")[0]
            (fixtures / f"{name}.json").write_text(json.dumps(json.loads(text), indent=1) + "\n")
            print(f"Recorded fixtures/{name}.json")


if __name__ == "__main__":
    main()
