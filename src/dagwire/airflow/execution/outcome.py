"""Conversion of the outcome of a task's process to a return value or to an Airflow exception."""

from typing import Any, NamedTuple, NoReturn

from airflow.sdk import Asset, AssetAlias
from msgspec import Raw

from dagwire.airflow.adapter.attributes import get_run_context
from dagwire.airflow.adapter.exceptions import AirflowException, AirflowFailException, AirflowSkipException
from dagwire.airflow.execution.handler_exceptions import rebuild_exception
from dagwire.airflow.execution.startup_message import build_asset_profiles
from dagwire.airflow.execution.stock_exceptions import build_exit_error, build_function_error, get_exit_code
from dagwire.airflow.relay.xcom_values import decode_for_airflow
from dagwire.errors import FailTask
from dagwire.host.supervisor import RequestHandler, describe_exit_code
from dagwire.protocol import outcomes
from dagwire.protocol.message import decode_body, get_message_type_name

_OUTCOME_TYPES = ("SucceedTask", "RetryTask", "TaskState", "DeferTask")
# Airflow's runner sends these for the task itself.
_TASK_RUNNER_REQUESTS = ("SetExecutionTimeout", "SetRenderedFields", "SetRenderedMapIndex")
_SYSTEM_EXIT = ("builtins", "SystemExit")
_MAP_LABEL_KEY = "dagwire_map_label"


class _SerializedTrigger(NamedTuple):
    """A trigger whose class needs to be importable only in the triggerer."""

    classpath: str
    kwargs: dict[str, Any]

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return self.classpath, self.kwargs


class OutcomeCollector:
    """A request handler that records the process's outcome and result, and passes other requests to `relay`."""

    def __init__(self, task: Any, context: Any, relay: RequestHandler) -> None:
        self._task = task
        self._context = context
        self._relay = relay
        self._outcome: outcomes.Outcome | None = None
        self._result: Raw | None = None

    def handle_request(self, body: Raw) -> tuple[object, object]:
        request_type = get_message_type_name(body)
        if request_type in _OUTCOME_TYPES:
            self._outcome = self._outcome or decode_body(body, getattr(outcomes, request_type))
        elif request_type == "Returned":
            self._result = decode_body(body, outcomes.Returned).value
        elif request_type not in _TASK_RUNNER_REQUESTS:
            return self._relay(body)
        return None, None

    def has_outcome(self) -> bool:
        return self._outcome is not None

    def apply_outcome(self, exit_code: int | None) -> Any:
        """Return the task's result, or raise its outcome as an exception. `exit_code` applies if there is none."""
        task, outcome = self._task, self._outcome
        if label := getattr(outcome, "rendered_map_index", None):
            self._context.update({_MAP_LABEL_KEY: label, "map_index_template": f"{{{{ {_MAP_LABEL_KEY} }}}}"})
        if (effective_code := self._get_effective_exit_code(exit_code)) in task.skip_on_exit_code:
            raise AirflowSkipException(f"The process exited with code {effective_code}, which is in skip_on_exit_code")
        if isinstance(outcome, outcomes.SucceedTask):
            self._add_outlet_events(outcome)
            return None if self._result is None else decode_for_airflow(self._result, "the return value")
        if isinstance(outcome, outcomes.DeferTask):
            self._defer_task(outcome)
        function_kind, location = ("handler", f" in {task.bundle}") if task.bundle else ("function", "")
        if getattr(outcome, "state", None) == "skipped":
            raise AirflowSkipException(f"The {function_kind} {task.handler!r} skipped the task")
        subject = f"Task {task.task_id!r} of Dag {task.dag_id!r}"
        if outcome is None:
            process = f"the bundle {task.bundle}" if task.bundle else f"the process of {task.handler}()"
            message = f"{subject}: {process} {describe_exit_code(exit_code or 0)}. Its output is in the log"
            if task.bundle:
                raise AirflowException(message)
            raise _set_note(build_exit_error(exit_code or 0, task.handler), message)
        is_final = isinstance(outcome, outcomes.TaskState) and get_run_context(self._context["ti"]).should_retry
        reason = getattr(outcome, "retry_reason", None) or "see the log"
        raised = getattr(outcome, "exception", None)
        if raised and not task.bundle and _SYSTEM_EXIT in raised.classes:
            reason = f"{task.handler}() called sys.exit({raised.message}), whose status is not in skip_on_exit_code"
            raise _set_note(build_exit_error(get_exit_code(raised), task.handler), f"{subject} failed: {reason}")
        if raised:
            # Even with no retries left, a retry policy could reschedule any other class.
            is_final = is_final or (FailTask.__module__, FailTask.__name__) in raised.classes
            if task.bundle:
                error = rebuild_exception(raised, AirflowFailException if is_final else BaseException)
            else:
                error = build_function_error(raised, task.handler, is_final)
            raise _set_note(error, f"{subject} failed{location}. The {function_kind}'s traceback is in the log")
        raise (AirflowFailException if is_final else AirflowException)(f"{subject} failed{location}: {reason}")

    def _get_effective_exit_code(self, exit_code: int | None) -> int | None:
        """Return the code with which a stock operator's process would have exited, or None if none applies.

        The runtime itself compares the code of a SystemExit with `skip_on_exit_code`.
        """
        if self._outcome is None:
            return exit_code
        if isinstance(self._outcome, outcomes.SucceedTask):
            return 0
        raised = getattr(self._outcome, "exception", None)
        return 1 if raised and not self._task.bundle and _SYSTEM_EXIT not in raised.classes else None

    def _defer_task(self, outcome: outcomes.DeferTask) -> NoReturn:
        """Defer the task. `outcome.next_kwargs` stays encoded, since Airflow might not be able to deserialize it."""
        trigger_kwargs = decode_for_airflow(outcome.trigger_kwargs, "the trigger's kwargs", is_result=False)
        raise self._task.defer(
            trigger=_SerializedTrigger(outcome.classpath, trigger_kwargs),
            method_name=outcome.next_method,
            kwargs={"saved": bytes(outcome.next_kwargs).hex()},
            timeout=outcome.trigger_timeout,
        )

    def _add_outlet_events(self, success: outcomes.SucceedTask) -> None:
        task, events = self._task, self._context["outlet_events"]
        declared_outlets = build_asset_profiles(task.outlets)
        added_outlets = [_build_asset(profile) for profile in success.task_outlets if profile not in declared_outlets]
        task.outlets = [*task.outlets, *added_outlets]  # a new list, since default_args may share one between tasks
        for event in success.outlet_events:
            if alias := event.get("source_alias_name"):
                asset = Asset(**event["dest_asset_key"], extra=event["dest_asset_extra"])
                events[AssetAlias(alias)].add(asset, event["extra"])
            else:
                events[Asset(**event["dest_asset_key"])].extra.update(event["extra"])


def _set_note(error: BaseException, note: str) -> BaseException:
    """Make `note` the only note of `error`, and return `error`."""
    vars(error)["__notes__"] = [note]
    return error


def _build_asset(profile: outcomes.AssetProfile) -> object:
    if profile.type == "AssetAlias":
        return AssetAlias(profile.name)
    identifiers = {name: value for name in ("name", "uri") if (value := getattr(profile, name))}
    return Asset(**identifiers) if profile.type == "Asset" else Asset.ref(**identifiers)
