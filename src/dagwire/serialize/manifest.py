"""The manifest that tells Airflow which Dags a bundle serves."""

from typing import Any

from dagwire.authoring.registry import Registry
from dagwire.version import SCHEMA_VERSION, VERSION


def build_manifest(registry: Registry, source: str) -> dict[str, Any]:
    return {
        "airflow_bundle_metadata_version": "1.0",
        "sdk": {"language": "python", "version": VERSION, "supervisor_schema_version": SCHEMA_VERSION},
        "source": source,
        "dags": {dag_id: {"tasks": tasks} for dag_id, tasks in sorted(registry.get_task_ids().items())},
    }
