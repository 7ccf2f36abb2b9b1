"""The `StartupDetails` message that the operator sends to a bundle in the first frame."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from airflow.sdk.definitions.context import render_template_to_string

from dagwire.airflow import configuration
from dagwire.airflow.adapter.attributes import get_run_context
from dagwire.airflow.arguments import (
    NamedArguments,
    find_templates,
    restore_text,
    select_inline_arguments,
)
from dagwire.airflow.execution.process import CONTEXT_PREFIX
from dagwire.airflow.relay.xcom_values import encode_for_bundle
from dagwire.errors import InvalidValue
from dagwire.protocol.inline import WORKER_CONFIG_VARIABLE
from dagwire.protocol.outcomes import AssetProfile
from dagwire.protocol.startup import ArgBinding, HostDetails, OperatorDetails
from dagwire.protocol.tracing import get_trace_variables
from dagwire.values.introspection.signature import CONTEXT_KEYS

# An older Airflow lacks some of these.
_TASK_INSTANCE_FIELDS = "dag_id task_id run_id try_number map_index hostname context_carrier region_index".split()
_UUID_FIELDS = ("id", "region_id")
_RUN_CONTEXT_FIELDS = set(
    "dag_run max_tries should_retry task_reschedule_count loop multi_team expanded_ti_count".split()
)
_ASSET_TYPES = ("Asset", "AssetAlias", "AssetNameRef", "AssetUriRef")


def build_startup_message(task: Any, context: Mapping[str, Any], **extra_context: object) -> dict[str, object]:
    """Build the message for `task`. `extra_context` is merged into Airflow's run context."""
    ti = context["ti"]
    run_context = get_run_context(ti).model_dump(mode="json", include=_RUN_CONTEXT_FIELDS, exclude_none=True)
    body = context_parameter = None
    if not task.bundle:
        from dagwire.airflow.inline.context_parameter import find_context_parameter
        from dagwire.airflow.inline.source import extract_body

        body = extract_body(task.python_callable, task.string_args, task.serializer)
        context_parameter = find_context_parameter(task.python_callable)
    operator = OperatorDetails(
        task.handler,
        _encode_params(context),
        build_asset_profiles(task.outlets),
        task.skip_on_exit_code,
        _get_task_variables(task, ti),
        build_asset_profiles(task.inlets),
        body,
        context_keys=[key for key in {**context, "templates_dict": None} if key in CONTEXT_KEYS or key == "loop"],
        context_parameter=context_parameter,
        assumes_airflow=bool(task.bundle or (not task.python and task.system_site_packages)),
    )
    # Airflow's model of a running task cannot dump itself.
    ti_fields = {name: getattr(ti, name, None) for name in _TASK_INSTANCE_FIELDS}
    ti_fields |= {name: str(value) for name in _UUID_FIELDS if (value := getattr(ti, name, None))}
    return {
        "type": "StartupDetails",
        "ti": ti_fields | {"queue": task.queue, "start_date": ti.start_date.isoformat()},
        "ti_context": run_context | extra_context,
        "host": msgspec.structs.replace(build_host_details(), operator=operator),
    }


def _get_task_variables(task: Any, ti: Any) -> dict[str, str]:
    """Return the environment variables that are not known until the task starts."""
    is_tracing_on = configuration.conf.getboolean("traces", "otel_on", fallback=False)
    variables = get_trace_variables(getattr(ti, "context_carrier", None), is_tracing_on=is_tracing_on)
    if "TRACEPARENT" in task.env_vars:
        variables = {}
    if task.inherit_env:
        variables |= {name: value for name, value in os.environ.items() if name.startswith(CONTEXT_PREFIX)}
    return variables | ({WORKER_CONFIG_VARIABLE: "1"} if task.bundle else {})


def build_inline_bindings(task: Any) -> list[ArgBinding]:
    return build_arg_bindings(
        select_inline_arguments(task.python_callable, task.op_args, task.op_kwargs), {}, task, {}, is_exact=True
    )


def build_arg_bindings(
    arguments: NamedArguments,
    templated_arguments: Mapping[int | str, Any],
    task: Any,
    context: Any,
    *,
    is_exact: bool = False,
) -> list[ArgBinding]:
    """Encode the `arguments` of `task`. `templated_arguments` is the result of `find_templated_arguments`.

    With `is_exact`, the values keep their types, in a form that an older bundle cannot decode.
    """
    renders_native = getattr(task, "render_template_as_native_obj", None)  # an older Airflow has only the Dag's option
    if renders_native is None:
        renders_native = task.dag.render_template_as_native_obj
    receiver: Literal["inline", "handler"] | None = ("handler" if task.bundle else "inline") if is_exact else None

    def render_text(template: str) -> str:
        environment = task.dag.get_template_env(force_sandboxed=True)
        return str(render_template_to_string(environment.from_string(template), context))

    bindings = []
    for index, (name, value) in enumerate(arguments):
        description, text = f"argument {name or index + 1!r}", templated_arguments.get(name or index)
        raw = encode_for_bundle(value, description, receiver=receiver)
        binding = ArgBinding(name, "given", raw, is_rendered=any(find_templates(text)))
        if renders_native and (text_value := restore_text(value, text, render_text)) is not value:
            text_raw = encode_for_bundle(text_value, description, receiver=receiver)
            binding = msgspec.structs.replace(binding, text_value=text_raw)
        bindings.append(binding)
    return bindings


def _encode_params(context: Mapping[str, Any]) -> msgspec.Raw:
    """Encode the params, or the error message if that fails, so that only a task that reads them fails."""
    try:
        return encode_for_bundle(dict(context["params"]), "the params")
    except InvalidValue as error:
        return encode_for_bundle(str(error), "an error")


def build_host_details() -> HostDetails:
    return HostDetails(configuration.resolve_settings(exclude=configuration.TASK_RUNNER_SETTINGS), relays=True)


def build_asset_profiles(assets: list[Any]) -> list[AssetProfile]:
    """Return a profile for each asset in `assets`. Inlets and outlets may also hold other lineage objects."""
    return [
        AssetProfile(min(type_names), getattr(asset, "name", None), getattr(asset, "uri", None))
        for asset in assets
        if (type_names := {base.__name__ for base in type(asset).__mro__}.intersection(_ASSET_TYPES))
    ]
