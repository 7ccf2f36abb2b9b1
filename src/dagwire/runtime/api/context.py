"""The Context: a task's run information and its access to Airflow."""

from __future__ import annotations

from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, cast, overload

from msgspec.structs import asdict, replace

from dagwire import settings
from dagwire.errors import InvalidValue, UsageError
from dagwire.protocol.startup import DagRun, TaskInstance
from dagwire.runtime.log.structlog_adapter import TaskLog
from dagwire.values.introspection.signature import ContextBase

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from structlog.typing import FilteringBoundLogger

    from dagwire.authoring.task_types import Trigger
    from dagwire.runtime.api.asset_events import InletEvents, OutletEvents, TriggeringEvents
    from dagwire.runtime.api.client import AsyncClient, Client
    from dagwire.runtime.api.loop import Loop
    from dagwire.runtime.api.task_state import TaskExecutionState

P = ParamSpec("P")


class Context(ContextBase):
    """A task's run information and Airflow clients. A task receives it by annotating its first parameter."""

    def __init__(self, state: TaskExecutionState) -> None:
        self._state = state

    @property
    def map_label(self) -> str | None:
        """The name of this mapped instance in Airflow's UI. The task may assign it."""
        return self._state.map_label

    @map_label.setter
    def map_label(self, label: str | None) -> None:
        self._state.map_label = label

    @cached_property
    def ti(self) -> TaskInstance:
        """The task instance: its ids, `try_number`, `map_index`, `start_date` and `log_url`."""
        details = self._state.details
        defaults = {"start_date": details.start_date, "expanded_ti_count": details.ti_context.expanded_ti_count}
        fields: list[tuple[str, Any]] = [*defaults.items(), *asdict(details.ti).items()]
        return TaskInstance(**{name: value for name, value in fields if value is not None})

    @property
    def expanded_ti_count(self) -> int | None:
        """The number of instances of this task, or None if it is not mapped."""
        return self.ti.expanded_ti_count

    @cached_property
    def dag_run(self) -> DagRun:
        """The Dag run. Its `conf` is an empty dict, not None, if the run has no conf."""
        dag_run = self._state.details.ti_context.dag_run
        return replace(dag_run, conf=dag_run.conf or {})

    @property
    def max_tries(self) -> int:
        """The number of the last try that would still be retried."""
        return self._state.details.ti_context.max_tries

    @cached_property
    def params(self) -> Mapping[str, Any]:
        """The declared params, overlaid by the run's conf and validated."""
        job = self._state.job
        conf = (self.dag_run.conf or {}) if settings.get_settings().dag_run_conf_overrides_params else {}
        if job.operator:
            from dagwire.values.encoding.decode import decode_raw

            conf = decode_raw(job.operator.params, "the params")
            if isinstance(conf, str):  # the operator's error message
                raise InvalidValue(conf)
        # A form's params have no values until a user responds.
        declared = [job.dag.params if job.node else {}, {} if job.kind.params_are_form_fields else job.config.params]
        if any(declared):
            from dagwire.authoring.params import resolve_params

            conf = resolve_params(declared, conf)
        return MappingProxyType(conf)

    @property
    def cancelled(self) -> bool:
        """Whether the task was cancelled or timed out."""
        return self._state.cancellation.reason is not None

    @property
    def exception(self) -> BaseException | None:
        """The exception that ended the task, in a failure, retry or skip callback."""
        return self._state.error

    @cached_property
    def client(self) -> Client:
        """The blocking client for Variables, Connections, XComs and the rest of Airflow's API."""
        from dagwire.runtime.api.client import Client

        return Client(self._state.dispatcher)

    @cached_property
    def aclient(self) -> AsyncClient:
        """The async counterpart of `client`."""
        from dagwire.runtime.api.client import AsyncClient

        return AsyncClient(self._state.dispatcher)

    @cached_property
    def log(self) -> FilteringBoundLogger:
        """The task's logger, with structlog's methods, as in `ctx.log.info("Loaded", rows=2)`."""
        return cast("FilteringBoundLogger", TaskLog(self._state.log_sink))

    @cached_property
    def loop(self) -> Loop:
        """The current iteration of the enclosing loop, with its result and the previous one."""
        from dagwire.runtime.api.loop import Loop

        return Loop(self._state)

    @cached_property
    def inlet_events(self) -> InletEvents:
        """The past events of each inlet, oldest first, indexed by asset, alias or integer index."""
        from dagwire.runtime.api.asset_events import InletEvents

        return InletEvents(self._state.job.config.inlets, self.client)

    @cached_property
    def outlet_events(self) -> OutletEvents:
        """The events that are emitted when the task succeeds. Set `outlet_events[asset].extra` to attach data."""
        from dagwire.runtime.api.asset_events import OutletEvents

        return OutletEvents(self._state.job.config.outlets)

    @cached_property
    def triggering_asset_events(self) -> TriggeringEvents:
        """The events that triggered this run, indexed by asset or alias."""
        from dagwire.runtime.api.asset_events import TriggeringEvents

        return TriggeringEvents(self.dag_run.consumed_asset_events)

    @overload
    def defer(self, trigger: Trigger, /) -> NoReturn: ...
    @overload
    def defer(
        self,
        trigger: Trigger,
        resume: Callable[Concatenate[Context, Any, P], object],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> NoReturn: ...
    def defer(self, trigger: Trigger, resume: Any = None, /, *args: Any, **kwargs: Any) -> NoReturn:
        """End this process and free the worker until `trigger` fires.

        A new process then calls `resume(ctx, event, *args, **kwargs)`, whose result is the task's.
        """
        from dagwire.runtime.api.deferral import defer_task

        defer_task(self._state, trigger, resume, args, kwargs)

    if not TYPE_CHECKING:  # type checkers already reject Airflow's dict-style access

        def __getitem__(self, key: str) -> NoReturn:
            name = key if key in dir(Context) else f"dag_run.{key}" if key in DagRun.__struct_fields__ else "ti"
            raise UsageError(f"the context is not a dict, so it has no [{key!r}]. Write attributes, as in `ctx.{name}`")
