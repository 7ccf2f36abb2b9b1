"""Serialization of one task in Airflow's Dag JSON, and of the tagged values, params and assets that a Dag also has."""

import json
from collections.abc import Mapping
from functools import cache
from operator import attrgetter
from typing import Any

from dagwire import settings
from dagwire.authoring.arguments import Placeholder, Verbatim, get_placeholder_target, to_display_value
from dagwire.authoring.assets import Asset, AssetAlias, AssetAll, AssetCondition, AssetGroup, AssetRef
from dagwire.authoring.config import DagConfig, TaskConfig
from dagwire.authoring.graph import Expansion, TaskNode
from dagwire.authoring.params import Param, merge_params
from dagwire.authoring.timetables import make_aware
from dagwire.authoring.validation.options import POD_KEY, to_pod_manifest
from dagwire.values.encoding.encode import encode_for_wire

# The options that Airflow stores unchanged.
VERBATIM_OPTIONS = (
    "owner", "queue", "pool", "pool_slots", "retries", "priority_weight", "weight_rule", "trigger_rule",
    "do_xcom_push", "depends_on_past", "wait_for_downstream", "ignore_first_depends_on_past",
    "wait_for_past_depends_before_skipping", "executor", "max_active_tis_per_dag", "max_active_tis_per_dagrun",
    "doc_md", "map_index_template", "task_display_name",
)  # fmt: skip
_get_verbatim_values = attrgetter(*VERBATIM_OPTIONS)


def serialize_task(task: TaskNode) -> dict[str, Any]:
    config, kind = task.config, task.kind
    data: dict[str, Any] = {"task_id": task.id, "_task_module": "dagwire", **kind.airflow_fields}
    data |= kind.serialize_extra_fields(config)
    if task.downstream:
        data["downstream_task_ids"] = sorted([child.id for child in task.downstream])
    if kind.can_skip_downstream:
        data["_can_skip_downstream"] = True
    if config.params:
        data["params"] = serialize_params(config.params, "task")
    scheduler_fields = serialize_scheduler_fields(config, task.graph.config, with_tags=bool(task.expansion))
    if task.is_setup or task.is_teardown:
        scheduler_fields["is_setup" if task.is_setup else "is_teardown"] = True
    if task.on_failure_fail_dagrun:
        scheduler_fields["on_failure_fail_dagrun"] = True
    if task.expansion:
        data |= {"_is_mapped": True, "_expand_input_attr": "expand_input", "_disallow_kwargs_override": False}
        data |= {"expand_input": serialize_expansion(task.expansion), "partial_kwargs": scheduler_fields}
        data["template_fields"] = []
        return tag_value("operator", data)
    if "task_display_name" in scheduler_fields:
        scheduler_fields["_task_display_name"] = scheduler_fields.pop("task_display_name")
    if task.mapped_group or task.loop_group:  # in a loop, Airflow cannot start a task without this field
        data["_needs_expansion"] = task.mapped_group is not None
    return tag_value("operator", {**data, **scheduler_fields, **_serialize_template_fields(task)})


def serialize_scheduler_fields(config: TaskConfig, dag: DagConfig, *, with_tags: bool) -> dict[str, Any]:
    """Serialize the scheduler's fields of `config`, omitting Airflow's defaults and clamping dates to `dag`."""
    defaults = _get_airflow_defaults()
    comparisons = zip(VERBATIM_OPTIONS, _get_verbatim_values(config), _get_verbatim_values(defaults), strict=True)
    fields = {
        name: str.__str__(value) if isinstance(value, str) else value
        for name, value, default in comparisons
        if value != default
    }
    durations = {
        "retry_delay": None if config.retry_delay == defaults.retry_delay else config.retry_delay,
        "max_retry_delay": config.max_retry_delay,
        "execution_timeout": config.execution_timeout,
    }
    for name, seconds in durations.items():
        if seconds is not None:
            fields[name] = tag_value("timedelta", float(seconds)) if with_tags else float(seconds)
    for name, clamp, task_date, dag_date in (
        ("start_date", max, config.start_date, dag.start_date),
        ("end_date", min, config.end_date, dag.end_date),
    ):
        if task_date:
            timestamp = clamp(make_aware(date, dag.timezone).timestamp() for date in (task_date, dag_date or task_date))
            fields[name] = tag_value("datetime", timestamp) if with_tags else timestamp
    if factor := config.retry_exponential_backoff:
        fields["retry_exponential_backoff"] = 2.0 if factor is True else factor
    if config.executor_config:
        entries = {key: _serialize_executor_value(key, value) for key, value in config.executor_config.items()}
        fields["executor_config"] = tag_value("dict", entries)
    for name, assets in (("inlets", config.inlets), ("outlets", config.outlets)):
        if assets:
            fields[name] = [tag_value(*_get_asset_fields(asset)) for asset in assets]
    if config.multiple_outputs:
        fields["multiple_outputs"] = True
    if config.wait_for_downstream:
        fields["depends_on_past"] = True
    return fields


@cache
def _get_airflow_defaults() -> TaskConfig:
    """Return the values that Airflow uses for omitted fields. They do not depend on the deployment's settings."""
    with settings.override_settings(settings.Settings(environment={})):
        return TaskConfig(queue="default")


def _serialize_executor_value(key: str, value: Any) -> Any:
    is_pod = key == POD_KEY and value
    return tag_value("k8s.V1Pod", to_pod_manifest(value)) if is_pod else tag_dicts(to_plain_json(value))


def _serialize_template_fields(task: TaskNode) -> dict[str, Any]:
    """Serialize the literal arguments of `task`, for the UI and so that a change creates a new Dag version."""
    if task.kind.build_template_fields:
        template_fields = task.kind.build_template_fields(task.config, task.kwargs)
        values = {name: to_plain_json(value) for name, value in template_fields.items() if value is not None}
        return {"template_fields": list(template_fields), **values}
    if all(type(value) is Placeholder for value in (*task.args, *task.kwargs.values())):
        return {"template_fields": []}
    fields = {"op_args": to_plain_json(task.args), "op_kwargs": to_plain_json(task.kwargs)}
    return {"template_fields": list(fields), **fields}


def tag_value(type_name: str, value: object) -> dict[str, Any]:
    return {"__type": type_name, "__var": value}


def to_plain_json(value: object) -> Any:
    """Encode `value` as JSON data with no type tags or envelopes, for values that Airflow only displays or forwards."""
    return encode_for_wire(to_display_value(value), "a value in the Dag", use_envelopes=False)


def tag_dicts(data: Any) -> Any:
    """Wrap each dict in the JSON `data` in Airflow's type tag."""
    if isinstance(data, dict):
        return tag_value("dict", {key: tag_dicts(item) for key, item in data.items()})
    return [tag_dicts(item) for item in data] if isinstance(data, list) else data


def serialize_params(params: Mapping[str, Any] | None, source: str | None) -> list[Any]:
    return [[name, _serialize_param(param, source)] for name, param in merge_params(params).items()]


def _serialize_param(param: Param, source: str | None) -> dict[str, Any]:
    default = tag_value("arg_not_set", None) if param._is_required else _serialize_default(to_plain_json(param.default))
    return {
        "__class": "airflow.sdk.definitions.param.Param",
        "default": default,
        "description": param.description,
        "schema": tag_dicts(to_plain_json(param.schema)),
        "source": source,
    }


def _serialize_default(data: Any) -> Any:
    # Airflow removes the tags from a list only if all its items have one.
    is_mixed = isinstance(data, list) and not all(isinstance(item, dict) for item in data)
    return data if is_mixed else tag_dicts(data)


def serialize_expansion(expansion: Expansion) -> dict[str, Any]:
    if expansion.records is not None:
        return {"type": "list-of-dicts", "value": _serialize_mapped_input(expansion.records)}
    lists = {name: _serialize_mapped_input(items) for name, items in expansion.lists.items()}
    return {"type": "dict-of-lists", "value": tag_value("dict", lists)}


def _serialize_mapped_input(items: Any) -> Any:
    """Serialize the mapped `items`. The scheduler uses only their count; the runtime reads them from its graph."""
    items = items.value if type(items) is Verbatim else items
    if type(items) is Placeholder:
        return tag_value("xcomref", {"task_id": get_placeholder_target(items)[0].id, "key": "return_value"})
    if isinstance(items, dict):
        return tag_dicts(to_plain_json(items))
    return [
        _serialize_mapped_input(item) if type(item) is Placeholder else tag_dicts(to_plain_json(item)) for item in items
    ]


def serialize_condition(condition: AssetCondition) -> dict[str, Any]:
    if isinstance(condition, AssetGroup):
        type_name = "asset_all" if isinstance(condition, AssetAll) else "asset_any"
        return {"__type": type_name, "objects": [serialize_condition(operand) for operand in condition.objects]}
    type_name, fields = _get_asset_fields(condition)
    return {"__type": type_name, **fields}


def _get_asset_fields(asset: AssetCondition) -> tuple[str, dict[str, Any]]:
    if isinstance(asset, Asset):
        return "asset", {"name": asset.name, "uri": asset.uri, "group": asset.group, "extra": asset.extra}
    if isinstance(asset, AssetAlias):
        return "asset_alias", {"name": asset.name, "group": asset.group}
    assert isinstance(asset, AssetRef)
    return "asset_ref", {"name": asset.name} if asset.name else {"uri": asset.uri}


def get_asset_dependency(asset: AssetCondition) -> tuple[str, str, str] | None:
    """Return the label, type and id of the node for `asset` in the dependency view."""
    if isinstance(asset, Asset):
        return asset.name, "asset", json.dumps({"name": asset.name, "uri": asset.uri})
    if isinstance(asset, AssetAlias):
        return asset.name, "asset-alias", asset.name
    if isinstance(asset, AssetRef):
        label = str(asset.name or asset.uri)
        return label, "asset-name-ref" if asset.name else "asset-uri-ref", label
    return None
