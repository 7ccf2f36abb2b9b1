"""A local substitute for Airflow's triggerer, and for the users who respond to human-input tasks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import anyio

from dagwire.authoring.kinds.trigger_dag_run import RUN_TRIGGER
from dagwire.authoring.task_types import TIME_TRIGGER
from dagwire.local.database import InMemoryDatabase, LocalTaskInstance
from dagwire.local.errors import LocalError
from dagwire.protocol.outcomes import AwaitInputTask, DeferTask
from dagwire.protocol.requests import CreateHITLDetailPayload
from dagwire.runtime.api.deferral import FAILURE_METHOD, TRIGGER_TIMEOUT_ERROR
from dagwire.values.encoding.decode import decode_raw

# The method to resume with, and its keyword arguments.
ResumeCall = tuple[str, dict[str, Any]]


@dataclass(eq=False, repr=False)
class LocalTriggerer:
    database: InMemoryDatabase
    skip_waits: bool
    answers: Mapping[str, Any]
    """By task, an option, a list of options, or a dict of `chosen_options` and `params_input`."""
    prompt_user: Callable[[CreateHITLDetailPayload], Any] | None = None
    _prompt_lock: anyio.Lock = field(default_factory=anyio.Lock, init=False)

    async def wait_seconds(self, seconds: float) -> None:
        await anyio.sleep(0 if self.skip_waits else max(seconds, 0))

    async def wait_for_trigger(self, request: DeferTask) -> ResumeCall:
        kwargs = decode_raw(request.trigger_kwargs, "the trigger's kwargs")
        timeout = math.inf if request.trigger_timeout is None else request.trigger_timeout
        event: Any = None
        if request.classpath == TIME_TRIGGER and isinstance(timestamp := kwargs.get("moment"), datetime):
            seconds = (timestamp - datetime.now(UTC)).total_seconds()
            await self.wait_seconds(min(seconds, timeout))
            event = timestamp if seconds <= timeout else None
        elif request.classpath == RUN_TRIGGER:
            with anyio.move_on_after(timeout):
                event = await self._wait_for_runs(kwargs)
        else:
            raise LocalError(
                f"only Airflow's triggerer can run {request.classpath}. Run this Dag on Airflow, "
                "or test the task with dagwire.testing, whose resume() takes the event"
            )
        if event is None:
            return FAILURE_METHOD, {"error": TRIGGER_TIMEOUT_ERROR}
        return request.next_method, decode_raw(request.next_kwargs, "the arguments to resume with") | {"event": event}

    async def _wait_for_runs(self, kwargs: dict[str, Any]) -> object:
        keys = [(kwargs["dag_id"], run_id) for run_id in kwargs.get("run_ids") or ()]
        if not keys or not all(key in self.database.runs for key in keys):
            raise LocalError(f"it waits for a run of Dag {kwargs['dag_id']!r} that this command did not start")
        while not all(self.database.runs[key].state in kwargs["states"] for key in keys):
            if all(self.database.runs[key].state != "running" for key in keys):
                raise LocalError(f"the run that it waits for has ended, and not in one of {kwargs['states']}")
            await anyio.sleep(0.02)
        return RUN_TRIGGER, kwargs | {key[1]: self.database.runs[key].state for key in keys}

    async def wait_for_input(self, instance: LocalTaskInstance, request: AwaitInputTask) -> ResumeCall:
        question: CreateHITLDetailPayload = instance.question
        answer = self.answers.get(instance.name, self.answers.get(instance.group.task_id))
        if answer is None and self.prompt_user:
            async with self._prompt_lock:
                answer = await anyio.to_thread.run_sync(self.prompt_user, question, abandon_on_cancel=True)
        if answer is None and request.timeout is None:
            raise LocalError(
                f"it asks {question.subject!r}. Answer with --answer {instance.group.task_id}=OPTION, "
                f"where the options are {question.options}"
            )
        if answer is None:
            await self.wait_seconds(request.timeout or 0)
            if not question.defaults:
                return request.next_method, {"event": {"error": "the time to answer is up", "error_type": "timeout"}}
        return request.next_method, {"event": _build_response(question, answer)}


def _build_response(question: CreateHITLDetailPayload, answer: Any) -> dict[str, Any]:
    fields = answer if isinstance(answer, Mapping) else {"chosen_options": answer}
    chosen_options = fields.get("chosen_options") or question.defaults or question.options[: len(question.options) == 1]
    chosen_options = [chosen_options] if isinstance(chosen_options, str) else list(chosen_options)
    is_valid = chosen_options and all(option in question.options for option in chosen_options)
    if not is_valid or (len(chosen_options) > 1 and not question.multiple):
        quantifier = "from" if question.multiple else "one of"
        raise LocalError(f"the answer {chosen_options} does not fit; choose {quantifier} {question.options}")
    return {
        "chosen_options": chosen_options,
        "params_input": fields.get("params_input") or {},
        "responded_at": datetime.now(UTC),
        "responded_by_user": None if answer is None else {"id": "local", "name": "local"},
    }
