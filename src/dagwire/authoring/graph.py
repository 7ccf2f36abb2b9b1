"""The internal graph of a Dag. `edge_resolution` computes its task edges during `register`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeAlias

from msgspec import Struct

from dagwire import settings
from dagwire.authoring.config import DagConfig, GroupConfig, OptionValues, TaskConfig, resolve_config
from dagwire.authoring.kinds.base import Kind
from dagwire.errors import DagError, DagValidationError

# A code object and a bytecode offset. The line number needs a linear scan, so it is computed only for errors.
Origin: TypeAlias = tuple[CodeType, int]

_NO_TASKS: Any = frozenset()


def get_call_origin() -> Origin:
    """Return the innermost call site outside dagwire."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dagwire."):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def format_origin(origin: Origin) -> str:
    code, offset = origin
    line = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
    return f"{code.co_filename}:{line}"


def _merge_options(outer: OptionValues, inner: OptionValues) -> OptionValues:
    options = outer | inner
    if "params" in inner and type(outer.get("params")) is type(inner["params"]) is dict:
        options["params"] = outer["params"] | inner["params"]
    return options


class Expansion(Struct, eq=False):
    """The input that a task or group is mapped over: one list per argument, or one list of argument dicts."""

    lists: dict[str, Any] = {}
    records: Any = None
    sources: list[Member] = []


class Member:
    """A task or a group."""

    __slots__ = ("expansion", "graph", "id", "origin", "parent")

    expansion: Expansion | None
    graph: Graph
    id: str
    origin: Origin
    parent: GroupNode | None

    def iter_ancestors(self) -> Iterator[GroupNode]:
        """Yield the enclosing groups, from the innermost to the root."""
        group = self.parent
        while group is not None:
            yield group
            group = group.parent

    @property
    def mapped_group(self) -> GroupNode | None:
        return next((group for group in self.iter_ancestors() if group.expansion), None)

    @property
    def loop_group(self) -> GroupNode | None:
        return next((group for group in self.iter_ancestors() if group.gate), None)

    def __repr__(self) -> str:
        return f"{'group' if isinstance(self, GroupNode) else 'task'} {self.id!r}"


class TaskNode(Member):
    __slots__ = (
        "_cached_config", "args", "downstream", "explicit_options", "fn", "is_setup", "is_teardown", "kind", "kwargs",
        "on_failure_fail_dagrun", "sources", "upstream",
    )  # fmt: skip

    def __init__(
        self, group: GroupNode, name: str, kind: Kind[Any], fn: Callable[..., Any] | None, options: OptionValues
    ) -> None:
        self.graph = group.graph
        self.parent = group
        self.id = group.qualify_id(name)
        self.kind = kind
        self.fn = fn
        self.explicit_options = options
        self._cached_config: tuple[object, TaskConfig] | None = None
        self.origin = get_call_origin()
        self.expansion = None
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        self.sources: list[Member] = []
        self.is_setup = self.is_teardown = self.on_failure_fail_dagrun = False
        self.upstream: set[TaskNode] = _NO_TASKS  # until the edges are resolved
        self.downstream: set[TaskNode] = _NO_TASKS

    @property
    def effective_options(self) -> OptionValues:
        """The task's explicit options merged over the `default_args` of its groups and its Dag."""
        assert self.parent is not None
        options = _merge_options(self.parent.defaults, self.explicit_options)
        return options | {"trigger_rule": "all_done_setup_success"} if self.is_teardown else options

    @property
    def config(self) -> TaskConfig:
        cache_key = settings.get_settings(), self.is_teardown
        if self._cached_config is None or self._cached_config[0] != cache_key:
            self._cached_config = cache_key, resolve_config(self.kind.config_type, self.effective_options)
        return self._cached_config[1]

    @property
    def has_instances(self) -> bool:
        return self.expansion is not None or self.mapped_group is not None

    def find_descendants(self) -> set[TaskNode]:
        descendant_tasks, pending = set[TaskNode](), [self]
        while pending:
            unvisited = pending.pop().downstream - descendant_tasks
            descendant_tasks |= unvisited
            pending += unvisited
        return descendant_tasks

    def is_collected_by(self, reader: Member) -> bool:
        """Return whether `reader` receives a list of this task's results, one per mapped instance or loop iteration."""
        if self.expansion:
            return True
        scope = self.mapped_group or self.loop_group
        return scope is not None and scope not in reader.iter_ancestors()


class GroupNode(Member):
    __slots__ = (
        "config", "defaults", "depth", "explicit_options", "gate", "max_iterations", "members", "name", "prefix",
    )  # fmt: skip

    def __init__(self, graph: Graph, parent: GroupNode | None, name: str, options: OptionValues) -> None:
        self.graph = graph
        self.parent = parent
        self.name = name
        self.id = parent.qualify_id(name) if parent else ""
        self.explicit_options, self.config = options, resolve_config(GroupConfig, options)
        self.prefix: str = f"{self.id}." if parent and self.config.prefix_group_id else ""
        self.depth: int = parent.depth + 1 if parent else 0
        self.origin = get_call_origin()
        self.expansion = None
        self.gate: TaskNode | None = None
        self.max_iterations = 0
        self.members: list[Member] = []
        default_args = self.config.default_args
        self.defaults: OptionValues = _merge_options(
            parent.defaults if parent else {}, default_args if type(default_args) is dict else {}
        )

    def qualify_id(self, name: str) -> str:
        if not isinstance(name, str):
            raise DagError(f"Dag {self.graph.dag_id!r}: an id must be a str, not {name!r}")
        return self.prefix + name

    def collect_tasks(self) -> list[TaskNode]:
        """Return the tasks of this group and its nested groups."""
        nested_tasks, pending = [], [self]
        while pending:
            for member in pending.pop().members:
                if isinstance(member, TaskNode):
                    nested_tasks.append(member)
                elif isinstance(member, GroupNode):
                    pending.append(member)
        return nested_tasks

    def find_roots(self) -> list[TaskNode]:
        tasks = self.collect_tasks()
        group_tasks = set(tasks)
        return [task for task in tasks if group_tasks.isdisjoint(task.upstream)]

    def find_leaves(self) -> list[TaskNode]:
        """Return the tasks with no downstream in this group, replacing each teardown with its non-setup upstreams."""
        tasks = self.collect_tasks()
        group_tasks = set(tasks)
        terminal_tasks = [task for task in tasks if group_tasks.isdisjoint(task.downstream)]
        leaves = {task for task in terminal_tasks if not task.is_teardown}
        teardowns = [task for task in terminal_tasks if task.is_teardown]
        visited = set(teardowns)
        while teardowns:
            for task in (teardowns.pop().upstream & group_tasks) - visited:
                visited.add(task)
                if task.is_teardown:
                    teardowns.append(task)
                elif not task.is_setup and all(child.is_teardown for child in task.downstream & group_tasks):
                    leaves.add(task)
        return list(leaves) or terminal_tasks


# A declared edge: upstream, downstream and label.
Link: TypeAlias = tuple[Member, Member, str | None]


class Graph:
    def __init__(self, dag_id: str, options: OptionValues) -> None:
        self.dag_id = dag_id
        self.explicit_options = options
        self._cached_config: tuple[object, DagConfig] | None = None
        if type(defaults := options.get("default_args")) is dict:  # as in Airflow, these also apply to the Dag
            date_names = "start_date", "end_date"
            options |= {name: defaults[name] for name in date_names if not options.get(name) and name in defaults}
            if "params" in defaults:
                options |= _merge_options({"params": options.get("params", {})}, {"params": defaults["params"]})
        self.root = GroupNode(self, None, "", {"default_args": options.get("default_args")})
        if "queue" in options:
            self.root.defaults.setdefault("queue", options["queue"])
        self.tasks: list[TaskNode] = []
        self.groups: list[GroupNode] = []
        self.links: list[Link] = []
        self.uncalled_tasks: dict[object, tuple[str, Origin]] = {}
        self.members_by_id: dict[str, Member] = {}
        self.is_registered = self.has_resolved_edges = False

    @property
    def config(self) -> DagConfig:
        if self._cached_config is None or self._cached_config[0] is not settings.get_settings():
            self._cached_config = settings.get_settings(), resolve_config(DagConfig, self.explicit_options)
        return self._cached_config[1]

    @property
    def members(self) -> list[Member]:
        return [*self.groups, *self.tasks]

    def check_mutable(self) -> None:
        if self.is_registered:
            raise DagError(
                f"Dag {self.dag_id!r} is registered and can no longer change; call register() after this line"
            )

    def add_member(self, member: TaskNode | GroupNode) -> None:
        self.check_mutable()
        assert member.parent is not None
        member.parent.members.append(member)
        if isinstance(member, TaskNode):
            self.tasks.append(member)
        else:
            self.groups.append(member)

    def format_error(self, member: Member | None, text: str) -> str:
        """Return `text` prefixed with the source location and id of `member`, or of the Dag if `member` is None."""
        if member is None or member is self.root:
            return f"{format_origin(self.root.origin)}: Dag {self.dag_id!r}: {text}"
        return f"{format_origin(member.origin)}: Dag {self.dag_id!r}, {member}: {text}"


def raise_validation_errors(errors: list[str]) -> None:
    """Raise one DagValidationError that lists the first 20 of `errors`, if there are any."""
    if errors:
        overflow_lines = [f"... and {len(errors) - 20} more"] if len(errors) > 20 else []
        raise DagValidationError("\n".join(errors[:20] + overflow_lines))
