"""`make demo`: pack the example, run it on Airflow under dagwire's coordinator, and print the results."""

import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from dagwire.values.encoding.decode import decode_envelopes
from harness.airflow import DAGWIRE_COORDINATOR_SETTINGS, ROOT, Airflow, get_host_bin
from harness.runs import Run


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="dagwire-demo-") as home:
        airflow = Airflow(Path(home), DAGWIRE_COORDINATOR_SETTINGS, bin=get_host_bin("3.4.1"))
        entry = ROOT / "examples/orders/orders.py"
        subprocess.run([sys.executable, "-m", "dagwire", "pack", entry, "-o", airflow.dags / "orders"], check=True)
        shutil.copy(ROOT / "examples/stock/stock_dag.py", airflow.dags)
        print(f"Starting Airflow with dagwire's coordinator at {airflow.url} ...", flush=True)
        with airflow:
            runs = [Run.trigger_dag(airflow, dag_id) for dag_id in ("orders", "disk_report")]
            for run in runs:
                print(f"\n{run.dag_id}: {run.wait_until_finished().state}")
                for task in sorted(run.get_task_instances(), key=lambda task: task["start_date"] or "~"):
                    runner = "dagwire" if task["queue"] == "dagwire" else "Airflow"
                    result = f"{decode_envelopes(run.get_xcom(task['task_id']))!r:.70}"
                    print(f"  {task['task_id']:<10} {task['state']:<8} in {runner}  {result}")
            return 0 if all(run.state == "success" for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
