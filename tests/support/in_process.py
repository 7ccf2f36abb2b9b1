"""In-process execution of one task try through `Kit`, with a fake clock and scripted Airflow replies."""

import time
from dataclasses import dataclass, field
from datetime import timedelta

import msgpack
from msgspec.structs import replace

from dagwire.local.api_server import LocalApiServer
from dagwire.local.task_runner import prepare_startup_details
from dagwire.testing import Kit, TaskResult
from dagwire.values.encoding.encode import encode_raw
from tests.support.airflow_schema import validate_request
from tests.support.peer import NOW, ErrorReply, Transcript, build_error_response

CALLBACK_EVENTS = ("execute", "success", "failure", "retry", "skipped")
SECRET = "hunter2-hunter2"
_MAX_SLEEP_COUNT = 100


@dataclass
class TaskRunResult(Transcript):
    kit: TaskResult | None = None
    sleep_durations: list = field(default_factory=list)

    @property
    def state(self):
        assert len(self.outcomes) == 1
        return self.kit.state

    @property
    def request_types(self):
        return [request["type"] for request in self.requests]

    @property
    def skipped_task_ids(self):
        return [task for request in self.get_requests("SkipDownstreamTasks") for task in request["tasks"]]

    @property
    def text(self):
        return "\n".join(record.event for record in self.kit.logs)


def run_task_in_process(
    monkeypatch, target, answers=None, *, kit=None, event=None, saved=None, method="execute_complete", **context
):
    """Run `target` once. `context` overrides fields of `ti_context`. With `event` or `saved`, resume at `method`."""
    result, answers, original_handler = TaskRunResult(), answers or {}, LocalApiServer.handle_request
    if event is not None or saved is not None:
        context |= {"next_method": method, "next_kwargs": encode_raw(saved or {"event": event}, "the event")}

    def build_details(*args, **kwargs):
        details = prepare_startup_details(*args, **kwargs)
        return replace(details, ti_context=replace(details.ti_context, **context))

    def handle_request(host, body):
        result.requests.append(request := msgpack.unpackb(bytes(body), timestamp=3))
        if request["type"] not in answers:
            return original_handler(host, body)
        reply = answers[request["type"]]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, ErrorReply):
            return None, build_error_response("API_SERVER_ERROR", status_code=reply.status)
        return reply, None

    def record_sleep(seconds):
        result.sleep_durations.append(seconds)
        if len(result.sleep_durations) > _MAX_SLEEP_COUNT:
            raise KeyboardInterrupt  # the only exception that the task runner does not catch

    with monkeypatch.context() as patch:
        patch.setattr("dagwire.testing.kit.prepare_startup_details", build_details)
        patch.setattr(LocalApiServer, "handle_request", handle_request)
        patch.setattr(time, "sleep", record_sleep)
        patch.setattr(time, "clock_gettime", lambda _: NOW.timestamp() + sum(result.sleep_durations))
        try:
            result.kit = (kit or Kit()).call(target)
        except KeyboardInterrupt:
            raise AssertionError(f"the task slept more than {_MAX_SLEEP_COUNT} times") from None
    for request in result.requests:
        validate_request(request)
    return result


def add_seconds_to_now(seconds):
    return NOW + timedelta(seconds=seconds)


def make_task_body(*steps):
    """Return a task body that returns or raises each of `steps` in order, and then repeats the last."""
    remaining_steps = list(steps)

    def run_next_step():
        step = remaining_steps.pop(0) if len(remaining_steps) > 1 else remaining_steps[0]
        if isinstance(step, BaseException):
            raise step
        return step

    run_next_step.__name__ = "t"  # the default task_id
    return run_next_step


def make_recording_callbacks(calls):
    """Return callback options that append the event name to `calls` when they run."""
    return {
        f"on_{event_name}_callback": lambda ctx, event_name=event_name: calls.append(event_name)
        for event_name in CALLBACK_EVENTS
    }


def make_kit_with_secret(**options):
    return Kit(variables={"api_key": SECRET}, **options)


def add_downstream_tasks(dag, ref):
    """Add a child task, a grandchild task and a teardown task downstream of `ref`."""
    ref >> dag.empty("child") >> dag.empty("grandchild", trigger_rule="all_done")
    ref >> dag.empty("clean").as_teardown()
    return ref
