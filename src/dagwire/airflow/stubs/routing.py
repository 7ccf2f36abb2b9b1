"""Lookup of the bundles that a coordinator would consider for a stub, from Airflow's settings."""

from dataclasses import dataclass
from pathlib import Path

from dagwire.airflow.adapter.files import list_visible_files
from dagwire.airflow.configuration import conf
from dagwire.authoring.config import DEFAULT_QUEUE
from dagwire.authoring.handler import ANY_DAG
from dagwire.host.bundle_file import index_builds


@dataclass(frozen=True)
class Route:
    """The coordinator that serves a queue. `classpath` is empty if the settings name none."""

    queue: str
    classpath: str
    handler_bundle_name: str | None

    @property
    def is_airflow_coordinator(self) -> bool:
        return self.classpath.endswith(".ExecutableCoordinator")

    @property
    def is_dagwire_queue(self) -> bool:
        return self.queue == DEFAULT_QUEUE or self.classpath.startswith("dagwire.")


def get_route(queue: str) -> Route:
    coordinator_name = (conf.getjson("sdk", "queue_to_coordinator", fallback=None) or {}).get(queue)
    spec = (conf.getjson("sdk", "coordinators", fallback=None) or {}).get(coordinator_name, {})
    return Route(queue, spec.get("classpath", ""), spec.get("kwargs", {}).get("task_handler_bundle_name"))


def index_bundles(root: Path, *, as_airflow_coordinator: bool) -> dict[str, list[str]]:
    """Map each Dag id to the builds under `root`, of any SDK, that a coordinator can start for it.

    Airflow's coordinator reads every file. dagwire's skips ignored files and names with a suffix.
    """
    paths = root.rglob("*") if as_airflow_coordinator else list_visible_files(root)
    candidates = (str(path) for path in sorted(paths) if as_airflow_coordinator or not path.suffix)
    return {dag_id: builds for dag_id, builds in index_builds(candidates).items() if dag_id != ANY_DAG}
