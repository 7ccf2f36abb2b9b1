"""A serialized Dag as nested boxes and the arrows between them."""

from dataclasses import dataclass, field
from typing import Any

from dagwire.local.dag_model import SerializedDagView


@dataclass(eq=False)
class Box:
    """A task, or a group if it has `members`. The layout sets `x` and `y`, relative to the parent's corner."""

    key: str
    title: str
    note: str
    parent: "Box | None"
    members: "list[Box] | None" = None
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0

    def get_path_from_root(self) -> "list[Box]":
        """Return the boxes from the root to this box, inclusive."""
        return [*self.parent.get_path_from_root(), self] if self.parent else [self]


@dataclass(eq=False)
class Arrow:
    start: Box
    end: Box
    label: str | None
    # Empty boxes that route the arrow around the columns between its endpoints.
    waypoints: list[Box] = field(default_factory=list)


class Diagram:
    def __init__(self, dag: dict[str, Any]) -> None:
        self._dag_view = SerializedDagView(dag)
        self._boxes: dict[str, Box] = {}
        self._edges: list[tuple[str, str]] = []
        self.root = Box("root", dag["dag_id"], "", None, [])
        self._add_members(self.root, "", dag["task_group"])
        # As in Airflow's UI, one arrow at a group's border represents all the task edges that it expands to.
        group_edges = {(self._boxes[start], self._boxes[end]) for start, end in self._edges}
        for task in self._dag_view.tasks.values():
            starts = self._boxes[task.id].get_path_from_root()
            for child in task.downstream:
                ends = self._boxes[child.id].get_path_from_root()
                if not any((start, end) in group_edges for start in starts for end in ends):
                    self._edges.append((task.id, child.id))
        self.arrows = [
            Arrow(self._boxes[start], self._boxes[end], self._get_edge_label(start, end)) for start, end in self._edges
        ]

    def _add_members(self, box: Box, group_id: str, group: dict[str, Any]) -> None:
        assert box.members is not None
        for key, (kind, child) in group["children"].items():
            member = self._boxes[key] = Box(f"n{len(self._boxes)}", key.removeprefix(f"{group_id}."), "", box)
            box.members.append(member)
            if kind == "operator":
                fields = self._dag_view.tasks[key].fields
                member.title = fields.get("_task_display_name") or fields.get("task_display_name") or member.title
                member.note = _format_task_note(fields)
                continue
            member.title, member.members = child["group_display_name"] or member.title, []
            member.note = "loop" if "loop" in child else "mapped" if "expand_input" in child else ""
            inherited = {task for other_id in child["upstream_group_ids"] for task in self._dag_view.groups[other_id]}
            self._edges += [(task, key) for task in child["upstream_task_ids"] if task not in inherited]
            self._edges += [(key, target) for target in child["downstream_group_ids"] + child["downstream_task_ids"]]
            self._add_members(member, key, child)

    def _get_edge_label(self, start: str, end: str) -> str | None:
        start += "" if start in self._dag_view.tasks else ".downstream_join_id"
        end += "" if end in self._dag_view.tasks else ".upstream_join_id"
        label: str | None = self._dag_view.dag["edge_info"].get(start, {}).get(end, {}).get("label")
        return label


def _format_task_note(fields: dict[str, Any]) -> str:
    kind = fields.get("_operator_name") or fields["task_type"].removeprefix("Dagwire").removesuffix("Operator")
    flags = [name for name in ("setup", "teardown", "mapped") if fields.get(f"is_{name}") or fields.get(f"_is_{name}")]
    rule = "" if fields.get("is_teardown") else fields.get("trigger_rule", "")
    return ", ".join(filter(None, [kind.removeprefix("@task").lstrip("."), *flags, rule]))
