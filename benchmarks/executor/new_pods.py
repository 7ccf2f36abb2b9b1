"""An Airflow executor that simulates a new pod for each task, with a new process and an empty cache."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from airflow.executors.base_executor import BaseExecutor
from airflow.executors.local_executor import LocalExecutor

ENTRY = [sys.executable, "-m", "airflow.sdk.execution_time.execute_workload"]


def run_workload_in_new_pod(workload: Any, **_: object) -> None:
    """Run `workload` with an empty cache and the variables in AIRFLOW_HOME's pod.json, if that file exists.

    The cache `image`, which pod.json may select, is reset to its unpacked state.
    """
    image, variables_path = (Path(os.environ["AIRFLOW_HOME"], name) for name in ("image", "pod.json"))
    variables = json.loads(variables_path.read_text()) if variables_path.exists() else {}
    # With the previous pod's `servers`, this one would start a fork server, or fork from one.
    for directory in (*image.glob("app.*"), *image.glob("servers")):
        shutil.rmtree(directory)
    for integrity_file in image.glob("image.*/*/seal"):
        integrity_file.unlink()
    with tempfile.TemporaryDirectory(prefix="dagwire-pod-") as empty_directory:
        arguments = ["--json-string", workload.model_dump_json()]
        subprocess.run(
            [*ENTRY, *arguments], env={**os.environ, "DAGWIRE_CACHE": empty_directory, **variables}, check=True
        )


class Executor(LocalExecutor):  # type: ignore[misc]
    def start(self) -> None:
        BaseExecutor.run_workload = staticmethod(run_workload_in_new_pod)
        super().start()
