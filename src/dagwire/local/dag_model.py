"""A serialized Dag, read as Airflow's scheduler reads it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any


def strip_type_tags(data: Any) -> Any:
    if isinstance(data, list):
        return [strip_type_tags(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("__type") in ("dict", "timedelta", "datetime"):
        return strip_type_tags(data["__var"])
    return {key: strip_type_tags(item) for key, item in data.items()}


@dataclass(eq=False)
class SerializedTask:
    """One task. `fields` are its serialized fields, including a mapped task's `partial_kwargs`."""

    id: str
    fields: dict[str, Any]
    order: int = 0
    upstream: list["SerializedTask"] = field(default_factory=list)
    downstream: list["SerializedTask"] = field(default_factory=list)
    # The `expand_input` of the task, or of its mapped group.
    expansion: dict[str, Any] | None = None
    mapped_group: str | None = None
    loop: dict[str, Any] | None = None
    # Indirect upstream setups that must succeed first, and for a teardown the tasks that must finish first.
    setups: list["SerializedTask"] = field(default_factory=list)
    scope: list["SerializedTask"] = field(default_factory=list)
    dependents: list["SerializedTask"] = field(default_factory=list)

    @property
    def is_setup(self) -> bool:
        return bool(self.fields.get("is_setup"))

    @property
    def is_teardown(self) -> bool:
        return bool(self.fields.get("is_teardown"))

    @property
    def loop_id(self) -> str | None:
        return str(self.loop["gate_task_id"]) if self.loop else None

    @property
    def expand_inputs(self) -> list[Any]:
        """The inputs that the task maps over: each a literal, or the id of the task that returns the list."""
        if self.expansion is None:
            return []
        value = strip_type_tags(self.expansion["value"])
        inputs = value.values() if self.expansion["type"] == "dict-of-lists" else [value]
        return [
            source["__var"]["task_id"] if isinstance(source, dict) and source.get("__type") == "xcomref" else source
            for source in inputs
        ]


class SerializedDagView:
    def __init__(self, dag: dict[str, Any]) -> None:
        self.dag = dag
        self.dag_id: str = dag["dag_id"]
        self.tasks: dict[str, SerializedTask] = {}
        self.groups: dict[str, set[str]] = {}
        for serialized in (item["__var"] for item in dag["tasks"]):
            fields = serialized | strip_type_tags(serialized.get("partial_kwargs", {}))
            task_id = serialized["task_id"]
            self.tasks[task_id] = SerializedTask(task_id, fields, expansion=serialized.get("expand_input"))
        for task in self.tasks.values():
            task.downstream = [self.tasks[task_id] for task_id in task.fields.get("downstream_task_ids", ())]
            task.dependents = list(task.downstream)
            for child in task.downstream:
                child.upstream.append(task)
        self._read_group("", dag["task_group"])
        order = TopologicalSorter({task: task.upstream for task in self.tasks.values()}).static_order()
        self.tasks = {task.id: task for task in order}
        for index, task in enumerate(self.tasks.values()):
            task.order = index
            self._add_indirect_dependencies(task)

    def find_leaf_tasks(self) -> list[SerializedTask]:
        """Return the tasks that determine the run's state. A teardown counts only with `on_failure_fail_dagrun`."""

        def affects_run_state(task: SerializedTask) -> bool:
            return not task.is_teardown or bool(task.fields.get("on_failure_fail_dagrun"))

        tasks = self.tasks.values()
        leaves = [task for task in filter(affects_run_state, tasks) if not any(map(affects_run_state, task.downstream))]
        return leaves or [task for task in tasks if not task.downstream]

    def _read_group(self, group_id: str, group: dict[str, Any]) -> set[str]:
        members = self.groups[group_id] = set()
        for child_id, (kind, child) in group["children"].items():
            members |= self._read_group(child_id, child) if kind == "taskgroup" else {child_id}
        for task in (self.tasks[task_id] for task_id in members) if {"loop", "expand_input"} & group.keys() else ():
            if "loop" in group:
                task.loop = group["loop"]
            else:
                task.expansion, task.mapped_group = group["expand_input"], group_id
        return members

    def _add_indirect_dependencies(self, task: SerializedTask) -> None:
        for source in task.expand_inputs if task.mapped_group else ():
            if isinstance(source, str):
                self.tasks[source].dependents.append(task)
        if not task.is_setup:
            return
        descendants = _find_reachable_tasks(task.downstream, "downstream")
        teardowns = [child for child in task.downstream if child.is_teardown]
        covered = set() if teardowns else descendants
        for teardown in teardowns:
            between = descendants & _find_reachable_tasks(teardown.upstream, "upstream")
            covered |= between
            for dependent in between.difference(teardown.upstream):
                teardown.scope.append(dependent)
                dependent.dependents.append(teardown)
        for dependent in covered.difference(task.downstream):
            if not dependent.is_teardown:
                dependent.setups.append(task)
                task.dependents.append(dependent)


def _find_reachable_tasks(starts: Iterable[SerializedTask], direction: str) -> set[SerializedTask]:
    reachable = set(starts)
    pending = list(reachable)
    while pending:
        unvisited = set(getattr(pending.pop(), direction)) - reachable
        reachable |= unvisited
        pending += unvisited
    return reachable
