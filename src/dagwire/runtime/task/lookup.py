"""Lookup of the task or handler that Airflow requests."""

import os

from dagwire import settings
from dagwire.authoring.graph import GroupNode, TaskNode
from dagwire.authoring.registry import Registry
from dagwire.bundle_format import read_manifest
from dagwire.errors import UsageError
from dagwire.protocol.startup import HostDetails
from dagwire.runtime.api.task_state import Job
from dagwire.runtime.ipc import transport


def find_job(registry: Registry, dag_id: str, task_id: str, host: HostDetails | None = None) -> Job:
    handler = registry.handlers.get(dag_id, {}).get(task_id)
    if host and host.operator:
        from dagwire.runtime.task.operator_handler import build_operator_job

        return build_operator_job(registry, handler, host.operator)
    if handler:
        if not host:  # dagwire's coordinator has already compared the candidates
            reject_stale_bundle(dag_id)
        job = Job.from_handler(handler)
        job.bundle_task_ids = registry.handlers[dag_id]
        return job
    graph = registry.graphs.get(dag_id)
    if graph and isinstance(node := graph.members_by_id.get(task_id), TaskNode):
        if host and host.loop_problem and any(isinstance(item, GroupNode) and item.gate for item in graph.members):
            raise UsageError(f"Dag {dag_id!r} uses a loop, but {host.loop_problem}")
        return Job.from_task(node)
    ids_by_dag = registry.get_task_ids()
    names = ids_by_dag.get(dag_id) or [f"{dag}: {task}" for dag, tasks in ids_by_dag.items() for task in tasks]
    name_list = ", ".join(names[:50]) + (f" and {len(names) - 50} more" if len(names) > 50 else "")
    raise UsageError(
        f"this bundle has no task {task_id!r} in Dag {dag_id!r}. It has: {name_list or 'nothing'}. "
        "Register a task or a TaskHandler with that id, and pack again"
    )


def reject_stale_bundle(dag_id: str) -> None:
    """Raise UsageError if another build declares `dag_id`, or if this bundle's file name marks it as a copy.

    Airflow runs a stub with the first bundle that it finds for the Dag, which may be a stale copy.
    """
    bundle_file = transport.bundle_path
    if settings.get_settings().is_local or not bundle_file or (running_manifest := read_manifest(bundle_file)) is None:
        return
    from dagwire.runtime.task.dag_bundle_files import list_candidates

    manifests = ((path, read_manifest(path)) for path in list_candidates(bundle_file))
    builds = {path: manifest[1] for path, manifest in manifests if manifest and _declares_dag(manifest[0], dag_id)}
    real_path = os.path.realpath(bundle_file)  # a deployment may have replaced it since it was read
    other_builds = [path for path, build in builds.items() if build != running_manifest[1]]
    conflicts = [path for path in other_builds if os.path.realpath(path) != real_path]
    if conflicts or ("." in os.path.basename(bundle_file) and not builds):
        copy_reason = "by its name it is a copy, which may hold old code"
        reason = f"{min(conflicts)} is another build for it" if conflicts else copy_reason
        raise UsageError(
            f"Airflow picked {bundle_file} for Dag {dag_id!r}, but {reason}. Keep only the current one in the "
            "Dag bundle: Airflow's coordinator searches every subdirectory, and does not read .airflowignore"
        )


def _declares_dag(manifest: bytes, dag_id: str) -> bool:
    import msgspec

    try:
        return dag_id in msgspec.json.decode(manifest)["dags"]
    except (msgspec.DecodeError, LookupError, TypeError):  # another SDK's manifest
        return False
