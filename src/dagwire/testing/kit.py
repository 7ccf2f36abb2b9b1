"""A test double for Airflow, which a test configures, runs tasks and Dags against, and inspects."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal
from msgspec.structs import replace

from dagwire import settings
from dagwire.errors import UsageError
from dagwire.host.supervisor import LogRecordData
from dagwire.local.api_server import LocalApiServer
from dagwire.local.bundle_process import parse_dags, prepare_launch_spec
from dagwire.local.dag_runner import LocalDagRunner, choose_dag
from dagwire.local.database import InMemoryDatabase, LocalTaskInstance, TaskInstanceGroup, create_run
from dagwire.local.replay import replay_recording
from dagwire.local.task_runner import RunObserver, build_argument_bindings, prepare_startup_details
from dagwire.local.triggerer import LocalTriggerer
from dagwire.protocol import outcomes
from dagwire.protocol.startup import LoopContext
from dagwire.runtime.api.bundle import Bundle
from dagwire.runtime.api.task_state import Job
from dagwire.testing.in_process import InProcessCancellation, Target, build_job, run_job
from dagwire.testing.results import RunResult, TaskResult, build_run_result, build_task_result
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_raw

Entry = Bundle | str | PathLike[str]

_STATES: dict[type, str] = {
    outcomes.SucceedTask: "success",
    outcomes.RetryTask: "up_for_retry",
    outcomes.RescheduleTask: "up_for_reschedule",
    outcomes.DeferTask: "deferred",
    outcomes.AwaitInputTask: "awaiting_input",
}


@contextmanager
def _reload_settings() -> Iterator[None]:
    """Read the settings again for the block, since a test may have changed AIRFLOW__* variables."""
    with settings.override_settings(settings.Settings()):
        yield


class Kit:
    """A test double for Airflow. Set its attributes, or pass them by name. Tasks' writes appear in `variables`."""

    def __init__(
        self,
        *,
        variables: Mapping[str, Any] | None = None,
        connections: Mapping[str, Any] | None = None,
        xcoms: Mapping[str | tuple[str, str], Any] | None = None,
        conf: Mapping[str, Any] | None = None,
        logical_date: datetime | None = datetime(2026, 1, 1, tzinfo=UTC),
        ti: Mapping[str, Any] | None = None,
        dag_run: Mapping[str, Any] | None = None,
    ) -> None:
        self.variables = dict(variables or {})
        self.connections = dict(connections or {})
        """Each a Connection, a URI or a dict."""
        self.xcoms = dict(xcoms or {})
        """For `call`: what other tasks returned, by their id, or pushed, by (id, key)."""
        self.conf = dict(conf or {})
        self.logical_date = logical_date
        self.ti = dict(ti or {})
        """For `call`: fields of `ctx.ti` to change, such as try_number or map_index."""
        self.dag_run = dict(dag_run or {})
        """Fields of `ctx.dag_run` to change."""
        self._cancellations: set[InProcessCancellation] = set()
        self._last_call: tuple[Job, LocalTaskInstance] | None = None

    def call(self, target: Target, /, *args: Any, **kwargs: Any) -> TaskResult:
        """Run one try of `target`, which is a task, a handler or a plain function, in this process.

        Arguments and results go through the real encoding. An omitted argument comes from the Dag.
        """
        return self._call_target(InProcessCancellation(None), target, args, kwargs)

    async def acall(self, target: Target, /, *args: Any, **kwargs: Any) -> TaskResult:
        """Run `target` as `call` does, from an async test. An `async def` body runs on the test's event loop."""
        cancellation = InProcessCancellation(asyncio.get_running_loop())
        try:
            return await anyio.to_thread.run_sync(
                self._call_target, cancellation, target, args, kwargs, abandon_on_cancel=True
            )
        except asyncio.CancelledError:
            cancellation.request_stop("the test was cancelled")
            raise

    def cancel(self) -> None:
        """Stop the calls in progress, as SIGTERM would. Safe in any thread or coroutine."""
        if not self._cancellations:
            raise UsageError("no call is in progress; cancel from another thread or coroutine, once it has begun")
        for cancellation in list(self._cancellations):
            cancellation.request_stop("the test cancelled the task")

    @_reload_settings()
    def resume(self, event: Any) -> TaskResult:
        """Resume the task that deferred in the last call, as if its trigger had fired with `event`."""
        if self._last_call is None or not isinstance(outcome := self._last_call[1].outcome, outcomes.DeferTask):
            raise UsageError("resume() follows a call that ended as deferred")
        next_kwargs = encode_raw(decode_raw(outcome.next_kwargs, "the saved arguments") | {"event": event}, "the event")
        return self._run_attempt(
            InProcessCancellation(None), *self._last_call, next_method=outcome.next_method, next_kwargs=next_kwargs
        )

    def run_dag(
        self,
        entry: Entry,
        dag_id: str | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        skip_waits: bool = True,
    ) -> RunResult:
        """Run all tasks of a Dag as `dagwire run` does. `entry` is a Bundle, its script, or a packed file."""
        with start_blocking_portal() as portal:
            return portal.call(lambda: self.arun_dag(entry, dag_id, answers=answers, skip_waits=skip_waits))

    async def arun_dag(
        self,
        entry: Entry,
        dag_id: str | None = None,
        *,
        answers: Mapping[str, Any] | None = None,
        skip_waits: bool = True,
    ) -> RunResult:
        """Run a Dag as `run_dag` does, from an async test."""
        database, log = InMemoryDatabase(self.variables, self.connections), _LogCollector()
        original = dict(database.variables)
        triggerer = LocalTriggerer(database, skip_waits=skip_waits, answers=answers or {})
        with prepare_launch_spec(_get_entry_path(entry), database, print) as launch_spec:
            dags = await parse_dags(launch_spec, database)
            run = create_run(choose_dag(list(dags), dag_id), self.conf, self.logical_date, **self.dag_run)
            await LocalDagRunner(launch_spec, dags, database, triggerer, log).run_dag(run)
        self._copy_variable_changes(original, database)
        return build_run_result(list(database.runs.values()), log.records, database.masker)

    def replay(self, recording: str | PathLike[str], entry: Entry) -> None:
        """Raise AssertionError unless the bundle `entry` sends the requests in `recording`, a DAGWIRE_RECORD file."""
        database, path = InMemoryDatabase(), _get_entry_path(entry)
        with start_blocking_portal() as portal, prepare_launch_spec(path, database, print) as launch_spec:
            differences = portal.call(replay_recording, Path(recording), launch_spec, database)
        if differences:
            raise AssertionError("\n".join([f"the bundle no longer follows {recording}:", *differences]))

    @_reload_settings()
    def _call_target(
        self, cancellation: InProcessCancellation, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> TaskResult:
        job, dag_id, task_id = build_job(target)
        run = create_run(dag_id, self.conf, self.logical_date, **self.dag_run)

        def ensure_group(name: str) -> TaskInstanceGroup:
            return run.instance_groups[name][0] if name in run.instance_groups else TaskInstanceGroup(run, name)

        for address, value in self.xcoms.items():
            producer, key = (address, "return_value") if isinstance(address, str) else address
            ensure_group(producer).instances[0].xcoms[key] = encode_raw(value, f"XCom {key!r} of {producer!r}")
        group = ensure_group(task_id)
        if (index := self.ti.get("map_index", 0 if job.node and job.node.has_instances else -1)) >= 0:
            group.expand_instances(index + 1)
        instance = group.instances[-1]
        instance.try_number = self.ti.get("try_number", 1)
        bindings = build_argument_bindings(args, kwargs)
        return self._run_attempt(cancellation, job, instance, arg_bindings=bindings or None)

    def _run_attempt(
        self, cancellation: InProcessCancellation, job: Job, instance: LocalTaskInstance, **context: Any
    ) -> TaskResult:
        database = InMemoryDatabase(self.variables, self.connections)
        database.add_run(instance.group.run)
        original = dict(database.variables)
        if job.node and (loop := job.node.loop_group) and loop.gate:
            context["loop"] = LoopContext(1, loop.max_iterations, job.node.id, False)
        details = prepare_startup_details(instance, job.node.config.retries if job.node else 0, **context)
        self._cancellations.add(cancellation)
        try:
            details = replace(details, ti=replace(details.ti, **self.ti))
            records, error = run_job(job, details, LocalApiServer(database, instance), cancellation, database)
        finally:
            self._cancellations.discard(cancellation)
        outcome = instance.outcome
        instance.set_state(_STATES.get(type(outcome)) or getattr(outcome, "state", "failed"))
        instance.reason = getattr(outcome, "retry_reason", None)
        self._last_call = job, instance
        self._copy_variable_changes(original, database)
        trigger = getattr(outcome, "classpath", None)
        return build_task_result(instance, records, database.masker, error=error, trigger=trigger)

    def _copy_variable_changes(self, original: dict[str, str], database: InMemoryDatabase) -> None:
        self.variables.update({key: text for key, text in database.variables.items() if original.get(key) != text})
        for key in original.keys() - database.variables.keys():
            self.variables.pop(key, None)


class _LogCollector(RunObserver):
    def __init__(self) -> None:
        self.records: dict[LocalTaskInstance | None, list[LogRecordData]] = {}

    def handle_log_record(self, instance: LocalTaskInstance | None, record: LogRecordData) -> None:
        self.records.setdefault(instance, []).append(record)


def _get_entry_path(entry: Entry) -> Path:
    """Return the script or packed file of `entry`. Each task's process obtains a Bundle by running its script."""
    if not isinstance(entry, Bundle):
        return Path(entry)
    bundles = {value for value in entry._script_globals.values() if isinstance(value, Bundle)}
    if bundles != {entry}:
        raise UsageError(
            "each task runs in a new process, which imports the script again, so this must be the one Bundle that "
            "a script makes at its top level. Write a script that serves this one, and pass its path"
        )
    return Path(entry._script_globals["__file__"])
