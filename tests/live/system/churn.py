"""Fault injection and checks for the long-running tests: killed and stopped fork servers, and replaced builds."""

import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from dagwire.pack.build import pack_entry_script
from harness.airflow import wait_until
from harness.servers import list_fork_servers
from tests.support.coordinators import DAGWIRE_COORDINATOR
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
BUILDS = ("first", "second")
# A host delays the restart of a server that often dies, so more server faults would leave few warm starts to check.
FAULTS = ["kill", "stop", "deploy", "deploy", "deploy"]
# A smaller value shortens a run, for a smoke test.
SCALE = float(os.environ.get("CHURN_SCALE", "1"))
SEED = int(os.environ.get("CHURN_SEED", "0"))
CHURN_SETTINGS = {"DAGWIRE_SERVER_IDLE": "15", "AIRFLOW__CORE__MP_START_METHOD": "fork"}


def scale_task_counts(coordinator, **task_counts):
    """Return `task_counts` times SCALE by Dag id. Airflow's coordinator has no dagwire, so `native` gets every task."""
    if coordinator != DAGWIRE_COORDINATOR:
        task_counts = {"native": sum(task_counts.values())}
    return {dag_id: round(count * SCALE) for dag_id, count in task_counts.items()}


class Builds:
    """Two builds of the files for the Dags in `task_counts`. `options` are those of the script `define_task`."""

    def __init__(self, directory, dag_directory, task_counts, retries, **options):
        self._directory, self._dag_directory = directory, dag_directory
        self._deployments = []
        (project := directory / "project").mkdir(parents=True)
        for build in BUILDS:
            source = SCRIPTS.define_task(BUILD=build, TASK_COUNTS=task_counts, RETRIES=retries, **options)
            metadata = '# /// script\n# dependencies = ["numpy"]\n# ///\n'
            (project / "app.py").write_text(metadata + source + SCRIPTS.serve_bundle())
            pack_entry_script(project / "app.py", directory / build / "churn")
            if "inline" in task_counts:
                (directory / build / "operator_dags.py").write_text(source + SCRIPTS.define_operator_dags())
        self.deploy_other_build()

    def deploy_other_build(self):
        """Deploy the build that is not deployed. A rollback restores the original inode and modification time."""
        build, start_time = BUILDS[len(self._deployments) % 2], datetime.now(UTC)
        for path in (self._directory / build).iterdir():
            (self._directory / "next").hardlink_to(path)
            (self._directory / "next").replace(self._dag_directory / path.name)
        self._deployments.append((build, start_time, datetime.now(UTC)))

    def get_deployed_builds(self, instance):
        """Return the builds that were deployed at any time from the queueing of the task `instance` to its end."""
        queued_time, end_time = (datetime.fromisoformat(instance[name]) for name in ("queued_when", "end_date"))
        removal_times = [*(finish_time for _, _, finish_time in self._deployments[1:]), end_time]
        return {
            build
            for (build, start_time, _), removal_time in zip(self._deployments, removal_times, strict=True)
            if start_time <= end_time and removal_time >= queued_time
        }


class FaultInjector:
    """A context manager that replaces `builds`, and kills or stops the fork servers of `caches`, at random."""

    def __init__(self, builds, *caches):
        self.fault_counts, self.max_server_count = Counter(), 0
        self._builds, self._caches = builds, caches
        self._stop_event = threading.Event()
        self._executor = ThreadPoolExecutor(1)

    def __enter__(self):
        self._future = self._executor.submit(self._inject_faults)
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._executor.shutdown()
        self._future.result()

    def _inject_faults(self):
        rng = random.Random(SEED)
        while True:
            for fault in rng.sample(FAULTS, len(FAULTS)):
                delay, fraction = rng.uniform(2, 10) * max(SCALE, 0.5), rng.random()
                if self._stop_event.wait(delay):
                    return
                servers_by_cache = [list_fork_servers(cache) for cache in self._caches]
                self.max_server_count = max(self.max_server_count, *map(len, servers_by_cache))
                servers = [server for cache_servers in servers_by_cache for server in cache_servers]
                if fault == "deploy":
                    self._builds.deploy_other_build()
                    self.fault_counts[fault] += 1
                elif servers:
                    self._signal_server(servers[int(fraction * len(servers))], fault, delay)

    def _signal_server(self, server, fault, stop_seconds):
        with suppress(psutil.NoSuchProcess):
            server.kill() if fault == "kill" else server.suspend()
            self.fault_counts[fault] += 1
            self._stop_event.wait(stop_seconds if fault == "stop" else 0)
            server.resume()


def count_successes(runs):
    return sum(
        run.api.get_resource(f"{run.path}/taskInstances", state="success", limit=1)["total_entries"] for run in runs
    )


def get_mapped_instances(run):
    return {instance["map_index"]: instance for instance in run.get_task_instances() if instance["task_id"] == "work"}


def check_results(run, builds, expected_indexes, *, expects_warm_starts):
    """Check the value, build, random number and kind of start in each result of the finished `run`."""
    results, instances = run.get_xcom("collect"), get_mapped_instances(run)
    warm_counts = Counter(result["build"] for result in results if result["is_warm"])
    print(f"\n{run.dag_id}: {len(results)} results; warm starts by build: {dict(warm_counts)}")
    assert [(result["index"], result["sum"]) for result in results] == [
        (index, sum(range(index))) for index in expected_indexes
    ]
    assert [
        result for result in results if result["build"] not in builds.get_deployed_builds(instances[result["index"]])
    ] == []
    assert len({result["random"] for result in results}) == len(results)
    assert set(warm_counts) == set(BUILDS if expects_warm_starts else ())
    assert warm_counts.total() >= (len(results) / 3 if expects_warm_starts else 0)


def find_leaked_processes(airflow):
    """Wait for the fork servers of `airflow` to reach their idle timeout. Return its processes that are no service's."""
    wait_until("the idle fork servers to exit", lambda: not list_fork_servers(airflow.home), 60)
    with suppress(TimeoutError):  # the last task, a parse or a server may still be exiting
        wait_until("the other processes to exit", lambda: not _list_non_service_processes(airflow), 20)
        return []
    return _list_non_service_processes(airflow)


def _list_non_service_processes(airflow):
    services = [psutil.Process(service.pid) for service in airflow.processes.values()]
    service_pids = {process.pid for service in services for process in (service, *service.children(recursive=True))}
    leaked_processes = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        variables = process.info["environ"] or {}
        is_task = Path(variables.get("VIRTUAL_ENV", "/")).is_relative_to(airflow.home)
        if variables.get("AIRFLOW_HOME") == str(airflow.home) and (is_task or process.pid not in service_pids):
            leaked_processes.append(process.info["cmdline"])
    return leaked_processes
