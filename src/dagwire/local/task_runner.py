"""Running one task instance, including its retries, reschedules and deferrals."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import anyio

from dagwire.host.preload_table import TaskReference
from dagwire.host.spawn import LaunchSpec
from dagwire.host.supervisor import LogRecordData, Supervisor, describe_exit_code
from dagwire.local.api_server import LocalApiServer
from dagwire.local.bundle_process import select_task_server, supervise_process
from dagwire.local.database import LocalTaskInstance
from dagwire.local.errors import LocalError
from dagwire.local.triggerer import LocalTriggerer
from dagwire.protocol import outcomes
from dagwire.protocol.startup import ArgBinding, StartupDetails, TIRunContext, WireTaskInstance
from dagwire.values.encoding.encode import encode_raw

_MAX_RETRY_DELAY_SECONDS = 24 * 3600


class RunObserver:
    """A listener for state changes and log records. The CLI prints them, and the test kit stores them."""

    def handle_state_change(self, instance: LocalTaskInstance) -> None:
        """Handle a change of `instance.state`."""

    def handle_log_record(self, instance: LocalTaskInstance | None, record: LogRecordData) -> None:
        """Handle `record`, which `instance` logged. `instance` is None for a record of the Dag run."""


def prepare_startup_details(instance: LocalTaskInstance, retries: int, **context: Any) -> StartupDetails:
    group, run, try_number = instance.group, instance.group.run.data, instance.try_number
    if "next_method" not in context:  # a resumed task keeps its start date
        instance.start_date = datetime.now(UTC)
    ti_key = run.dag_id, group.task_id, run.run_id, try_number, instance.map_index
    expanded_count = len(group.instances) if group.is_expanded else None
    ti = WireTaskInstance(instance.id, *ti_key, start_date=instance.start_date, expanded_ti_count=expanded_count)
    return StartupDetails(ti, TIRunContext(run, retries, should_retry=try_number <= retries, **context))


@dataclass(eq=False)
class LocalTaskRunner:
    """The runner of one task instance. `fields` are the serialized fields of its task."""

    instance: LocalTaskInstance
    fields: dict[str, Any]
    launch_spec: LaunchSpec
    api_server: LocalApiServer
    triggerer: LocalTriggerer
    observer: RunObserver

    def __post_init__(self) -> None:
        self._supervisor: Supervisor | None = None
        self._cancel_scope = anyio.CancelScope()
        self._is_stopped = False

    def request_stop(self) -> None:
        self._is_stopped = True
        if self._supervisor:
            self._supervisor.request_stop()
        else:
            self._cancel_scope.cancel()

    async def run_instance(self, semaphores: list[anyio.Semaphore], **context: Any) -> str:
        """Run the instance and return its terminal state. `semaphores` are held only while a process runs."""
        with self._cancel_scope:
            try:
                return await self._run_attempts(semaphores, context)
            except LocalError as error:
                self.instance.reason = f"This task cannot run locally: {error}"
                self._log_record({"level": "error", "event": self.instance.reason})
        return "failed" if self.instance.try_number else "skipped"

    async def _run_attempts(self, semaphores: list[anyio.Semaphore], context: dict[str, Any]) -> str:
        instance, retries = self.instance, self.fields.get("retries", 0)
        resume_context: dict[str, Any] = {}
        reschedule_context: dict[str, Any] = {}
        while True:
            outcome = await self._run_process(semaphores, retries, context | resume_context | reschedule_context)
            resume_context = {}
            if isinstance(outcome, outcomes.SucceedTask):
                return "success"
            if isinstance(outcome, outcomes.TaskState):
                return outcome.state
            if instance.state == "skipped":  # while it waited for a semaphore
                return "skipped"
            if self._is_stopped or (outcome is None and instance.try_number > retries):
                return "failed"
            if isinstance(outcome, outcomes.RescheduleTask):
                reschedule_context = await self._wait_for_reschedule(outcome, reschedule_context)
            elif isinstance(outcome, outcomes.DeferTask | outcomes.AwaitInputTask):
                if isinstance(outcome, outcomes.DeferTask):
                    self._set_state("deferred")
                    method, kwargs = await self.triggerer.wait_for_trigger(outcome)
                else:
                    self._set_state("awaiting_input")
                    method, kwargs = await self.triggerer.wait_for_input(instance, outcome)
                resume_context = {"next_method": method, "next_kwargs": encode_raw(kwargs, "the event")}
            else:
                reschedule_context = {}
                self._set_state("up_for_retry")
                await self.triggerer.wait_seconds(self._compute_retry_delay(outcome))

    async def _run_process(
        self, semaphores: list[anyio.Semaphore], retries: int, context: Any
    ) -> outcomes.Outcome | None:
        instance = self.instance
        async with AsyncExitStack() as exit_stack:
            for semaphore in semaphores:
                await exit_stack.enter_async_context(semaphore)
            if instance.state == "skipped":
                return None
            if instance.state in (None, "scheduled", "up_for_retry"):
                instance.try_number += 1
            if "next_method" not in context:
                instance.xcoms.clear()
            instance.outcome = None
            self._set_state("running")
            start_time = time.monotonic()
            handle_request = self.api_server.handle_request
            task = TaskReference(instance.group.run.data.dag_id, instance.group.task_id)
            launch_spec = select_task_server(self.launch_spec, task)
            self._supervisor = Supervisor(launch_spec, handle_request, self._log_record, may_fork=True)
            exit_code = await supervise_process(self._supervisor, prepare_startup_details(instance, retries, **context))
            self._supervisor = None
        instance.duration_seconds += time.monotonic() - start_time
        instance.reason = getattr(instance.outcome, "retry_reason", None)
        if instance.outcome is None:
            instance.reason = f"The process {describe_exit_code(exit_code)}"
            self._log_record({"level": "error", "event": instance.reason})
        return instance.outcome

    async def _wait_for_reschedule(self, outcome: outcomes.RescheduleTask, previous: dict[str, Any]) -> dict[str, Any]:
        self._set_state("up_for_reschedule")
        await self.triggerer.wait_seconds((outcome.reschedule_date - datetime.now(UTC)).total_seconds())
        first_start_date = previous.get("first_task_reschedule_start_date", outcome.end_date)
        if self.triggerer.skip_waits:  # the sensor's timeout still counts the time that was skipped
            first_start_date -= outcome.reschedule_date - outcome.end_date
        return {
            "task_reschedule_count": previous.get("task_reschedule_count", 0) + 1,
            "first_task_reschedule_start_date": first_start_date,
        }

    def _compute_retry_delay(self, outcome: outcomes.Outcome | None) -> float:
        if isinstance(outcome, outcomes.RetryTask) and outcome.retry_delay_seconds is not None:
            return outcome.retry_delay_seconds
        backoff_factor = (self.fields.get("retry_exponential_backoff") or 1) ** min(self.instance.try_number - 1, 30)
        max_delay = self.fields.get("max_retry_delay", _MAX_RETRY_DELAY_SECONDS)
        return float(min(self.fields.get("retry_delay", 300) * backoff_factor, max_delay))

    def _log_record(self, record: LogRecordData) -> None:
        self.observer.handle_log_record(self.instance, record)

    def _set_state(self, state: str) -> None:
        self.instance.set_state(state)
        self.observer.handle_state_change(self.instance)


def build_argument_bindings(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[ArgBinding]:
    """Encode `args` and `kwargs` as bindings that override the Dag's or the stub's. Only dagwire's hosts send them."""
    arguments = [*(("", value) for value in args), *kwargs.items()]
    return [
        ArgBinding(name, "given", encode_raw(value, f"argument {name or index + 1!r}"))
        for index, (name, value) in enumerate(arguments)
    ]
