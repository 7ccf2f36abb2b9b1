"""The task that triggers a run of another Dag and optionally waits for it."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from msgspec import UNSET
from msgspec.structs import force_setattr

from dagwire import clock, settings
from dagwire.authoring.config import TaskConfig, build_settings_field
from dagwire.authoring.kinds.base import Kind, StaticTaskInfo, TaskServices
from dagwire.authoring.options import Duration, RunState, TaskOptions
from dagwire.authoring.task_types import Trigger
from dagwire.authoring.timetables import parse_datetime_option
from dagwire.authoring.validation.options import validate_id_syntax
from dagwire.errors import AirflowError, FailTask, InvalidValue, SkipTask, TaskError
from dagwire.protocol import requests
from dagwire.protocol.data import TRIGGER_LINK_KEY, TRIGGER_RUN_ID_KEY
from dagwire.protocol.message import send_request, send_typed_request
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_raw
from dagwire.values.key_validation import validate_id
from dagwire.values.masking import format_excerpt, parse_json

RUN_TRIGGER = "airflow.providers.standard.triggers.external_task.DagStateTrigger"


class TriggerOptions(TaskOptions, total=False):
    """The options of `trigger_dag_run`."""

    #: The new run's id. Unless set, `manual__` followed by the run's date.
    trigger_run_id: str | None
    #: The new run's conf, as a dict or JSON text.
    conf: Mapping[str, Any] | str | None
    #: The new run's logical date. Defaults to the current time if neither this nor `run_after` is given.
    logical_date: datetime | str | None
    #: The earliest time at which the new run may start.
    run_after: datetime | str | None
    #: The note that the UI shows on the new run.
    note: str | None
    #: If that run exists already, clears it so that it runs again.
    reset_dag_run: bool
    #: If that run exists already, skips this task instead of failing it.
    skip_when_already_exists: bool
    #: Fails if the other Dag is paused.
    fail_when_dag_is_paused: bool
    #: Waits until the new run has ended.
    wait_for_completion: bool
    #: The interval between two polls of the new run's state.
    poke_interval: Duration
    #: The states of the new run that count as success. Unless set, `"success"`.
    allowed_states: Sequence[RunState] | None
    #: The states of the new run that fail this task. Unless set, `"failed"`.
    failed_states: Sequence[RunState] | None
    #: Waits in Airflow's triggerer, which frees the worker.
    deferrable: bool
    #: A retry waits for the run that an earlier try started, unless that run failed.
    durable: bool


class TriggerConfig(TaskConfig, frozen=True, kw_only=True):
    reset_dag_run: bool = False
    skip_when_already_exists: bool = False
    fail_when_dag_is_paused: bool = False
    wait_for_completion: bool = False
    poke_interval: float = 60
    allowed_states: Sequence[str] = ()
    failed_states: Sequence[str] = None  # type: ignore[assignment]
    deferrable: bool = build_settings_field(lambda deployment: deployment.default_deferrable)
    durable: bool = True

    def __post_init__(self) -> None:
        force_setattr(self, "allowed_states", self.allowed_states or ["success"])
        force_setattr(self, "failed_states", ["failed"] if self.failed_states is None else self.failed_states)


def _run_trigger(services: TaskServices[TriggerConfig]) -> None:
    launcher = _DagRunLauncher(services)
    if (event := services.get_resume_event()) is None:
        services.bind_body(launcher.start_run)()
        return
    _, payload = event
    for run_id in payload["run_ids"]:
        if not launcher.check_run_finished(payload.get("dag_id"), run_id, payload.get(run_id)):
            raise TaskError(f"the wait for run {run_id!r} ended in state {payload.get(run_id)!r}")


class _DagRunLauncher:
    def __init__(self, services: TaskServices[TriggerConfig]) -> None:
        self._services = services
        self._client = services.client
        self._config = services.config

    def start_run(
        self,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: Any = None,
        logical_date: Any = UNSET,
        run_after: Any = UNSET,
        note: str | None = None,
    ) -> None:
        now, zone = clock.get_utc_now(), self._services.timezone
        earliest_start = parse_datetime_option(run_after, "run_after", zone)
        has_no_dates = logical_date is run_after is UNSET
        run_date = now if has_no_dates else parse_datetime_option(logical_date, "logical_date", zone)
        run_id = trigger_run_id or f"manual__{(earliest_start or run_date or now).isoformat()}"
        if not trigger_run_id and run_date is None:
            run_id += f"_{os.urandom(4).hex()}"
        reset = self._config.reset_dag_run
        dag_id, run_id = validate_id(trigger_dag_id), validate_id(run_id)
        request = requests.TriggerDagRun(dag_id, run_id, _encode_conf(conf), run_date, earliest_start, reset, note)
        if self._config.fail_when_dag_is_paused:
            dag = self._services.execute_call(send_typed_request(requests.GetDag(dag_id), requests.DagResult))
            if dag.is_paused:
                raise TaskError(f"Dag {dag_id!r} is paused; unpause it")
        previous_run_id = self._recover_or_record_run_id(request) if self._config.durable else None
        run_id = previous_run_id or run_id
        base_url = settings.get_settings().base_url.rstrip("/")
        self._client.xcom_push(TRIGGER_LINK_KEY, f"{base_url}/dags/{quote(dag_id)}/runs/{quote(run_id, safe=':+')}")
        if previous_run_id is None:
            self._send_trigger_request(request)
        action = "Rejoined" if previous_run_id else "Started"
        self._services.write_log(logging.INFO, f"{action} run {run_id} of {dag_id}")
        self._client.xcom_push(TRIGGER_RUN_ID_KEY, run_id)
        if self._config.wait_for_completion:
            self._wait_for_run(dag_id, run_id)

    def check_run_finished(self, dag_id: str, run_id: str, state: str | None) -> bool:
        if state in self._config.failed_states:
            raise TaskError(f"run {run_id!r} of Dag {dag_id!r} ended in the failed state {state!r}")
        return state in self._config.allowed_states

    def _recover_or_record_run_id(self, request: requests.TriggerDagRun) -> str | None:
        """Return the id of the run that a previous try started, unless that run failed.

        Otherwise record the run id of `request` for later tries, and return None.
        """
        client, dag_id = self._client, request.dag_id
        previous_run_id: str | None = client.get_state(TRIGGER_RUN_ID_KEY)
        if previous_run_id == request.run_id and request.reset_dag_run:
            return None
        if previous_run_id and client.get_dag_run_count(dag_id, run_ids=[previous_run_id]):
            is_awaited = self._config.wait_for_completion
            if not is_awaited or client.get_dag_run_state(dag_id, previous_run_id) not in self._config.failed_states:
                return previous_run_id
        # This task did not create a run that already exists, so a retry must not attach to it.
        if request.reset_dag_run or not client.get_dag_run_count(dag_id, run_ids=[request.run_id]):
            client.set_state(TRIGGER_RUN_ID_KEY, request.run_id)
        return None

    def _send_trigger_request(self, request: requests.TriggerDagRun) -> None:
        try:
            self._services.execute_call(send_request(request))
        except AirflowError as error:
            if error.status_code == 404:
                raise TaskError(f"there is no Dag {request.dag_id!r} to trigger; check its id") from None
            if error.code != "DAGRUN_ALREADY_EXISTS":
                raise
            conflict_message = f"Dag {request.dag_id!r} has a run with the id {request.run_id!r}, or its date, already"
            if self._config.skip_when_already_exists:
                raise SkipTask(conflict_message) from None
            raise FailTask(f"{conflict_message}. Set reset_dag_run or skip_when_already_exists") from None

    def _wait_for_run(self, dag_id: str, run_id: str) -> None:
        interval = float(self._config.poke_interval)
        if self._config.deferrable:
            states = [*self._config.allowed_states, *self._config.failed_states]
            kwargs = {"dag_id": dag_id, "run_ids": [run_id], "states": states}
            self._services.defer(Trigger(RUN_TRIGGER, kwargs | {"poll_interval": interval, "execution_dates": None}))
        while not self.check_run_finished(dag_id, run_id, self._client.get_dag_run_state(dag_id, run_id)):
            self._services.sleep(interval, is_polling=True)


def _encode_conf(conf: Any) -> dict[str, Any] | None:
    if isinstance(conf, str):
        try:
            conf = json.loads(conf)
        except ValueError as error:
            raise InvalidValue(f"conf is text, but not JSON: {error}") from None
    fields = convert_value(conf, dict[str, Any] | None, "conf")
    return fields and {key: encode_raw(value, f"conf[{key!r}]", use_envelopes=False) for key, value in fields.items()}


def _validate_trigger(config: TriggerConfig, task: StaticTaskInfo) -> Iterator[str]:
    for name, value in task.arguments.items():
        if name in ("logical_date", "run_after"):
            parse_datetime_option(value, name)
        elif name == "trigger_dag_id":
            yield from validate_id_syntax(value, "Dag")
        elif name == "conf":
            if value and not isinstance(parse_json(value) if isinstance(value, str) else value, Mapping):
                yield f"conf must be a dict, or its JSON, not {format_excerpt(value, 60)}"
        elif not isinstance(value, str | None):
            yield f"{name} must be text, not {format_excerpt(value, 60)}"
    if "failed" in config.allowed_states and "failed" in config.failed_states:
        yield "'failed' is among the failed_states by default, which are tested first. Add failed_states=[]"


def _build_template_fields(config: TriggerConfig, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the template fields of Airflow's TriggerDagRunOperator, followed by the remaining `arguments`."""
    default_fields = {"trigger_dag_id": None, "trigger_run_id": None, "logical_date": "NOTSET", "conf": None}
    flags = {name: getattr(config, name) for name in ("wait_for_completion", "skip_when_already_exists")}
    return default_fields | flags | dict(arguments)


TRIGGER = Kind(
    get_options_type=lambda: TriggerOptions,
    config_type=TriggerConfig,
    airflow_fields={
        "task_type": "TriggerDagRunOperator",
        "ui_color": "#ffefeb",
        "template_fields_renderers": {"conf": "py"},
        "_operator_extra_links": {"Triggered DAG": TRIGGER_LINK_KEY},
    },
    run=_run_trigger,
    argument_names=("trigger_run_id", "conf", "logical_date", "run_after", "note"),
    dag_argument="trigger_dag_id",
    validate_task=_validate_trigger,
    build_template_fields=_build_template_fields,
)
