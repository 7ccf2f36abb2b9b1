"""The parameters and return type of a task function."""

from __future__ import annotations

import inspect
import sys
import typing
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, TypeAlias

from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.introspection.annotations import UNDEFINED_NAME_HINT, get_union_members, is_alias, resolve_alias

# Values by parameter name. *args has a tuple, and **kwargs a dict.
Arguments: TypeAlias = dict[str, Any]

# The context keys that Airflow passes to a stock task by name. It rejects them as parameter names of a stub.
CONTEXT_KEYS = frozenset(
    "asset_state_store conn dag dag_run data_interval_end data_interval_start ds ds_nodash exception "
    "expanded_ti_count inlet_events inlets logical_date macros map_index_template outlet_events outlets params "
    "partition_date partition_key prev_data_interval_end_success prev_data_interval_start_success "
    "prev_end_date_success prev_start_date_success reason run_id task task_instance task_instance_key_str "
    "task_reschedule_count task_state_store templates_dict test_mode ti triggering_asset_events try_number ts "
    "ts_nodash ts_nodash_with_tz var".split()
)
# The keys whose values are, or contain, live objects.
OBJECT_KEYS = frozenset("conn dag dag_run inlets loop macros outlets task task_instance ti var".split()) | {
    key for key in CONTEXT_KEYS if key.endswith(("_events", "_state_store"))
}
CONTEXT_HINT = (
    "A task gets the context by annotating its first parameter, as in `def my_task(ctx: Context)`, "
    "and reads `ctx.ti`, `ctx.params` or `ctx.dag_run.logical_date`"
)


class ContextBase:
    """The base class of `dagwire.Context`, by which this layer detects that annotation."""


class Signature:
    """A function's data parameters, after its optional Context, with their annotations resolved."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = get_function_name(function)
        full_signature, self._namespace = get_signature(function), _get_globals(function)
        self._raw_return_annotation = full_signature.return_annotation
        parameters = []
        for name, parameter in full_signature.parameters.items():
            annotation = _resolve_annotation(parameter.annotation, self._namespace, self.name, name)
            parameters.append(parameter.replace(annotation=annotation))
        self._context = parameters.pop(0) if parameters and is_context(parameters[0].annotation) else None
        self._binder = full_signature.replace(parameters=parameters)
        self.parameters = self._binder.parameters

    def get_variadic_name(self, kind: object) -> str | None:
        """Return the name of the parameter of `kind`, which is VAR_POSITIONAL or VAR_KEYWORD, or None."""
        return next((name for name, parameter in self.parameters.items() if parameter.kind is kind), None)

    @cached_property
    def return_annotation(self) -> Any:
        return _resolve_annotation(self._raw_return_annotation, self._namespace, self.name, None)

    @property
    def returns_mapping(self) -> bool:
        return is_mapping(self.return_annotation)

    def get_annotation(self, name: str) -> Any:
        return self.parameters[name].annotation if name in self.parameters else Any

    def bind_arguments(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, allow_missing: bool = False
    ) -> Arguments:
        try:
            return dict((self._binder.bind_partial if allow_missing else self._binder.bind)(*args, **kwargs).arguments)
        except TypeError as error:
            names = ", ".join(self.parameters)
            unannotated = {name for name, parameter in self.parameters.items() if parameter.annotation is Any}
            hint = f". {CONTEXT_HINT}" if (unannotated - kwargs.keys()) & {"ctx", "context", *CONTEXT_KEYS} else ""
            raise InvalidValue(f"the arguments do not fit {self.name}({names}): {error}{hint}") from None

    def unbind_arguments(self, arguments: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Convert `arguments` back to positional and keyword arguments: the inverse of `bind_arguments`."""
        bound = self._binder.bind_partial()
        bound.arguments.update(arguments)
        return bound.args, bound.kwargs

    def convert_argument(self, name: str, value: Any, *, strict: bool) -> Any:
        """Convert `value` to the annotation of the parameter `name`, or raise InvalidValue."""
        parameter = self.parameters[name]
        if value is None and parameter.default is None:
            return None
        annotation = parameter.annotation
        if parameter.kind is parameter.VAR_POSITIONAL:
            annotation = tuple[annotation, ...]  # type: ignore[valid-type]
        elif parameter.kind is parameter.VAR_KEYWORD:
            annotation = dict[str, annotation]  # type: ignore[valid-type]
        return convert_value(value, annotation, f"argument {name!r} of {self.name}()", strict=strict)

    def prepare_call(
        self, arguments: Arguments, context: object, lenient_names: typing.Container[str] = ()
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Convert each of `arguments` to its annotation, and add `context` if the function takes one."""
        for name, value in arguments.items():
            arguments[name] = self.convert_argument(name, value, strict=name not in lenient_names)
        args, kwargs = self.unbind_arguments(arguments)
        if self._context and self._context.kind is inspect.Parameter.KEYWORD_ONLY:
            return args, {self._context.name: context, **kwargs}
        return ((context, *args) if self._context else args), kwargs


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # reading annotations evaluates them
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def get_function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return get_function_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def is_mapping(annotation: Any) -> bool:
    cls = typing.get_origin(annotation) or annotation
    return isinstance(cls, type) and issubclass(cls, Mapping)


def is_context(annotation: Any) -> bool:
    members = get_union_members(annotation)
    return any(type(member) is type and issubclass(member, ContextBase) for member in members)


def _get_globals(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _get_globals(function.func)
    if isinstance(function_globals := getattr(function, "__globals__", None), dict):
        return function_globals
    return dict(getattr(sys.modules.get(function.__module__), "__dict__", {}))


def _resolve_annotation(
    annotation: Any, namespace: dict[str, Any], function_name: str, parameter_name: str | None
) -> Any:
    """Evaluate `annotation` in `namespace`. `parameter_name` is None for the return annotation.

    A return annotation keeps its alias, since Airflow does not resolve one to infer `multiple_outputs`.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    if annotation is Any or type(annotation) is type:
        return annotation
    # Each annotation is resolved separately, so that an undefined name does not affect the other parameters.
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        resolved = typing.get_type_hints(holder, namespace, include_extras=True)["value"]
        while parameter_name and is_alias(resolved):
            resolved = resolve_alias(resolved)
        return resolved
    except NameError as error:
        if _is_context_reference(annotation):
            return ContextBase
        value_description = f"argument {parameter_name!r}" if parameter_name else "the result"
        message = f"{function_name}(): {error}, so {value_description} is passed unconverted. {UNDEFINED_NAME_HINT}"
        warnings.warn(message, stacklevel=2)
        return Any


def _is_context_reference(annotation: Any) -> bool:
    texts = [str(getattr(member, "__forward_arg__", member)).strip("'\"") for member in get_union_members(annotation)]
    members = [part.strip() for text in texts if "[" not in text for part in text.split("|")]
    return any(member.rpartition(".")[2] == "Context" for member in members)
