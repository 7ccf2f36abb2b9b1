"""A Dag run on live Airflow, observed through the REST API and log files."""

import json
import uuid
from contextlib import suppress
from typing import Any, Self

import psutil

from harness.airflow import Airflow, wait_until


def wait_for_dag(airflow: Airflow, dag_id: str) -> None:
    try:
        wait_until(f"Dag {dag_id} to be parsed", lambda: airflow.api.find_resource(f"/dags/{dag_id}"), 180)
    except TimeoutError as error:
        raise TimeoutError(f"{error}; import errors: {get_import_errors(airflow)}") from None


def get_import_errors(airflow: Airflow) -> dict[str, str]:
    return {
        error["filename"]: error["stack_trace"]
        for error in airflow.api.fetch_all_pages("/importErrors", "import_errors")
    }


class Run:
    def __init__(self, airflow: Airflow, dag_id: str, run_id: str) -> None:
        self.airflow = airflow
        self.api = airflow.api
        self.dag_id = dag_id
        self.run_id = run_id
        self.path = f"/dags/{dag_id}/dagRuns/{run_id}"

    @classmethod
    def trigger_dag(cls, airflow: Airflow, dag_id: str, conf: object = None, logical_date: str | None = None) -> Self:
        wait_for_dag(airflow, dag_id)
        run_id = f"run_{uuid.uuid4().hex[:8]}"
        body = {"dag_run_id": run_id, "logical_date": logical_date, "conf": conf or {}}
        airflow.api.send_request("POST", f"/dags/{dag_id}/dagRuns", body)
        return cls(airflow, dag_id, run_id)

    @property
    def state(self) -> str:
        return str(self.api.get_resource(self.path)["state"])

    def wait_until_finished(self, seconds: float = 400) -> Self:
        try:
            wait_until(f"{self.path} to end", lambda: self.state in ("success", "failed"), seconds, interval=1)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; its tasks: {self.get_task_states()}") from None
        return self

    def wait_for_task(self, task_id: str, *states: str) -> dict[str, Any]:
        def find_instance() -> dict[str, Any] | None:
            instance = self.api.find_resource(f"{self.path}/taskInstances/{task_id}")
            if not instance or instance["state"] in states:
                return instance or None
            if instance["state"] in ("success", "failed") and self.state == "failed":
                raise RuntimeError(f"{task_id} ended as {instance['state']}:\n{self.read_log(task_id)}")
            return None

        return wait_until(f"{task_id} of {self.path} to be {' or '.join(states)}", find_instance)

    def get_task_instances(self) -> list[dict[str, Any]]:
        return self.api.fetch_all_pages(f"{self.path}/taskInstances", "task_instances", order_by="id")

    def get_task_states(self) -> dict[str, str | None]:
        """Return the states by task id, with `[index]` appended for a mapped instance."""
        return {
            format_instance_name(entry["task_id"], entry["map_index"]): entry["state"]
            for entry in self.get_task_instances()
        }

    def get_xcom(self, task_id: str, key: str = "return_value", map_index: int = -1) -> Any:
        """Return the stored XCom value of `task_id` for `key` and `map_index`, without decoding envelopes."""
        entry = self.api.find_resource(
            f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}", map_index=map_index, stringify=False
        )
        return entry and entry["value"]

    def get_xcoms(self) -> dict[tuple[str, str], Any]:
        """Return all XCom values by instance name and key."""
        entries = self.api.fetch_all_pages(f"{self.path}/taskInstances/~/xcomEntries", "xcom_entries")
        return {
            (format_instance_name(entry["task_id"], entry["map_index"]), entry["key"]): self.get_xcom(
                entry["task_id"], entry["key"], entry["map_index"]
            )
            for entry in entries
        }

    def find_supervisor(self, task_id: str) -> psutil.Process | None:
        """Return the oldest LocalExecutor process with the log of `task_id` open. A warm task is not its descendant."""
        log_directory = f"/run_id={self.run_id}/task_id={task_id}/"
        processes = []
        for process in psutil.Process(self.airflow.processes["scheduler"].pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(log_directory in file.path for file in process.open_files()):
                    processes.append(process)
        return min(processes, key=psutil.Process.create_time, default=None)

    def read_log_records(self, task_id: str, try_number: int = 1) -> list[dict[str, Any]]:
        log_directory = self.airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        files = sorted(log_directory.rglob(f"attempt={try_number}.log"))
        return [json.loads(line) for file in files for line in file.read_text().split("\n")[:-1]]

    def read_log(self, task_id: str, try_number: int = 1) -> str:
        return "\n".join(
            json.dumps(record, ensure_ascii=False) for record in self.read_log_records(task_id, try_number)
        )

    def clear_tasks(self, *task_ids: str, **options: object) -> list[str]:
        """Clear `task_ids`, and return the ids of all tasks that Airflow cleared."""
        body = {"dag_run_id": self.run_id, "task_ids": task_ids, "dry_run": False, "only_failed": False, **options}
        cleared = self.api.send_request("POST", f"/dags/{self.dag_id}/clearTaskInstances", body)
        return sorted(entry["task_id"] for entry in cleared["task_instances"])


def format_instance_name(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"
