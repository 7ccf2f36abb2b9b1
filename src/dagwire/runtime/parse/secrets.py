"""Redaction of secrets that were read at import from the display-only fields of a serialized Dag.

Fields that Airflow acts on are unchanged: ids, references, tags, pools, queues, assets, and a param's default and
schema, which populate the trigger form.
"""

import re
from collections.abc import Iterator
from typing import Any

from dagwire.values.masking import Masker

_DAG_FIELDS = ("description", "doc_md", "dag_display_name", "owner_links")
_GROUP_FIELDS = ("tooltip", "doc_md", "group_display_name")
_TASK_FIELDS = (
    "op_args", "op_kwargs", "conf", "note", "doc_md", "map_index_template", "task_display_name", "_task_display_name",
)  # fmt: skip
_REFERENCE_PATTERN = re.compile(r"<output of .+>")

_FieldSelection = tuple[dict[str, Any], tuple[str, ...]]


def redact_serialized_dag(serialized: dict[str, Any], masker: Masker) -> dict[str, Any]:
    for container, names in _iterate_dag_fields(serialized["dag"]) if masker.has_secrets else ():
        for name in container.keys() & names:
            container[name] = _restore_references(masker.redact_leaves(container[name]), container[name])
            if name == "op_kwargs":
                container[name] = {parameter: masker.redact_keys(value) for parameter, value in container[name].items()}
            elif name in ("op_args", "conf"):
                container[name] = masker.redact_keys(container[name])
    return serialized


def _restore_references(redacted: Any, original: Any) -> Any:
    """Return `redacted` with the references to other tasks' results restored from `original`."""
    if isinstance(original, dict):
        return {key: _restore_references(redacted[key], item) for key, item in original.items()}
    if isinstance(original, list):
        return list(map(_restore_references, redacted, original))
    return original if isinstance(original, str) and _REFERENCE_PATTERN.fullmatch(original) else redacted


def _iterate_dag_fields(dag: dict[str, Any]) -> Iterator[_FieldSelection]:
    yield dag, _DAG_FIELDS
    yield dag.get("default_args", {}).get("__var", {}), _TASK_FIELDS
    yield from _iterate_input_fields(dag)
    yield from _iterate_group_fields(dag["task_group"])
    for task in (envelope["__var"] for envelope in dag["tasks"]):
        yield task, _TASK_FIELDS
        yield task.get("partial_kwargs", {}), _TASK_FIELDS
        yield from _iterate_input_fields(task)
    for edges in dag["edge_info"].values():
        yield from ((edge, ("label",)) for edge in edges.values())
    for dependency in dag["dag_dependencies"]:
        if dependency["dependency_type"] == "trigger" and dependency["label"] != dependency["dependency_id"]:
            yield dependency, ("label",)


def _iterate_group_fields(group: dict[str, Any]) -> Iterator[_FieldSelection]:
    yield group, _GROUP_FIELDS
    yield from _iterate_input_fields(group)
    for kind, child in group["children"].values():
        if kind == "taskgroup":
            yield from _iterate_group_fields(child)


def _iterate_input_fields(container: dict[str, Any]) -> Iterator[_FieldSelection]:
    """Yield the mapped inputs and params of `container`. Redaction preserves the lengths that Airflow expands by."""
    yield container.get("expand_input", {}), ("value",)
    yield from ((param, ("description",)) for _, param in container.get("params", ()))
