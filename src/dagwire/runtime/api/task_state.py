"""The state of one try, shared by the task's Context and its runner."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from dagwire.authoring.arguments import Placeholder, get_placeholder_target
from dagwire.authoring.config import DagConfig, HandlerConfig, OptionValues, RunConfig
from dagwire.authoring.kinds.function import TASK

if TYPE_CHECKING:
    from collections.abc import Callable, Container

    from dagwire.authoring.graph import TaskNode
    from dagwire.authoring.handler import TaskHandler
    from dagwire.authoring.kinds.base import Kind
    from dagwire.protocol.outcomes import LoopDecisionPayload
    from dagwire.protocol.startup import OperatorDetails, StartupDetails
    from dagwire.runtime.ipc.dispatcher import RequestDispatcher
    from dagwire.runtime.log.sink import LogSink
    from dagwire.runtime.process.cancellation import Cancellation


class Job:
    """The code and configuration that a task instance runs: a native task, which has a `node`, or a handler."""

    def __init__(
        self,
        function: Callable[..., Any] | None,
        config: RunConfig,
        explicit_options: OptionValues,
        node: TaskNode | None = None,
    ) -> None:
        self.function = function
        self.config = config
        self.explicit_options = explicit_options
        self.node = node
        self.kind: Kind[Any] = node.kind if node else TASK
        self.bundle_task_ids: Container[str] = node.graph.members_by_id if node else ()
        """The ids of the tasks in the job's Dag that this bundle runs."""
        self.operator: OperatorDetails | None = None

    @classmethod
    def from_task(cls, node: TaskNode) -> Job:
        return cls(node.fn, node.config, node.effective_options, node)

    @classmethod
    def from_handler(cls, handler: TaskHandler) -> Job:
        return cls(handler.fn, handler._config, handler._explicit_options)

    @cached_property
    def dag(self) -> DagConfig:
        """The Dag's configuration. A handler gets the defaults, since Airflow does not send its Dag."""
        return self.node.graph.config if self.node else DagConfig()

    @property
    def renders_templates(self) -> bool:
        return not isinstance(self.config, HandlerConfig) or self.config.render_templates

    @cached_property
    def is_mapped_over(self) -> bool:
        """Whether Airflow needs the length of the task's result. For a mapped task, Airflow counts the instances."""
        node = self.node
        if node is None or node.has_instances:
            return False
        expansions = (member.expansion for member in node.graph.members if member.expansion)
        inputs = (source for expansion in expansions for source in (expansion.records, *expansion.lists.values()))
        return any(type(source) is Placeholder and get_placeholder_target(source)[0] is node for source in inputs)


class TaskExecutionState:
    def __init__(
        self, dispatcher: RequestDispatcher, details: StartupDetails, cancellation: Cancellation, log_sink: LogSink
    ) -> None:
        self.dispatcher = dispatcher
        self.details = details
        self.cancellation = cancellation
        self.log_sink = log_sink
        self.job = Job(None, RunConfig(execution_timeout=None), {})
        self.error: BaseException | None = None
        self.map_label: str | None = None
        self.loop_decision: LoopDecisionPayload | None = None
        self.skips_on_timeout = False

    @property
    def rendered_map_index(self) -> str | None:
        return None if self.map_label is None else self.sanitize_text(str(self.map_label), 250)

    def write_log(self, level: int, text: str, error: BaseException | None = None) -> None:
        if level >= self.log_sink.get_threshold("dagwire"):
            self.log_sink.emit_record(level, "dagwire", self.dispatcher.masker.redact_text(text), {}, error)

    def sanitize_text(self, text: str, max_length: int) -> str:
        """Mask `text` and truncate it to `max_length` for a column of Airflow's database, which is stored unmasked."""
        return self.dispatcher.masker.redact_text(text).replace("\0", "").encode(errors="replace").decode()[:max_length]
