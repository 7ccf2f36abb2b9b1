"""The lookup order of Variables and Connections, and the default Dag run of a call."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from dagwire.errors import NotFoundError, UsageError
from dagwire.protocol.message import Call
from dagwire.runtime.api import backend_checks
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.settings import Settings, get_settings
from dagwire.values.key_validation import validate_id
from dagwire.values.masking import parse_json

T = TypeVar("T")


def resolve_run_address(dispatcher: RequestDispatcher, dag_id: str | None, run_id: str | None) -> tuple[str, str]:
    """Return `dag_id` and `run_id`, each defaulting to the running task's."""
    if dag_id is None or run_id is None:
        ti = dispatcher.require_task("a call without dag_id= and run_id=").ti
        dag_id, run_id = dag_id or ti.dag_id, run_id or ti.run_id
    return validate_id(dag_id), validate_id(run_id)


def look_up_value(
    dispatcher: RequestDispatcher,
    prefix: str,
    key: str,
    description: str,
    parse: Callable[[str], T | None],
    fetch_call: Call[T | None],
) -> Call[tuple[T | None, bool]]:
    """Return the Variable or Connection `key`, and whether its source is the environment.

    As in a stock task, the environment variable with `prefix`, decoded by `parse`, overrides `fetch_call`.
    """
    backend_checks.check_secrets_backend(description)
    text = get_environment_value(dispatcher, prefix, key)
    local_value = None if text is None else parse(text)
    if local_value is not None and (get_settings().is_local or not get_settings().shared_secrets_backend):
        return local_value, True
    try:
        remote_value = yield from fetch_call
    except NotFoundError:
        remote_value = None
    if local_value is None:
        return remote_value, False
    if remote_value is not None and _normalize_value(local_value) != _normalize_value(remote_value):
        raise UsageError(
            f"{description} has one value in {prefix}{key.upper()} and another on the API server. A stock task takes "
            f"the second only if it is from {Settings.shared_secrets_backend}, which a bundle cannot tell. "
            "Remove one of the two"
        )
    return local_value, True


def _normalize_value(value: object) -> object:
    """Normalize `value` for comparison: Airflow and dagwire represent a Connection's unset fields differently."""
    if not isinstance(value, msgspec.Struct):
        return value
    fields = msgspec.structs.asdict(value)
    extra = parse_json(fields["extra"] or "{}")
    return {name: field or None for name, field in (fields | {"extra": extra, "description": None}).items()}


def get_environment_value(dispatcher: RequestDispatcher, prefix: str, key: str) -> str | None:
    """Return the environment's value for `key`, which overrides Airflow's database as it does for a stock task."""
    if not isinstance(key, str) or not key.isprintable():
        return None
    run_context = dispatcher.details.ti_context if dispatcher.details else None
    if run_context and run_context.multi_team and "___" in key:  # it would name another team's value
        return None
    team = run_context.dag_run.team_name if run_context else None
    team_value = dispatcher.environment.get(f"{prefix}_{team.upper()}___{key.upper()}") if team else None
    return team_value or dispatcher.environment.get(prefix + key.upper())
