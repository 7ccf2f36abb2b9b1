"""Task definitions, and the refs that calling them returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, cast

from dagwire.authoring.arguments import Placeholder, UnresolvedValue, capture_argument
from dagwire.authoring.config import UNSUPPORTED_TASK_OPTIONS, OptionValues, validate_and_copy_options
from dagwire.authoring.edges import Node, add_edges
from dagwire.authoring.graph import Expansion, GroupNode, TaskNode, get_call_origin
from dagwire.authoring.kinds.base import Kind
from dagwire.errors import DagError
from dagwire.values.introspection.signature import get_function_name

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Unpack

    from dagwire.authoring.kinds.branch import ShortCircuitOptions
    from dagwire.authoring.kinds.sensor import SensorOptions
    from dagwire.authoring.options import NamedTaskOptions

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class TaskRef(Node, UnresolvedValue, Generic[R_co]):
    """A task in a Dag. Use it in edges, and pass it or its `output` to other tasks."""

    __slots__ = ()
    _member: TaskNode

    def __init__(self, node: TaskNode) -> None:
        self._member = node

    @property
    def task_id(self) -> str:
        """The full id, including the prefixes of the enclosing groups."""
        return self._member.id

    @property
    def output(self) -> R_co:
        """A placeholder for the task's result, typed as that result."""
        return cast(R_co, Placeholder(self._member))

    def __getitem__(self, key: str | int) -> Any:
        """Return a placeholder for `key` of the result, or for an XCom that the task pushed under `key`."""
        return Placeholder(self._member)[key]

    def as_setup(self) -> Self:
        """Mark this task as a setup, which is cleared whenever a task downstream of it is cleared."""
        self._member.graph.check_mutable()
        self._member.is_setup = True
        return self

    def as_teardown(
        self, *, setups: TaskRef[Any] | Sequence[TaskRef[Any]] = (), on_failure_fail_dagrun: bool = False
    ) -> Self:
        """Run this task once `setups` have succeeded and its other upstreams have finished, even if they failed."""
        node = self._member
        node.graph.check_mutable()
        refs = [setups] if isinstance(setups, Node) else list(setups)
        if not all(isinstance(ref, TaskRef) for ref in refs):
            raise DagError(node.graph.format_error(node, f"setups must be placed tasks, but they are {refs!r}"))
        add_edges(refs, self)
        for ref in refs:
            ref._member.is_setup = True
        node.is_teardown = True
        node.on_failure_fail_dagrun |= on_failure_fail_dagrun
        return self

    def _to_placeholder(self) -> Placeholder:
        return Placeholder(self._member)

    def __repr__(self) -> str:
        return f"<TaskRef {self._member.id!r}>"

    def __str__(self) -> str:  # type: ignore[override]
        return repr(self)


def validate_task_options(kind: Kind[Any], options: Mapping[str, Any], dag_id: str, name: str) -> OptionValues:
    owner = f"Dag {dag_id!r}, task {name!r}"
    return validate_and_copy_options(options, kind.option_names, UNSUPPORTED_TASK_OPTIONS, owner)


def add_task(
    node: TaskNode, args: tuple[Any, ...], kwargs: Mapping[str, Any], expansion: Expansion | None = None
) -> TaskRef[Any]:
    node.args = tuple([capture_argument(value, node.sources) for value in args])
    node.kwargs = {name: capture_argument(value, node.sources) for name, value in kwargs.items()}
    node.expansion = expansion
    node.graph.add_member(node)
    return TaskRef(node)


class Task(Generic[P, R]):
    """A task definition. Calling a Task adds it to its Dag; `fn` is the undecorated function."""

    __slots__ = ("_group", "_kind", "_name", "_options", "fn")

    def __init__(self, group: GroupNode, kind: Kind[Any], fn: Callable[..., Any], options: OptionValues) -> None:
        graph = group.graph
        graph.check_mutable()
        if isinstance(fn, Task) or not callable(fn):
            hint = "pass its `.fn`" if isinstance(fn, Task) else "give the id as task_id="
            raise DagError(f"Dag {graph.dag_id!r}: a task is made from a function, not {fn!r}; {hint}")
        self.fn = fn
        self._group = group
        self._kind = kind
        self._name = options["task_id"] if "task_id" in options else get_function_name(fn)
        self._options = validate_task_options(kind, options, graph.dag_id, self._name)
        graph.uncalled_tasks[self] = (self._name, get_call_origin())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> TaskRef[R]:
        return self._add_to_graph(args, kwargs, None)

    def override(self, **options: Unpack[NamedTaskOptions]) -> Self:
        """Return a copy of this task with `options` applied. Pass `task_id` to add the function a second time."""
        overridden = type(self)(self._group, self._kind, self.fn, {**self._options, **options})
        self._group.graph.uncalled_tasks.pop(self, None)
        return overridden

    def partial(self, **fixed: Any) -> PartialTask[R]:
        """Bind the `fixed` arguments, which all mapped instances share."""
        return PartialTask(self, fixed)

    def expand(self, **lists: Any) -> TaskRef[list[R]]:
        """Run one instance for each item of a list in `lists`, or for each combination if there are several."""
        return self.partial().expand(**lists)

    def expand_kwargs(self, records: Sequence[Mapping[str, Any]] | TaskRef[Any]) -> TaskRef[list[R]]:
        """Run one instance for each dict of arguments in `records`."""
        return self.partial().expand_kwargs(records)

    def _add_to_graph(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], expansion: Expansion | None
    ) -> TaskRef[Any]:
        node = TaskNode(self._group, self._name, self._kind, self.fn, self._options)
        ref = add_task(node, args, kwargs, expansion)
        node.graph.uncalled_tasks.pop(self, None)
        return ref

    def _resolve_node(self) -> TaskNode:
        """Return the node that calling this task added, or a new node that is in no Dag."""
        detached = TaskNode(self._group, self._name, self._kind, self.fn, self._options)
        return next((node for node in detached.graph.tasks if node.id == detached.id and node.fn is self.fn), detached)

    def __repr__(self) -> str:
        return f"<task {self._name!r}, not called>"


class SensorTask(Task[P, Any]):
    """A Task defined with `sensor`, whose `override` also accepts sensor options."""

    __slots__ = ()

    if TYPE_CHECKING:

        def override(self, **options: Unpack[SensorOptions]) -> Self:
            """Return a copy of this sensor with `options` applied. Pass `task_id` to add it a second time."""
            ...


class ShortCircuitTask(Task[P, bool]):
    """A Task defined with `short_circuit`, whose `override` also accepts short circuit options."""

    __slots__ = ()

    if TYPE_CHECKING:

        def override(self, **options: Unpack[ShortCircuitOptions]) -> Self:
            """Return a copy of this short circuit with `options` applied. Pass `task_id` to add it a second time."""
            ...


class PartialTask(Generic[R]):
    """A task with some arguments bound. `expand` or `expand_kwargs` adds it to the Dag."""

    def __init__(self, task: Task[Any, R], fixed: dict[str, Any]) -> None:
        self._task = task
        self._bound_kwargs = fixed

    def expand(self, **lists: Any) -> TaskRef[list[R]]:
        """Run one instance for each item or combination of `lists`, each with the bound arguments too."""
        expansion = Expansion()
        expansion.lists = capture_argument(lists, expansion.sources)
        return self._task._add_to_graph((), self._bound_kwargs, expansion)

    def expand_kwargs(self, records: Sequence[Mapping[str, Any]] | TaskRef[Any]) -> TaskRef[list[R]]:
        """Run one instance for each dict of arguments in `records`, each with the bound arguments too."""
        expansion = Expansion()
        expansion.records = capture_argument(records, expansion.sources)
        return self._task._add_to_graph((), self._bound_kwargs, expansion)
