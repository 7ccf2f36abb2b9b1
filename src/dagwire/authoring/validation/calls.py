"""Validation of each task's arguments against its function's signature."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from dagwire.authoring.arguments import (
    Placeholder,
    Verbatim,
    collect_leaves,
    get_placeholder_target,
    is_template,
    to_display_value,
)
from dagwire.authoring.graph import Expansion, Graph, Member, TaskNode, format_origin
from dagwire.authoring.kinds.base import StaticTaskInfo
from dagwire.authoring.validation.graph import MemberErrors
from dagwire.authoring.validation.options import validate_template
from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.introspection.annotations import format_type
from dagwire.values.introspection.signature import CONTEXT_HINT, Signature, is_context
from dagwire.values.introspection.type_compatibility import get_item_type, is_convertible


class CallChecker:
    """A call validator that caches signatures, because large Dags use a few functions many times."""

    def __init__(self) -> None:
        self._signatures: dict[object, Signature] = {}
        self._parameter_names: dict[object, list[str]] = {}

    def validate_graph(self, graph: Graph) -> MemberErrors:
        for name, origin in graph.uncalled_tasks.values():
            yield None, f"task {name!r} ({format_origin(origin)}) is defined but never placed. Call it, or remove it"
        for member in graph.members:
            try:
                if member.expansion:
                    yield from ((member, text) for text in self._validate_expansion_inputs(member, member.expansion))
                if isinstance(member, TaskNode):
                    yield from ((member, text) for text in self._validate_task_call(member))
            except InvalidValue as error:
                yield member, str(error)

    def _get_signature(self, fn: Callable[..., Any]) -> Signature:
        # Closures created in a loop share their code, and usually their annotations.
        key: object = id(fn)
        if inspect.isfunction(fn) and not fn.__dict__:
            defaults = len(fn.__defaults__ or ()), tuple(fn.__kwdefaults__ or ())
            with suppress(NameError):  # from Python 3.14 on, reading annotations evaluates them
                key = id(fn.__code__), defaults, *map(id, fn.__annotations__.values())
        if key not in self._signatures:
            if errors := list(validate_function(fn)):
                raise InvalidValue(errors[0])
            self._signatures[key] = Signature(fn)
        return self._signatures[key]

    def _validate_expansion_inputs(self, member: Member, expansion: Expansion) -> Iterator[str]:
        uses_records = expansion.records is not None
        for items in [expansion.records] if uses_records else expansion.lists.values():
            encode_for_wire(to_display_value(items), "the list to map over", is_runtime_value=False)
            expected_type = list[dict[str, Any]] if uses_records else list[Any] | dict[Any, Any]
            actual_type = self._infer_type(items, member) if type(items) is Placeholder else Any
            if not is_convertible(actual_type, expected_type):
                hint = "Return a list of dicts there" if uses_records else "Return a list or a dict there"
                yield f"it maps over {items!r}, a {format_type(actual_type)}. {hint}"

    def _validate_task_call(self, task: TaskNode) -> Iterator[str]:
        if task.fn is None:
            for name, value in task.kwargs.items():
                yield from self._validate_argument(task, name, value, Any)
            static_arguments = {name: value for name, value in task.kwargs.items() if _is_static(value)}
            yield from task.kind.validate_task(task.config, StaticTaskInfo(static_arguments, Any))
            return
        signature = self._get_signature(task.fn)
        return_type = signature.return_annotation
        yield from task.kind.validate_task(task.config, StaticTaskInfo({}, return_type))
        if task.explicit_options.get("multiple_outputs") and not is_convertible(return_type, dict | None):
            yield f"multiple_outputs=True needs a dict, but it returns {format_type(return_type)}"
        if task.expansion:
            yield from self._validate_mapped_call(task, task.expansion, signature)
            return
        if task.kwargs.keys() <= signature.parameters.keys():
            yield from _validate_context_kwargs(signature)
        names = self._bind_parameter_names(signature, len(task.args), tuple(task.kwargs))
        for name, value in zip(names, (*task.args, *task.kwargs.values()), strict=True):
            yield from self._validate_argument(task, name, value, signature.get_annotation(name))

    def _validate_mapped_call(self, task: TaskNode, expansion: Expansion, signature: Signature) -> Iterator[str]:
        arguments = list(task.kwargs.items())
        signature.bind_arguments((), task.kwargs | expansion.lists, allow_missing=expansion.records is not None)
        for record in expansion.records if isinstance(expansion.records, list | tuple) else ():
            if type(record) is dict:
                signature.bind_arguments((), task.kwargs | record)
                arguments += record.items()
                if duplicate_names := sorted(record.keys() & task.kwargs.keys()):
                    yield f"{', '.join(duplicate_names)} is given to both partial() and expand_kwargs(). Keep one"
        for name, items in expansion.lists.items():
            if isinstance(items, list | tuple):
                arguments += [(name, item) for item in items]
            elif type(items) is Placeholder:
                actual_type, expected_type = self._infer_type(items, task), signature.get_annotation(name)
                if not is_convertible(get_item_type(actual_type), expected_type):
                    yield _describe_type_mismatch(name, expected_type, items, actual_type)
        for name, value in arguments:
            yield from self._validate_argument(task, name, value, signature.get_annotation(name))

    def _bind_parameter_names(
        self, signature: Signature, positional_count: int, keywords: tuple[str, ...]
    ) -> list[str]:
        """Return the parameter names that `positional_count` positional arguments and `keywords` bind to."""
        key = signature, positional_count, keywords
        if key not in self._parameter_names:
            signature.bind_arguments((None,) * positional_count, dict.fromkeys(keywords))
            parameters = signature.parameters
            name_by_kind = {parameter.kind: name for name, parameter in parameters.items()}
            positional = [name for name, parameter in parameters.items() if parameter.kind < parameter.VAR_POSITIONAL]
            names = positional[:positional_count]
            names += [name_by_kind[inspect.Parameter.VAR_POSITIONAL] for _ in range(len(names), positional_count)]
            names += [name if name in parameters else name_by_kind[inspect.Parameter.VAR_KEYWORD] for name in keywords]
            self._parameter_names[key] = names
        return self._parameter_names[key]

    def _validate_argument(self, task: TaskNode, name: str, value: Any, expected_type: Any) -> Iterator[str]:
        if type(value) is Placeholder:
            if not is_convertible(actual_type := self._infer_type(value, task), expected_type):
                yield _describe_type_mismatch(name, expected_type, value, actual_type)
            return
        if value is None:
            return
        display_value = to_display_value(value)
        # A literal is never sent, only displayed.
        encode_for_wire(display_value, f"argument {name!r}", is_runtime_value=False)
        if not _is_static(value):
            yield from (text for leaf in collect_leaves(value) if is_template(leaf) for text in validate_template(leaf))
            if type(value) in (list, dict) and not is_convertible(type(value), expected_type):
                yield f"parameter {name!r} is a {format_type(expected_type)}, but it is given a {type(value).__name__}"
        elif type(value) is not expected_type:
            convert_value(display_value, expected_type, f"argument {name!r}")

    def _infer_type(self, placeholder: Placeholder, reader: Member) -> Any:
        source, path = get_placeholder_target(placeholder)
        if not isinstance(source, TaskNode):  # the item of a mapped group
            items = source.expansion.lists.get(str(path[0])) if source.expansion and len(path) == 1 else None
            return get_item_type(self._infer_type(items, source)) if type(items) is Placeholder else Any
        if path or not source.kind.stores_return_value:
            return Any
        is_stored = source.fn is not None and source.config.do_xcom_push
        returns = self._get_signature(source.fn).return_annotation if source.fn and is_stored else type(None)
        return list[returns] if source.is_collected_by(reader) else returns  # type: ignore[valid-type]


def validate_function(fn: Any) -> Iterator[str]:
    if not callable(fn):
        yield f"a task's body must be a function, not {fn!r}"
    elif inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        yield "a generator's body would never run. Return a list instead of using `yield`"
    else:
        try:
            signature = Signature(fn)
            signature.return_annotation  # the first access resolves the annotation
        except (ValueError, TypeError, SyntaxError, AttributeError) as error:
            yield f"the signature of {fn!r} cannot be read ({error}). Wrap it in a plain function"
            return
        for name in signature.parameters:
            if is_context(signature.get_annotation(name)):
                yield f"the Context parameter {name!r} of {signature.name}() must come first"


def validate_handler_function(fn: Callable[..., Any]) -> Iterator[str]:
    signature = Signature(fn)
    yield from _validate_context_kwargs(signature)
    if next(iter(signature.parameters), None) == "ctx" and signature.get_annotation("ctx") is Any:
        cause = f"`ctx` of {signature.name}() has no annotation"
        yield f"{cause}, so it would get the stub's first argument. {CONTEXT_HINT}"


def _validate_context_kwargs(signature: Signature) -> Iterator[str]:
    """Yield an error if `signature` takes `**context` or `**ctx`, which would receive no argument."""
    if (name := signature.get_variadic_name(inspect.Parameter.VAR_KEYWORD)) in ("context", "ctx"):
        yield f"**{name} of {signature.name}() would stay empty. {CONTEXT_HINT}"


def _is_static(value: Any) -> bool:
    """Return whether the argument `value` reaches the function unchanged: no placeholder, literal() or template."""
    return not any(type(item) in (Placeholder, Verbatim) or is_template(item) for item in collect_leaves(value))


def _describe_type_mismatch(name: str, expected_type: Any, placeholder: Placeholder, actual_type: Any) -> str:
    return (
        f"parameter {name!r} is a {format_type(expected_type)}, which cannot match {placeholder!r}, "
        f"a {format_type(actual_type)}. Change one of the annotations"
    )
