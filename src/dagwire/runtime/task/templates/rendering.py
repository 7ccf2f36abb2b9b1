"""Jinja rendering of literal arguments, with the variables that a stock task's templates have."""

import datetime
import json
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from dagwire import optional_libraries, settings
from dagwire.errors import DagwireError, InvalidValue, NotFoundError
from dagwire.protocol.data import GetXComSequenceSlice
from dagwire.protocol.message import send_typed_request
from dagwire.protocol.outcomes import SetRenderedFields
from dagwire.protocol.requests import GetPrevSuccessfulDagRun, PrevSuccessfulDagRunResult
from dagwire.runtime.api.backend_checks import check_xcom_backend
from dagwire.runtime.api.calls.lookup import resolve_run_address
from dagwire.runtime.api.calls.xcoms import RETURN_KEY, fetch_xcom_slice
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.runtime.task.templates.macros import MACROS, convert_to_pendulum
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_for_wire, encode_raw
from dagwire.values.key_validation import validate_id, validate_key
from dagwire.values.masking import format_excerpt

_DATE_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "ds": lambda timestamp: timestamp.strftime("%Y-%m-%d"),
    "ds_nodash": lambda timestamp: timestamp.strftime("%Y%m%d"),
    "ts": lambda timestamp: timestamp.isoformat(),
    "ts_nodash": lambda timestamp: timestamp.strftime("%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": lambda timestamp: timestamp.isoformat().replace("-", "").replace(":", ""),
}

_EVENT_VARIABLES = ("inlet_events", "triggering_asset_events")
_DEFAULTED_OPTIONS = ("owner", "retries", "queue", "weight_rule")
_RUN_DATE_VARIABLES = ("logical_date", "data_interval_start", "data_interval_end")
_LOGICAL_DATE_VARIABLES = (*_DATE_FORMATTERS, *_RUN_DATE_VARIABLES)

jinja2 = optional_libraries.import_library("jinja2")
SandboxedEnvironment = optional_libraries.import_library("jinja2.sandbox").SandboxedEnvironment
NativeEnvironment = optional_libraries.import_library("jinja2.nativetypes").NativeEnvironment
_NativeSandbox = type("_NativeSandbox", (SandboxedEnvironment, NativeEnvironment), {})


class _TemplateAccessor:
    """The accessor for `var.value.key`, `var.value["key"]` and `var.value.get("key", default)`, and for `conn`."""

    def __init__(self, fetch_value: Callable[[str], Any]) -> None:
        self._fetch_value = fetch_value

    def __getitem__(self, key: str) -> Any:
        try:
            return self._fetch_value(key)
        except NotFoundError as error:  # Jinja would swallow a KeyError, and its message with it
            raise InvalidValue(str(error)) from None

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self._fetch_value(key)
        except NotFoundError:
            return default


class TemplateRenderer:
    def __init__(self, state: TaskExecutionState, context: Context) -> None:
        self._state = state
        self._context = context
        dag = state.job.dag
        environment_class = _NativeSandbox if dag.render_template_as_native_obj else SandboxedEnvironment
        self._environment: Any = environment_class(undefined=jinja2.StrictUndefined, extensions=["jinja2.ext.do"])
        for name, formatter in _DATE_FORMATTERS.items():
            self._environment.filters[name] = lambda timestamp, formatter=formatter: (
                None if timestamp is None else formatter(timestamp)
            )
        self._environment.filters.update(dag.user_defined_filters)
        self._variables = {**dag.user_defined_macros, **self._build_run_variables()}

    def render_template(self, template: str, arguments: dict[str, Any]) -> Any:
        """Render `template`. `arguments` are the task's arguments, which a `map_index_template` may use."""
        job, task_id = self._state.job, self._state.details.ti.task_id
        task = SimpleNamespace(**self._get_task_options() | {"task_id": task_id, "op_kwargs": arguments})
        variables = {**arguments, **self._variables, "task": task}
        if "prev_" in template:
            variables |= self._fetch_previous_dates()
        if "_date" in template or "data_interval" in template:  # a stock template's dates have pendulum's methods
            dates = {name: value for name, value in variables.items() if type(value) is datetime.datetime}
            variables |= {name: convert_to_pendulum(date) for name, date in dates.items()}
        variables |= {name: getattr(self._context, name) for name in _EVENT_VARIABLES if name in template}
        try:
            rendered = self._environment.from_string(template).render(variables)
            return str(rendered) if isinstance(rendered, jinja2.Undefined) else rendered  # str() raises
        except Exception as error:
            if isinstance(error, DagwireError) and not isinstance(error, InvalidValue):
                raise
            used_names, hint = self._find_variable_names(template), ""
            if self._context.dag_run.logical_date is None and not used_names.isdisjoint(_LOGICAL_DATE_VARIABLES):
                hint += " This run has no logical date, and so no `ds` or `ts`."
            if job.node is None and "params" in used_names:
                hint += " Airflow does not send a stub's params: declare them with params= on the TaskHandler."
            if arguments:
                hint += " A map_index_template sees the arguments; to use a value from the body, set ctx.map_label."
            raise InvalidValue(
                f"the template {format_excerpt(template, 200)} cannot be rendered: {error}.{hint} If it is plain text, "
                "wrap it in dagwire.literal(), or give its TaskHandler render_templates=False"
            ) from None

    def _get_task_options(self) -> dict[str, Any]:
        """Return the task's options. A handler has no defaults here, since Airflow does not send its stub's options."""
        job = self._state.job
        defaults = {name: getattr(job.config, name) for name in _DEFAULTED_OPTIONS} if job.node else {}
        return {**defaults, **job.explicit_options}

    def _find_variable_names(self, template: str) -> set[str]:
        try:
            return {node.name for node in self._environment.parse(template).find_all(jinja2.nodes.Name)}
        except jinja2.TemplateSyntaxError:
            return set()

    def send_rendered_fields(self, arguments: dict[str, Any]) -> None:
        """Send `arguments` to the UI's Rendered Templates tab, masked and truncated, since Airflow does neither."""
        dispatcher = self._state.dispatcher
        wire_arguments = encode_for_wire(arguments, "a rendered argument", use_envelopes=False)
        fields, max_length = {}, settings.get_settings().max_templated_field_length
        for name, value in dispatcher.masker.redact_data(wire_arguments).items():
            text = value if isinstance(value, str) else json.dumps(value)
            truncated = value if len(text) <= max_length else text[:max_length]
            fields[name] = encode_raw(truncated, name, use_envelopes=False)
        dispatcher.send_request(SetRenderedFields(fields))

    def _build_run_variables(self) -> dict[str, Any]:
        context, job = self._context, self._state.job
        client, dag_run, ti = context.client, context.dag_run, context.ti
        pull = partial(xcom_pull, self._state, context)
        instance = SimpleNamespace(**asdict(ti), log_url=ti.log_url, max_tries=context.max_tries, xcom_pull=pull)
        variables: dict[str, Any] = {
            "run_id": dag_run.run_id,
            "dag_run": dag_run,
            "dag": SimpleNamespace(**(job.node.graph.explicit_options if job.node else {}), dag_id=ti.dag_id),
            "ti": instance,
            "task_instance": instance,
            "task_instance_key_str": f"{ti.dag_id}__{ti.task_id}__{dag_run.run_id}",
            "expanded_ti_count": ti.expanded_ti_count,
            "partition_key": dag_run.partition_key,
            "partition_date": dag_run.partition_date,
            "inlets": list(job.config.inlets),
            "outlets": list(job.config.outlets),
            "task_reschedule_count": self._state.details.ti_context.task_reschedule_count,
            "params": dict(context.params),
            "conn": _TemplateAccessor(client.get_connection),
            "var": SimpleNamespace(
                value=_TemplateAccessor(client.get_variable),
                json=_TemplateAccessor(lambda key: client.get_variable(key, deserialize_json=True)),
            ),
            "macros": MACROS,
        }
        if date := dag_run.logical_date:
            variables |= {name: formatter(date) for name, formatter in _DATE_FORMATTERS.items()}
            variables |= {name: getattr(dag_run, name) for name in _RUN_DATE_VARIABLES}
            variables["task_instance_key_str"] = f"{ti.dag_id}__{ti.task_id}__{variables['ds_nodash']}"
        return variables

    def _fetch_previous_dates(self) -> dict[str, Any]:
        call = send_typed_request(GetPrevSuccessfulDagRun(self._state.details.ti.id), PrevSuccessfulDagRunResult)
        return {f"prev_{name}_success": date for name, date in asdict(self._state.dispatcher.run_call(call)).items()}


def xcom_pull(
    state: TaskExecutionState,
    context: Context,
    /,
    task_ids: str | Iterable[str] | None = None,
    dag_id: str | None = None,
    key: str = RETURN_KEY,
    include_prior_dates: bool = False,
    *,
    map_indexes: Any = UNSET,
    default: Any = None,
    run_id: str | None = None,
) -> Any:
    """Return the XComs of `task_ids` as a flat list, or the only value if `task_ids` is a single id.

    This is `ti.xcom_pull` for templates, with Airflow's signature and results instead of the client's.
    `default` applies only together with `map_indexes`.
    """
    ti, client = state.details.ti, context.client
    tasks = [ti.task_id] if task_ids is None else [task_ids] if isinstance(task_ids, str) else list(task_ids)
    is_single = task_ids is None or isinstance(task_ids, str)
    if map_indexes is not UNSET:
        is_one_index = map_indexes is None or isinstance(map_indexes, int)
        indexes = [-1 if index is None else index for index in ([map_indexes] if is_one_index else map_indexes)]
        options = {"default": default, "dag_id": dag_id, "run_id": run_id, "include_prior_dates": include_prior_dates}
        values = [client.xcom_pull(task, key, map_index=index, **options) for task in tasks for index in indexes]
        return values[0] if is_single and is_one_index else values
    address, values = resolve_run_address(state.dispatcher, dag_id, run_id), []
    is_current_run = address == (ti.dag_id, ti.run_id) and not include_prior_dates
    for task in map(validate_id, tasks):
        validate_key(key, "XCom key")
        request = GetXComSequenceSlice(key, *address, task, None, None, None, include_prior_dates)
        description = f"XCom {key!r} of task {task!r}"
        task_values = convert_value(state.dispatcher.run_call(fetch_xcom_slice(request)), Any, description)
        if request.dag_id != ti.dag_id or task not in state.dispatcher.bundle_task_ids:
            check_xcom_backend(task_values, description)
        if is_single and is_current_run and _is_in_other_loop(state, task):
            return task_values
        values += task_values or [None]
    return values[0] if is_single and len(values) == 1 else values


def _is_in_other_loop(state: TaskExecutionState, task_id: str) -> bool:
    """Return whether `task_id` is in a loop that does not contain the running task."""
    consumer = state.job.node
    loop = consumer and getattr(consumer.graph.members_by_id.get(task_id), "loop_group", None)
    return bool(consumer and loop and loop is not consumer.loop_group)
