"""Dags and task groups: the two scopes that contain tasks."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from dagwire.authoring.arguments import Placeholder, capture_argument
from dagwire.authoring.config import UNSUPPORTED_DAG_OPTIONS, DagConfig, GroupConfig, validate_and_copy_options
from dagwire.authoring.edges import Node
from dagwire.authoring.graph import Expansion, Graph, GroupNode, TaskNode
from dagwire.authoring.kinds.function import EMPTY, TASK
from dagwire.authoring.task import SensorTask, ShortCircuitTask, Task, TaskRef, add_task, validate_task_options
from dagwire.errors import DagError
from dagwire.values.introspection.signature import get_function_name

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from datetime import datetime, timedelta
    from typing import Unpack

    from dagwire.authoring import options as accepted
    from dagwire.authoring.decorator_types import SensorDecorator, ShortCircuitDecorator, TaskDecorator
    from dagwire.authoring.kinds.base import Kind
    from dagwire.authoring.kinds.human_input import ApprovalOptions, HumanInputOptions
    from dagwire.authoring.kinds.trigger_dag_run import TriggerOptions
    from dagwire.authoring.task_types import HumanResponse

T = TypeVar("T")


class Scope:
    """The methods that add each kind of task to a Dag or a task group. Each kind is imported on first use."""

    __slots__ = ()
    _member: GroupNode

    @property
    def task(self) -> TaskDecorator:
        """The decorator that defines a task: `@x.task`, `@x.task(**options)` or `x.task(fn, **options)`."""
        return partial(self._define_task, Task, TASK)

    @property
    def branch(self) -> TaskDecorator:
        """The decorator for a task that returns the ids, refs or groups to follow, or None. The rest is skipped."""
        from dagwire.authoring.kinds.branch import BRANCH

        return partial(self._define_task, Task, BRANCH)

    @property
    def short_circuit(self) -> ShortCircuitDecorator:
        """The decorator for a task whose False result skips everything downstream."""
        from dagwire.authoring.kinds.branch import SHORT_CIRCUIT

        return partial(self._define_task, ShortCircuitTask, SHORT_CIRCUIT)

    @property
    def sensor(self) -> SensorDecorator:
        """The decorator for a task that is polled until it returns a truthy value."""
        from dagwire.authoring.kinds.sensor import SENSOR

        return partial(self._define_task, SensorTask, SENSOR)

    def task_group(self, group_id: str, **options: Unpack[accepted.GroupOptions]) -> TaskGroup:
        """Add a group. The ids of its tasks start with `group_id` and a dot, unless `prefix_group_id=False`."""
        graph = self._member.graph
        owner = f"Dag {graph.dag_id!r}, group {group_id!r}"
        validated_options = validate_and_copy_options(options, GroupConfig.__struct_fields__, (), owner)
        node = GroupNode(graph, self._member, group_id, validated_options)
        graph.add_member(node)
        return TaskGroup(node)

    def empty(self, task_id: str, **options: Unpack[accepted.TaskOptions]) -> TaskRef[None]:
        """Add a task that does nothing and starts no process."""
        return self._add_builtin_task(EMPTY, task_id, options)

    def trigger_dag_run(
        self,
        task_id: str,
        *,
        #: The Dag to start.
        trigger_dag_id: str,
        **options: Unpack[TriggerOptions],
    ) -> TaskRef[None]:
        """Add a task that starts a run of the Dag `trigger_dag_id`."""
        from dagwire.authoring.kinds.trigger_dag_run import TRIGGER

        return self._add_builtin_task(TRIGGER, task_id, options, trigger_dag_id=trigger_dag_id)

    def wait_until(
        self, task_id: str, moment: datetime | str, **options: Unpack[accepted.TaskOptions]
    ) -> TaskRef[None]:
        """Add a task that waits in Airflow's triggerer until `moment`."""
        from dagwire.authoring.kinds.wait import WAIT

        return self._add_builtin_task(WAIT, task_id, options, moment=moment)

    def wait_for(
        self, task_id: str, duration: timedelta | float, **options: Unpack[accepted.TaskOptions]
    ) -> TaskRef[None]:
        """Add a task that waits in Airflow's triggerer for `duration`, counted from the task's start."""
        from dagwire.authoring.kinds.wait import WAIT

        return self._add_builtin_task(WAIT, task_id, options, duration=duration)

    def approval(
        self,
        task_id: str,
        *,
        #: The question's title in the UI.
        subject: str,
        **options: Unpack[ApprovalOptions],
    ) -> TaskRef[HumanResponse]:
        """Add a task that waits for a person to approve `subject`. A rejection skips its direct children."""
        from dagwire.authoring.kinds.human_input import APPROVAL, APPROVE, REJECT

        return self._add_builtin_task(APPROVAL, task_id, options, subject=subject, options=[APPROVE, REJECT])

    def human_input(
        self,
        task_id: str,
        *,
        #: The question's title in the UI.
        subject: str,
        #: What the person chooses from.
        options: Sequence[str] = ("OK",),
        **task_options: Unpack[HumanInputOptions],
    ) -> TaskRef[HumanResponse]:
        """Add a task that waits for a person to choose among `options` and to fill in its `params`."""
        from dagwire.authoring.kinds.human_input import HUMAN_INPUT

        return self._add_builtin_task(HUMAN_INPUT, task_id, task_options, subject=subject, options=options)

    if not TYPE_CHECKING:  # hidden so that type checkers reject `with`

        def __enter__(self) -> None:
            raise DagError(
                "there is no current Dag or group, so `with` has no use. Write `dag = Dag(...)` or "
                "`group = dag.task_group(...)`, and then `@dag.task` or `@group.task`"
            )

        __exit__ = __enter__

    def _define_task(
        self, task_class: type[Task[..., Any]], kind: Kind[Any], fn: Callable[..., Any] | None = None, /, **options: Any
    ) -> Any:
        if fn is None:
            return lambda fn: task_class(self._member, kind, fn, options)
        return task_class(self._member, kind, fn, options)

    def _add_builtin_task(self, kind: Kind[Any], task_id: str, task_options: Any, /, **arguments: Any) -> TaskRef[Any]:
        options = validate_task_options(kind, task_options, self._member.graph.dag_id, task_id)
        arguments.update((name, options.pop(name)) for name in kind.argument_names if name in options)
        return add_task(TaskNode(self._member, task_id, kind, None, options), (), arguments)


class Dag(Scope):
    """A graph of tasks. A Dag has no effect until it is passed to `Bundle.register`."""

    __slots__ = ("_member",)

    def __init__(self, dag_id: str, **options: Unpack[accepted.DagOptions]) -> None:
        validated_options = validate_and_copy_options(
            options, DagConfig.__struct_fields__, UNSUPPORTED_DAG_OPTIONS, f"Dag {dag_id!r}"
        )
        self._member = Graph(dag_id, validated_options).root

    @property
    def dag_id(self) -> str:
        """The Dag's id in Airflow."""
        return self._member.graph.dag_id

    def __repr__(self) -> str:
        return f"<Dag {self.dag_id!r}>"


class TaskGroup(Scope, Node):
    """A nested scope. An edge from the group starts at its leaves, and an edge to it ends at its roots."""

    __slots__ = ()
    _member: GroupNode

    def __init__(self, node: GroupNode) -> None:
        self._member = node

    @property
    def group_id(self) -> str:
        """The full id, including the prefixes of the enclosing groups."""
        return self._member.id

    def expand(self, **one_list: Sequence[T]) -> T:
        """Run the group once per item of the one list passed by keyword, and return a placeholder for the item.

        Call `expand` again, with another keyword, to run the group once per combination.
        """
        existing_lists = self._member.expansion.lists if self._member.expansion else {}
        if len(one_list) != 1 or existing_lists.keys() & one_list.keys():
            raise DagError(self._format_error("give expand() one new name, as in `path = group.expand(path=paths)`"))
        expansion = self._ensure_expansion()
        expansion.lists.update(capture_argument(one_list, expansion.sources))
        return cast(T, Placeholder(self._member, tuple(one_list)))

    def expand_kwargs(self, records: Sequence[T]) -> T:
        """Run the group once per dict in `records`, and return a placeholder for the dict."""
        if self._member.expansion:
            raise DagError(self._format_error("it is mapped already; call expand_kwargs() once, without expand()"))
        expansion = self._ensure_expansion()
        expansion.records = capture_argument(records, expansion.sources)
        return cast(T, Placeholder(self._member))

    def loop(self, *, max_iterations: int, until: Callable[..., Any] | None = None) -> Self:
        """Run the group `max_iterations` times, or until `until(ctx)` is true after an iteration."""
        if self._member.gate:
            raise DagError(self._format_error("it is a loop already; call loop() once"))
        name = get_function_name(until) if until else ""
        name = name if name.isidentifier() and name.isascii() else "__loop_gate"
        from dagwire.authoring.kinds.loop_condition import GATE

        gate = TaskNode(self._member, name, GATE, until, {})
        gate.graph.add_member(gate)
        self._member.gate, self._member.max_iterations = gate, max_iterations
        return self

    def _ensure_expansion(self) -> Expansion:
        self._member.graph.check_mutable()
        self._member.expansion = self._member.expansion or Expansion()
        return self._member.expansion

    def _format_error(self, text: str) -> str:
        return self._member.graph.format_error(self._member, text)

    def __repr__(self) -> str:
        return f"<TaskGroup {self._member.id!r}>"
