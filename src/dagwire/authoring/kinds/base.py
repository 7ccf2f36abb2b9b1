"""The definition of a task kind, and the interfaces that its validator and its runner use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn, Protocol, TypeVar

from msgspec import Struct

from dagwire.authoring.config import TaskConfig

if TYPE_CHECKING:
    from dagwire.authoring.task_types import Trigger
    from dagwire.protocol.message import Call
    from dagwire.protocol.outcomes import Outcome
    from dagwire.protocol.startup import StartupDetails

C = TypeVar("C", bound=TaskConfig)
C_co = TypeVar("C_co", covariant=True)
T = TypeVar("T")

# The `next_method` of a deferral that resumes without calling a user function.
DEFAULT_RESUME_METHOD = "execute_complete"


class TaskSuspension(BaseException):
    """The exception that ends the process with `outcome` but leaves the task for Airflow to resume."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class RunsClient(Protocol):
    """The subset of `Client` that task kinds use."""

    def xcom_push(self, key: str, value: Any) -> None: ...
    def get_state(self, key: str) -> Any: ...
    def set_state(self, key: str, value: Any) -> None: ...
    def get_dag_run_state(self, dag_id: str, run_id: str) -> str: ...
    def get_dag_run_count(self, dag_id: str, *, run_ids: Sequence[str]) -> int: ...


class TaskServices(Protocol[C_co]):
    """The runtime operations available to a task kind while its task runs."""

    @property
    def config(self) -> C_co: ...
    @property
    def details(self) -> StartupDetails: ...
    @property
    def timezone(self) -> str | int: ...
    @property
    def rendered_map_index(self) -> str | None: ...
    @property
    def client(self) -> RunsClient: ...

    def bind_body(
        self,
        default_function: Callable[..., Any] = ...,
        *,
        default_resume_result: Any = None,
        allow_generator: bool = False,
    ) -> Callable[[], Any]:
        """Return the task's function, or else `default_function`, with its arguments bound.

        After a deferral, return the resume function that the deferral named.
        """

    def get_resume_event(self) -> Any:
        """Return the event that resumed the task, or None if it was not deferred. Raises TaskError on failure."""

    def execute_call(self, call: Call[T]) -> T: ...
    def write_log(self, level: int, text: str, error: BaseException | None = None) -> None: ...
    def mask_secrets(self, text: str) -> str: ...
    def defer(self, trigger: Trigger) -> NoReturn: ...

    def sleep(self, seconds: float, *, is_polling: bool = False) -> float:
        """Sleep for `seconds` and return the time slept, which is shorter in a local run."""

    def follow_branches(self, choice: Any) -> Any:
        """Skip the direct children that `choice` does not name, and return the result to store."""

    def skip_downstream(self, *, recursive: bool) -> bool:
        """Skip the direct children, or all descendants if `recursive`. Return whether no result is to be stored."""

    def skip_if_timed_out(self) -> None: ...
    def decide_loop(self, stop: bool, reason: str | None) -> None: ...


class StaticTaskInfo(NamedTuple):
    """The statically known parts of a task, which its kind's validator receives."""

    arguments: Mapping[str, Any]
    """The arguments that contain no template or placeholder."""
    return_type: Any
    """The function's return annotation."""


def _get_task_options_type() -> type:
    from dagwire.authoring.options import NamedTaskOptions

    return NamedTaskOptions


class Kind(Struct, Generic[C], kw_only=True, eq=False, dict=True):
    """The options, validation, serialization and execution of one kind of task."""

    get_options_type: Callable[[], type] = _get_task_options_type
    """Returns the TypedDict of the options. A function, so that only validation imports that type."""
    config_type: type[C]
    airflow_fields: Mapping[str, Any]
    """The task type and UI attributes in Airflow's Dag JSON."""
    run: Callable[[TaskServices[C]], Any]
    argument_names: tuple[str, ...] = ()
    """The options that may hold upstream outputs and templates, like any argument."""
    dag_argument: str | None = None
    """The name of the argument that holds the id of a Dag to trigger."""
    can_skip_downstream: bool = False
    stores_return_value: bool = False
    """Whether the task's result is the function's return value, unchanged."""
    params_are_form_fields: bool = False
    validate_task: Callable[[C, StaticTaskInfo], Iterable[str]] = lambda config, task: ()
    serialize_extra_fields: Callable[[C], Mapping[str, Any]] = lambda config: {}
    """Returns additional fields for the Dag JSON."""
    build_template_fields: Callable[[C, Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Builds the template fields from the arguments. The default fields are `op_args` and `op_kwargs`."""

    @cached_property
    def option_names(self) -> frozenset[str]:
        return frozenset([*self.config_type.__struct_fields__, *self.argument_names, "task_id"])
