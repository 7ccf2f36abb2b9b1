"""A handler under `@task.dagwire`: its job, with the operator's inlets and outlets, and the report of its exception.

The operator raises the reported exception again in Airflow's process. The report's code is imported before the body
runs, since the body may exhaust the file descriptors.
"""

from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from msgspec.structs import replace

from dagwire.authoring.handler import ANY_DAG, TaskHandler
from dagwire.authoring.registry import Registry
from dagwire.errors import UsageError
from dagwire.protocol.outcomes import AssetProfile, RaisedException
from dagwire.protocol.startup import OperatorDetails
from dagwire.runtime.api.task_state import Job, TaskExecutionState
from dagwire.values.masking import REDACTED, is_sensitive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dagwire.authoring.assets import AssetLike

_MAX_TEXT_LENGTH = 10_000
_MAX_ITEMS = 20
_MAX_DEPTH = 3


def build_operator_job(registry: Registry, task_handler: TaskHandler | None, operator: OperatorDetails) -> Job:
    """Return the job for `task_handler`, or if that is None, for the any-Dag handler named `operator.function`."""
    if operator.body:
        from dagwire.runtime.inline.body import load_function

        task_handler = TaskHandler(ANY_DAG, operator.function, load_function(operator.body))
    any_dag_handlers = registry.handlers.get(ANY_DAG, {})
    if (handler := task_handler or any_dag_handlers.get(operator.function)) is None:
        raise UsageError(
            f"this bundle has no handler for this task, and none named {operator.function!r} for any Dag. "
            f"For any Dag it has: {', '.join(list(any_dag_handlers)[:50]) or 'nothing'}. "
            f'Register TaskHandler("*", "{operator.function}", ...), and pack again'
        )
    job = Job.from_handler(handler)
    job.operator = operator
    if operator.inlets:
        job.config = replace(job.config, inlets=[*map(_build_asset, operator.inlets), *job.config.inlets])
    if operator.outlets:
        job.config = replace(job.config, outlets=[*job.config.outlets, *map(_build_asset, operator.outlets)])
    return job


def _build_asset(profile: AssetProfile) -> "AssetLike":
    from dagwire.authoring.assets import Asset, AssetAlias, AssetRef

    if profile.type == "AssetAlias":
        return AssetAlias(str(profile.name))
    return Asset(profile.name, profile.uri) if profile.type == "Asset" else AssetRef(profile.name, profile.uri)


def build_exception_report(error: BaseException, state: TaskExecutionState, depth: int = _MAX_DEPTH) -> RaisedException:
    """Describe `error` with all text masked. Attributes that are not plain data are omitted; such args become None."""
    message, raw_attributes = "", _read_attributes(error)
    with suppress(Exception):
        message = state.sanitize_text(str(error), _MAX_TEXT_LENGTH)
    attributes: dict[str, Any] = {}
    for name, value in raw_attributes.items():
        with suppress(TypeError):
            attributes[name] = _mask_value(value, state, is_sensitive(name))
    secret_ids = {id(value) for name, value in raw_attributes.items() if is_sensitive(name)}
    args: list[Any] = [None] * min(len(error.args), _MAX_ITEMS)
    for index in range(len(args)):
        with suppress(TypeError):
            args[index] = _mask_value(error.args[index], state, id(error.args[index]) in secret_ids)
    members = error.exceptions[:_MAX_ITEMS] if isinstance(error, BaseExceptionGroup) and depth else ()
    return RaisedException(
        [(str(base.__module__), base.__qualname__) for base in type(error).__mro__ if issubclass(base, BaseException)],
        message,
        args,
        attributes,
        build_exception_report(error.__cause__, state, depth - 1) if error.__cause__ is not None and depth else None,
        [build_exception_report(member, state, depth - 1) for member in members],
    )


def _read_attributes(error: BaseException) -> dict[str, object]:
    """Return the `__dict__` of `error` and its slots that are not None, such as `OSError.errno`."""
    attributes = dict(vars(error))
    for base in type(error).__mro__:
        for name, descriptor in vars(base).items():
            with suppress(AttributeError):
                if type(descriptor) is MemberDescriptorType and (value := descriptor.__get__(error)) is not None:
                    attributes[name] = value
    return {name: value for name, value in attributes.items() if name.isidentifier() and not name.startswith("__")}


def _mask_value(value: Any, state: TaskExecutionState, is_secret: bool, depth: int = _MAX_DEPTH) -> Any:
    """Return `value` with secrets masked. Raise TypeError unless it is small, plain data."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if is_secret:
        return REDACTED
    if isinstance(value, str):
        return state.sanitize_text(str.__str__(value), _MAX_TEXT_LENGTH)
    if isinstance(value, int) and value.bit_length() < 64:
        return REDACTED if state.dispatcher.masker.is_secret(str(int(value))) else int(value)
    if type(value) in (list, tuple) and depth and len(value) <= _MAX_ITEMS:
        return [_mask_value(item, state, False, depth - 1) for item in value]
    if type(value) is dict and depth and len(value) <= _MAX_ITEMS and all(type(key) is str for key in value):
        return {
            _mask_value(key, state, False): _mask_value(item, state, is_sensitive(key), depth - 1)
            for key, item in value.items()
        }
    raise TypeError(type(value))
