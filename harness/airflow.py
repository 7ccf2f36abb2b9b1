"""Process management for a stock Airflow."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

import psutil

from harness.api import Api
from harness.servers import kill_fork_servers

ROOT = Path(__file__).resolve().parent.parent
AIRFLOW_BIN = ROOT / ".venv-airflow/bin"
T = TypeVar("T")

_SERVICES = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}
COORDINATORS = {"dagwire": {"classpath": "airflow.sdk.coordinators.executable.ExecutableCoordinator"}}
_COORDINATOR_SETTINGS = {
    "AIRFLOW__SDK__COORDINATORS": json.dumps(COORDINATORS),
    "AIRFLOW__SDK__QUEUE_TO_COORDINATOR": '{"dagwire": "dagwire"}',
}
# For an Airflow environment that has dagwire installed.
DAGWIRE_COORDINATOR_SETTINGS = {
    "AIRFLOW__SDK__COORDINATORS": '{"dagwire": {"classpath": "dagwire.airflow.Coordinator"}}'
}


def get_host_bin(version: str) -> Path:
    """Return the bin directory of the virtual environment with Airflow `version` and dagwire."""
    return ROOT / f".venv-host-{version}/bin"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_until(description: str, probe: Callable[[], T | None], seconds: float = 240, interval: float = 0.5) -> T:
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:g} s for {description}")
        time.sleep(interval)
    return result


def kill_process_tree(process: subprocess.Popen[bytes], *, graceful: bool = True) -> None:
    """Kill the child `process` and its descendants. If `graceful`, send SIGTERM first and wait up to 3 s."""
    try:
        processes = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    if graceful:
        process.terminate()
        psutil.wait_procs(processes[:1], timeout=3)
    for tree_process in processes:
        try:
            tree_process.kill()
        except psutil.NoSuchProcess:
            pass
    process.wait()


class Airflow:
    """A context manager that runs Airflow's services. Files may be added to `dags` at any time."""

    def __init__(
        self,
        home: Path,
        settings: Mapping[str, str] | None = None,
        *,
        triggerer: bool = False,
        bin: Path = AIRFLOW_BIN,
        coordinators: bool = True,
    ) -> None:
        self.bin = bin
        self._command = bin / "airflow"
        if not self._command.exists():
            raise RuntimeError(f"Airflow is not installed; run `make {bin.parent.name}/ready`")
        self.home = home
        self.dags = home / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.api = Api(self.url)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.services = [name for name in _SERVICES if triggerer or name != "triggerer"]
        inherited_environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AIRFLOW", "PYTHON", "DAGWIRE_SERVER_IDLE"))
        }
        self.environment = inherited_environment | {
            "PATH": f"{bin}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(home),
            "DAGWIRE_CACHE": str(home / "dagwire-cache"),
            **(_COORDINATOR_SETTINGS if coordinators else {}),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__PARALLELISM": "4",
            # With several Airflow instances on two cores, the default timeouts would fail parses, tasks and schedulers.
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "150",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=60",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "30",
            "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.2",
            # Files are parsed when they appear or change, which frees the CPU for the tasks.
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "5",
            "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__DAG_PROCESSOR__STALE_DAG_THRESHOLD": "7200",
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        try:
            self.run_command("db", "migrate")
            for name in self.services:
                self.start_service(name)
            self.wait_for_api()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.stop_service(name, graceful=False)
        kill_fork_servers(self.home)

    def start_service(
        self, name: str, arguments: list[str] | None = None, settings: Mapping[str, str] | None = None
    ) -> None:
        with (self.home / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [self._command, *(arguments or _SERVICES[name])],
                env={**self.environment, **(settings or {})},
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop_service(self, name: str, *, graceful: bool = True) -> None:
        kill_process_tree(self.processes.pop(name), graceful=graceful)

    def wait_for_api(self) -> None:
        def poll_api() -> bool:
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} exited:\n{(self.home / f'{name}.log').read_text()[-3000:]}")
            return self.api.try_login()

        wait_until("Airflow's API server", poll_api)

    def run_command(self, *arguments: str) -> str:
        """Run `airflow` with `arguments`, and return its standard output."""
        command = [str(self._command), *arguments]
        process = subprocess.run(
            command, env=self.environment, cwd=self.home, capture_output=True, text=True, check=False
        )
        if process.returncode:
            raise RuntimeError(
                f"airflow {' '.join(arguments)} failed:\n{process.stdout[-3000:]}{process.stderr[-3000:]}"
            )
        return process.stdout
