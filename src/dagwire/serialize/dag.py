"""Serialization of a registered Dag to the JSON that Airflow stores. The output is deterministic."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from dagwire import settings
from dagwire.authoring.arguments import Placeholder
from dagwire.authoring.assets import AssetAll, AssetCondition, AssetRef
from dagwire.authoring.config import DagConfig, TaskConfig, resolve_config, to_seconds
from dagwire.authoring.edge_resolution import get_declared_edges
from dagwire.authoring.graph import Graph, GroupNode, Member, TaskNode
from dagwire.authoring.timetables import AssetOrTime, Cron, Delta, Events, make_aware, normalize_schedule
from dagwire.serialize.tasks import (
    get_asset_dependency,
    serialize_condition,
    serialize_expansion,
    serialize_params,
    serialize_scheduler_fields,
    serialize_task,
    tag_value,
    to_plain_json,
)

# Omitted unless the author set them, so that Airflow's own configuration applies.
OPTIONS_STORED_IF_SET = (
    "description", "dag_display_name", "doc_md", "catchup", "max_active_tasks", "max_active_runs",
    "max_consecutive_failed_dag_runs", "is_paused_upon_creation", "disable_bundle_versioning",
    "rerun_with_latest_version",
)  # fmt: skip
OPTIONS_STORED_IF_TRUTHY = ("fail_fast", "render_template_as_native_obj", "owner_links")
_DEPENDENCY_FIELDS = ("source", "target", "label", "dependency_type", "dependency_id")

_SIMPLE_TIMETABLES = {None: "Null", "@once": "Once", "@continuous": "Continuous"}

_EDGE_LISTS = ("upstream_group_ids", "downstream_group_ids", "upstream_task_ids", "downstream_task_ids")
UI_OPTIONS = ("group_display_name", "prefix_group_id", "tooltip", "ui_color", "ui_fgcolor")
_GroupEdges = dict[Member, dict[str, set[str]]]


def serialize_dag(graph: Graph, fileloc: str, relative_fileloc: str) -> dict[str, Any]:
    config = graph.config
    zone = config.timezone
    schedule = normalize_schedule(config.schedule, data_intervals=settings.get_settings().create_cron_data_intervals)
    dependencies = sorted(_iter_dependencies(graph, schedule))
    dag: dict[str, Any] = {
        "dag_id": graph.dag_id,
        "fileloc": fileloc,
        "relative_fileloc": relative_fileloc,
        "timezone": zone,
        "timetable": _serialize_timetable(schedule, zone),
        "tasks": [serialize_task(task) for task in sorted(graph.tasks, key=lambda task: task.id)],
        "task_group": _serialize_group(graph.root, _collect_group_edges(graph)),
        "edge_info": _serialize_labels(graph),
        "dag_dependencies": [dict(zip(_DEPENDENCY_FIELDS, dependency, strict=True)) for dependency in dependencies],
        "params": serialize_params(config.params, None),
        "deadline": None,
        "allowed_run_types": sorted(set(config.allowed_run_types or ())) or None,
    }
    dag |= {name: value for name in OPTIONS_STORED_IF_SET if (value := getattr(config, name)) is not None}
    dag |= {name: to_plain_json(value) for name in OPTIONS_STORED_IF_TRUTHY if (value := getattr(config, name))}
    dates = {"start_date": config.start_date, "end_date": config.end_date}
    dag |= {name: make_aware(date, zone).timestamp() for name, date in dates.items() if date}
    if config.dagrun_timeout:
        dag["dagrun_timeout"] = float(config.dagrun_timeout)
    if config.tags:
        dag["tags"] = sorted(set(config.tags))
    if schedule == "@continuous":
        dag.setdefault("max_active_runs", 1)
    if default_args := config.default_args:
        task_config = resolve_config(TaskConfig, default_args)
        scheduler_fields = serialize_scheduler_fields(task_config, DagConfig(timezone=zone), with_tags=True)
        if defaults := {name: value for name, value in scheduler_fields.items() if name in default_args}:
            dag["default_args"] = tag_value("dict", defaults)
    return {"__version": 3, "dag": dag}


def _iter_dependencies(graph: Graph, schedule: Any) -> Iterator[tuple[str, str, str, str, str]]:
    condition = schedule.assets if isinstance(schedule, AssetOrTime) else schedule
    if isinstance(condition, AssetCondition):
        dependencies = map(get_asset_dependency, set(condition._iter_conditions()))
        for label, dependency_type, dependency_id in filter(None, dependencies):
            yield dependency_type, graph.dag_id, label, dependency_type, dependency_id
    for task in graph.tasks:
        if task.kind.dag_argument and type(target := task.kwargs[task.kind.dag_argument]) is not Placeholder:
            yield graph.dag_id, to_plain_json(target), task.config.task_display_name or task.id, "trigger", task.id
    for asset in {asset for task in graph.tasks for asset in task.config.outlets}:
        if not isinstance(asset, AssetRef) and (dependency := get_asset_dependency(asset)):
            yield graph.dag_id, dependency[1], *dependency


def _serialize_timetable(schedule: Any, zone: str | int) -> dict[str, Any]:
    """Serialize the normalized `schedule`, with the Dag's time zone `zone` as its default."""
    name, fields = _get_timetable_fields(schedule, zone)
    return tag_value(f"airflow.timetables.{name}", fields)


def _get_timetable_fields(schedule: Any, zone: str | int) -> tuple[str, dict[str, Any]]:
    if isinstance(schedule, Cron):
        return _get_cron_fields(schedule, schedule.timezone or zone)
    if isinstance(schedule, Delta):
        if schedule.data_intervals:
            return "interval.DeltaDataIntervalTimetable", {"delta": to_seconds(schedule.delta)}
        return "trigger.DeltaTriggerTimetable", {"delta": to_seconds(schedule.delta), "interval": 0.0}
    if isinstance(schedule, Events):
        dates = [aware_date.isoformat() for aware_date in sorted(make_aware(date, zone) for date in schedule.dates)]
        options = {"restrict_to_events": schedule.restrict_to_events, "description": schedule.description}
        return "events.EventsTimetable", {"event_dates": dates, **options}
    if isinstance(schedule, AssetOrTime):
        timetable = _serialize_timetable(schedule.timetable, zone)
        return "assets.AssetOrTimeSchedule", {**_get_asset_trigger_fields(schedule.assets), "timetable": timetable}
    if isinstance(schedule, AssetCondition):
        return "simple.AssetTriggeredTimetable", _get_asset_trigger_fields(schedule)
    return f"simple.{_SIMPLE_TIMETABLES[schedule]}Timetable", {}


def _get_cron_fields(cron: Cron, zone: str | int) -> tuple[str, dict[str, Any]]:
    if cron.data_intervals:
        return "interval.CronDataIntervalTimetable", {"expression": cron.expressions[0], "timezone": zone}
    run_immediately = cron.run_immediately
    fields = {
        "timezone": zone,
        "interval": to_seconds(cron.interval),
        "run_immediately": to_seconds(run_immediately) if isinstance(run_immediately, timedelta) else run_immediately,
    }
    if len(cron.expressions) > 1:
        return "trigger.MultipleCronTriggerTimetable", {"expressions": cron.expressions, **fields}
    return "trigger.CronTriggerTimetable", {"expression": cron.expressions[0], **fields}


def _get_asset_trigger_fields(condition: AssetCondition) -> dict[str, Any]:
    # Airflow cannot start one run per event when a run needs several assets.
    needs_several = any(isinstance(part, AssetAll) and len(part.objects) > 1 for part in condition._iter_conditions())
    is_batched = needs_several or settings.get_settings().batch_asset_events
    return {"asset_condition": serialize_condition(condition), "batch_asset_events": is_batched}


def _serialize_group(group: GroupNode, edges: _GroupEdges) -> dict[str, Any]:
    """Serialize the tree under `group`, with the `edges` that the UI shows between groups."""
    data: dict[str, Any] = {"_group_id": group.name or None}
    data |= {name: getattr(group.config, name) for name in UI_OPTIONS}
    data["children"] = {
        member.id: ["taskgroup", _serialize_group(member, edges)]
        if isinstance(member, GroupNode)
        else ["operator", member.id]
        for member in sorted(group.members, key=lambda member: member.id)
    }
    data |= {name: sorted(ids) for name, ids in edges[group].items()}
    if group.config.doc_md is not None:
        data["doc_md"] = group.config.doc_md
    if group.expansion:
        data |= {"is_mapped": True, "expand_input": serialize_expansion(group.expansion)}
    if gate := group.gate:
        (terminal,) = gate.upstream
        data["loop"] = {
            "max_iterations": group.max_iterations,
            "has_until": gate.fn is not None,
            "terminal_task_id": terminal.id,
            "gate_task_id": gate.id,
        }
    return data


def _collect_group_edges(graph: Graph) -> _GroupEdges:
    edges: _GroupEdges = {group: {name: set() for name in _EDGE_LISTS} for group in (graph.root, *graph.groups)}
    for upstream, downstream in get_declared_edges(graph) if graph.groups else ():
        if isinstance(upstream, GroupNode) and isinstance(downstream, GroupNode):
            edges[upstream]["downstream_group_ids"].add(downstream.id)
            edges[downstream]["upstream_group_ids"].add(upstream.id)
            edges[downstream]["upstream_task_ids"].update(task.id for task in upstream.find_leaves())
        elif isinstance(upstream, GroupNode):
            edges[upstream]["downstream_task_ids"].add(downstream.id)
        elif isinstance(downstream, GroupNode):
            edges[downstream]["upstream_task_ids"].add(upstream.id)
    return edges


def _serialize_labels(graph: Graph) -> dict[str, dict[str, dict[str, str]]]:
    labelled_edges = []
    for upstream, downstream, label in graph.links:
        if label is not None:
            source_id = upstream.id if isinstance(upstream, TaskNode) else f"{upstream.id}.downstream_join_id"
            target_id = downstream.id if isinstance(downstream, TaskNode) else f"{downstream.id}.upstream_join_id"
            labelled_edges.append((source_id, target_id, label))
            if isinstance(upstream, TaskNode) and isinstance(downstream, GroupNode):
                labelled_edges += [(source_id, root.id, label) for root in downstream.find_roots()]
    labels: dict[str, dict[str, dict[str, str]]] = {}
    for source_id, target_id, label in sorted(labelled_edges):
        labels.setdefault(source_id, {})[target_id] = {"label": label}
    return labels
