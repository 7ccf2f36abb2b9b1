"""The results that a test inspects."""

from dataclasses import dataclass, field
from typing import Any

from dagwire.host.log_format import STANDARD_FIELDS
from dagwire.host.supervisor import LogRecordData
from dagwire.local.database import LocalDagRun, LocalTaskInstance
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.masking import Masker


@dataclass(frozen=True)
class LogRecord:
    """One entry of a task's log, with secrets masked. `event` is its message."""

    level: str
    event: str
    logger: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class TaskResult:
    """The result of one try. `state` is Airflow's state, such as success, failed, up_for_retry or deferred."""

    state: str | None
    try_number: int
    xcoms: dict[str, Any] = field(repr=False)
    """The XComs as a downstream task would read them, before conversion to its annotations."""
    logs: list[LogRecord] = field(repr=False)
    reason: str | None
    error: BaseException | None = None
    """The exception that the task raised. Set only for a task that ran in this process."""
    trigger: str | None = None
    """The class that a deferred task waits for."""

    @property
    def value(self) -> Any:
        """The task's return value. Raises AssertionError unless the task succeeded."""
        if self.state != "success":
            raise AssertionError(f"the task ended as {self.state}, so it has no value: {self.reason}") from self.error
        return self.xcoms.get("return_value")


@dataclass(frozen=True)
class RunResult:
    """The result of a Dag run. `tasks` is keyed by task id, plus `[index]` if mapped and `#iteration` in a loop."""

    dag_id: str
    state: str
    tasks: dict[str, TaskResult] = field(repr=False)
    triggered: list["RunResult"] = field(repr=False, default_factory=list)

    @property
    def states(self) -> dict[str, str | None]:
        """The final state of each task."""
        return {name: task.state for name, task in self.tasks.items()}

    @property
    def values(self) -> dict[str, Any]:
        """The return value of each successful task."""
        return {name: task.value for name, task in self.tasks.items() if task.state == "success"}

    def __getitem__(self, name: str) -> TaskResult:
        return self.tasks[name]

    def __repr__(self) -> str:
        reasons = {name: task.reason for name, task in self.tasks.items() if task.state == "failed"}
        return f"<run of {self.dag_id}: {self.state}{f' {reasons}' if reasons else ''}>"


def build_task_result(
    instance: LocalTaskInstance, records: list[LogRecordData], masker: Masker, **fields: Any
) -> TaskResult:
    logs = []
    for record in map(masker.redact_record, records):
        extra_fields = {key: record[key] for key in record if key not in STANDARD_FIELDS}
        logs.append(LogRecord(record["level"], record["event"], record.get("logger", ""), extra_fields))
    stored = {key: decode_raw(value, f"XCom {key!r}") for key, value in instance.xcoms.items()}
    xcoms = convert_value(stored, Any, "an XCom")
    reason = instance.reason and masker.redact_text(instance.reason)
    return TaskResult(instance.state, instance.try_number, xcoms, logs, reason, **fields)


def build_run_result(
    runs: list[LocalDagRun], records: dict[LocalTaskInstance | None, list[LogRecordData]], masker: Masker
) -> RunResult:
    """Build the result of the first of `runs`, which triggered the others."""
    run, *triggered_runs = runs
    tasks = {
        instance.name: build_task_result(instance, records.get(instance, []), masker)
        for instance in run.iterate_instances()
    }
    triggered = [build_run_result([triggered_run], records, masker) for triggered_run in triggered_runs]
    return RunResult(run.data.dag_id, run.state, tasks, triggered)
