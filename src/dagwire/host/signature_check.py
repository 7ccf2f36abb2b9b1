"""The drift check: whether a Dag's call or stub matches the handler in a bundle. An uncertain case passes."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from inspect import Parameter
from typing import Any

import msgspec
from msgspec import UNSET

from dagwire.authoring.handler import ANY_DAG
from dagwire.errors import InvalidValue
from dagwire.host.schema_types import convert_schema_to_type, format_annotation, format_handler_signature, format_schema
from dagwire.protocol.parsing import HandlerDeclaration, HandlerParam, HandlerSignature
from dagwire.values.introspection.call_binding import bind_call
from dagwire.values.introspection.signature import CONTEXT_KEYS, Signature, get_function_name, get_signature
from dagwire.values.introspection.stub_binding import StubArgument, bind_stub_arguments, normalize_name
from dagwire.values.introspection.type_compatibility import is_convertible

Handlers = Mapping[str, Sequence[HandlerDeclaration]]

# The keys of Airflow's context that are live objects, not data.
UNSERIALIZABLE_CONTEXT_KEYS = frozenset("conn dag dag_run inlets macros outlets task task_instance ti var".split()) | {
    key for key in CONTEXT_KEYS if key.endswith(("_events", "_state_store"))
}


class TaskDeclaration:
    """A task's declaration in a Dag file: a function with no body, or no function."""

    def __init__(self, fn: Callable[..., Any] | None, task_id: str) -> None:
        self.label = f"task {task_id!r}"
        self.is_function = fn is not None
        self.parameters: dict[str, Parameter] = {}
        self.variadic_kinds: Collection[object] = set()
        self.types: dict[str, Any] = {}
        self.returns: Any = Any
        if fn is None:
            return
        code = getattr(inspect.unwrap(fn), "__code__", None)
        self.label = f"{get_function_name(fn)}()" + (f" at {code.co_filename}:{code.co_firstlineno}" if code else "")
        try:
            with warnings.catch_warnings(action="ignore"):  # an unresolved name matches any value
                signature = Signature(fn)
                self.returns = signature.return_annotation
            parameters = signature.parameters
            self.types = {name: parameter.annotation for name, parameter in parameters.items()}
        except Exception:  # an annotation in quotes may be any text, which Airflow would never evaluate
            parameters = get_signature(fn).parameters
        variadic = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
        self.variadic_kinds = {parameter.kind for parameter in parameters.values()} & variadic
        self.parameters = {name: parameter for name, parameter in parameters.items() if parameter.kind not in variadic}


def find_handler(handlers: Handlers, dag_id: str | None, task_id: str) -> HandlerDeclaration | None:
    return next((handler for handler in handlers.get(dag_id or "", ()) if handler.task_id == task_id), None)


def validate_call(
    bundle: str,
    handlers: Handlers,
    dag_id: str | None,
    task_id: str,
    name: str,
    function: Callable[..., Any] | None,
    keywords: Collection[str] | None,
) -> list[str]:
    """Return the errors that the operator would raise for a call of `function`, checked against `handlers`.

    `keywords` are the names that the call passes, or None if unknown. An empty name denotes positional arguments.
    """
    declaration = TaskDeclaration(function, task_id)
    handler = find_handler(handlers, dag_id, task_id) or find_handler(handlers, ANY_DAG, name)
    if handler is None:
        handler_keys = [(ANY_DAG, name), *([(dag_id, task_id)] if dag_id else [])]
        return [describe_unknown_handler(declaration, bundle, handlers, handler_keys)]
    if handler.signature is None:
        return [f"{declaration.label} cannot run: {bundle} was packed by dagwire 0.1.0. Pack it again"]
    validator = _CallValidator(declaration, handler, handler.signature, keywords)
    errors = [*validator.validate_call(), *_validate_return_type(declaration, handler)]
    return [describe_mismatch(declaration, bundle, handler, text) for text in errors]


def validate_defaults(
    bundle: str, handlers: Handlers, dag_id: str | None, task_id: str, name: str, function: Callable[..., Any]
) -> list[str]:
    """Return an error for each default of the declaration `function` that overrides a different handler default.

    The other parameters are those of `validate_call`, which reports a missing handler.
    """
    declaration = TaskDeclaration(function, task_id)
    handler = find_handler(handlers, dag_id, task_id) or find_handler(handlers, ANY_DAG, name)
    if handler is None:
        return []
    params_by_name = {normalize_name(param.name): param for param in handler.params}
    errors = []
    for key, parameter in declaration.parameters.items():
        param, default = params_by_name.get(normalize_name(key)), parameter.default
        if param is None or param.default is UNSET or default is parameter.empty or default is ...:
            continue
        if key not in CONTEXT_KEYS and not _is_same_default(default, param.default):  # the context overrides both
            text = (
                f"the default of {key!r} is {default!r}, which overrides the handler's default {param.default!r}. "
                f"Give both the same default, or declare `{key}=...` to use the handler's"
            )
            errors.append(describe_mismatch(declaration, bundle, handler, text))
    return errors


def describe_mismatch(declaration: TaskDeclaration, bundle: str, handler: HandlerDeclaration, text: str) -> str:
    return f"{declaration.label} does not fit the handler {format_handler_signature(handler)} of {bundle}: {text}"


def describe_unknown_handler(
    declaration: TaskDeclaration, bundle: str, handlers: Handlers, expected_keys: Sequence[tuple[str, str]]
) -> str:
    """Describe a missing handler. `expected_keys` lists each (Dag id, task id) that would match."""
    keys = [(dag_id, handler.task_id) for dag_id, dag_handlers in handlers.items() for handler in dag_handlers]
    keys.sort(key=lambda pair: pair[0] not in dict(expected_keys))
    listing = ", ".join(map(repr, keys[:20])) + (f" and {len(keys) - 20} more" if len(keys) > 20 else "")
    hints = (_suggest_name(name, [task for dag, task in keys if dag == dag_id]) for dag_id, name in expected_keys)
    options = " or ".join(f"TaskHandler({dag_id!r}, {name!r}, ...)" for dag_id, name in expected_keys)
    return (
        f"{declaration.label} has no handler in {bundle}, which has {listing or 'none'}. "
        f"{next(filter(None, hints), '')}"
        f"Correct the name, or register {options} and pack again"
    )


def _validate_argument_type(declaration: TaskDeclaration, name: str, param: HandlerParam) -> Iterator[str]:
    declared_type, expected_type = declaration.types.get(name, Any), convert_schema_to_type(param.value_schema)
    if not is_convertible(declared_type, expected_type | None if param.default is None else expected_type):
        yield (
            f"{name!r} is declared as {format_annotation(declared_type)}, which cannot match the handler's "
            f"{format_schema(param.value_schema)}. Change one of the annotations"
        )


def _validate_return_type(declaration: TaskDeclaration, handler: HandlerDeclaration) -> Iterator[str]:
    if not is_convertible(convert_schema_to_type(handler.returns), declaration.returns):
        yield (
            f"it is declared to return {format_annotation(declaration.returns)}, which cannot match the handler's "
            f"{format_schema(handler.returns)}. Change one of the annotations"
        )


class _CallValidator:
    """A check of one call, which binds it as the runtime does. Each argument's value is its name."""

    def __init__(
        self,
        declaration: TaskDeclaration,
        handler: HandlerDeclaration,
        layout: HandlerSignature,
        keywords: Collection[str] | None,
    ) -> None:
        self._declaration, self._handler, self._layout, self._keywords = declaration, handler, layout, keywords
        self._signature = Signature(_build_placeholder_function(handler))
        self._names = list(declaration.parameters)
        takes_any = Parameter.VAR_KEYWORD in declaration.variadic_kinds or not declaration.is_function
        if takes_any:
            self._names += sorted(set(keywords or ()) - {"", *declaration.parameters})
        self._may_pass_more = takes_any and (keywords is None or ("" in keywords and not declaration.is_function))

    def validate_call(self) -> Iterator[str]:
        parameters = self._declaration.parameters
        object_names = [name for name in parameters if name in UNSERIALIZABLE_CONTEXT_KEYS - set(self._keywords or ())]
        for name in object_names:
            yield (
                f"{name!r} is an object of Airflow's, which cannot cross to a bundle. Remove it, and give the handler "
                "a first parameter `ctx: Context`. If it is your own data, pass it by name"
            )
        names = [name for name in self._names if name not in object_names]
        errors = list(self._validate_keyword_call(names))
        if Parameter.VAR_POSITIONAL not in self._declaration.variadic_kinds:
            yield from errors
            return
        # The leading arguments are positional only if the call fills *args, so either binding may apply.
        args = (*(name for name, parameter in parameters.items() if parameter.kind < Parameter.VAR_POSITIONAL), "")
        try:
            bound = bind_call(self._signature, args, {})
        except InvalidValue:
            yield "the handler has no place for *args. Give both the same parameters"
            return
        names = [name for name in names if name not in args]
        bound |= self._bind_keywords(args, names)
        params = [self._layout.record] if self._layout.record else self._handler.params
        positional_errors = self._validate_binding(names, bound, params, self._layout.positional)
        yield from min(errors, list(positional_errors), key=len)

    def _validate_keyword_call(self, names: list[str]) -> Iterator[str]:
        params, record = self._handler.params, self._layout.record
        if record is None:
            bound = self._bind_keywords((), names)
            for param in params[: self._layout.positional_only]:
                if param.name in names:
                    bound[param.name] = param.name
                    yield f"{param.name!r} is positional-only there, and arguments go by name. Remove the handler's `/`"
            yield from self._validate_binding(names, bound, params)
        elif len(names) == 1 and self._bind_keywords((), names):  # the argument is the record itself
            yield from _validate_argument_type(self._declaration, names[0], record)
        elif names or record.required:
            records = (bind_stub_arguments(self._signature, [StubArgument(name, name)])[record.name] for name in names)
            bound = dict(item for fields in records if isinstance(fields, dict) for item in fields.items())
            yield from self._validate_binding(names, bound, params)

    def _bind_keywords(self, args: tuple[str, ...], names: list[str]) -> dict[str, Any]:
        """Map parameters to the `names` that fill them. Each is bound separately, so that all errors are reported."""
        bound: dict[str, Any] = {}
        for name in names:
            with suppress(InvalidValue):
                arguments = bind_call(self._signature, args, {name: name})
                bound |= {parameter: name for parameter, value in arguments.items() if value == name}
        return bound

    def _validate_binding(
        self, names: list[str], bound: Mapping[str, str], params: Sequence[HandlerParam], positional_count: int = 0
    ) -> Iterator[str]:
        """Yield errors for unbound `names` and for `params`, whose first `positional_count` may come from *args."""
        for name in names:
            if name not in bound.values() and not self._layout.takes_kwargs:
                hint = _suggest_name(name, [param.name for param in params if not bound.get(param.name)])
                yield f"the handler has no parameter {name!r}. {hint}Remove it, or add it there and pack again"
        for index, param in enumerate(params):
            if name := bound.get(param.name, ""):
                yield from _validate_argument_type(self._declaration, name, param)
            if not param.required or index < positional_count:
                continue
            if not name and not self._may_pass_more:
                yield f"nothing is passed for {param.name!r}. Add it, or give it a default there and pack again"
            elif name and self._uses_handler_default(name):
                yield f"`{name} = ...` leaves the value to the handler, which has no default. Pass one"

    def _uses_handler_default(self, name: str) -> bool:
        is_passed = self._keywords is None or name in self._keywords
        return not is_passed and self._declaration.parameters[name].default is ...


def _suggest_name(name: str, valid_names: Sequence[str]) -> str:
    return "".join(f"Did you mean {match!r}? " for match in difflib.get_close_matches(name, valid_names, 1))


def validate_stub(
    declaration: TaskDeclaration, handler: HandlerDeclaration, passed_names: Collection[str] | None
) -> Iterator[str]:
    """Yield the errors of a stub's call. `passed_names` are the parameters that it fills, or None if it is mapped."""
    yield from _validate_return_type(declaration, handler)
    if passed_names is None:
        if handler.params:
            yield "Airflow sends no arguments for a stub that is mapped. Use @task.dagwire"
        return
    # Each argument's value is its name, so the result shows where each is bound.
    names = declaration.parameters if passed_names else ()
    arguments = [StubArgument(name, name, name not in passed_names) for name in names]
    try:
        with warnings.catch_warnings(action="error"):  # the runtime only warns when it drops an argument
            bound = bind_stub_arguments(Signature(_build_placeholder_function(handler)), arguments)
    except (InvalidValue, UserWarning) as error:
        hint = "Airflow sends not even the defaults of a stub that is called with no arguments; pass them"
        yield f"{error}. {hint}" if declaration.parameters and not passed_names else str(error)
        return
    if handler.binding == "named":
        if not isinstance(fields := next(iter(bound.values()), None), dict):  # passed as one argument, or defaulted
            if fields and handler.signature and handler.signature.record:
                yield from _validate_argument_type(declaration, fields, handler.signature.record)
            return
        bound = fields
    for param in handler.params:
        if param.name in bound:
            yield from _validate_argument_type(declaration, bound[param.name], param)
        elif param.required:
            yield f"nothing is passed for {param.name!r}. Add it, or give it a default there and pack again"
    if not passed_names:
        yield from find_lost_defaults(declaration, handler)


def find_lost_defaults(declaration: TaskDeclaration, handler: HandlerDeclaration) -> Iterator[str]:
    """Yield an error for each default of a stub, called with no arguments, that differs from the handler's."""
    params_by_name = {normalize_name(param.name): param for param in handler.params}
    for index, (name, parameter) in enumerate(declaration.parameters.items()):
        param = params_by_name.get(normalize_name(name))
        if param is None and handler.binding == "positional" and index < len(handler.params):
            param = handler.params[index]
        if param is None or parameter.default in (parameter.empty, ...):
            continue
        if param.default is not UNSET and not _is_same_default(parameter.default, param.default):
            yield (
                f"it is called with no arguments, so the handler's default for {param.name!r} applies. "
                f"Pass {name!r} in the call, or give both the same default"
            )


def _is_same_default(stub_default: Any, handler_default: Any) -> bool:
    """Return whether `stub_default` equals the JSON value `handler_default`.

    In JSON, a set is a list in any order and a Decimal is a string.
    """
    if isinstance(stub_default, set | frozenset) and isinstance(handler_default, list):
        return sorted(convert_to_json(stub_default), key=repr) == sorted(handler_default, key=repr)
    if type(stub_default) in (int, float) and isinstance(handler_default, str):
        with suppress(InvalidOperation):
            return Decimal(str(stub_default)) == Decimal(handler_default)
    return bool(convert_to_json(stub_default) == handler_default)


def convert_to_json(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


def _build_placeholder_function(handler: HandlerDeclaration) -> Callable[..., None]:
    """Build a function with the parameters of `handler`.

    Release 0.1.0 declares no `signature`, so its handlers are assumed to accept *args.
    """
    layout = handler.signature or HandlerSignature(len(handler.params), takes_args=True)
    if handler.binding == "named":
        names = {
            f"_{index}" if param.exact_name else param.name: param.name for index, param in enumerate(handler.params)
        }
        record = msgspec.defstruct("Record", list(names), rename=names)
        name = layout.record.name if layout.record else "record"
        default = Parameter.empty if layout.record and layout.record.required else None
        kind = Parameter.KEYWORD_ONLY if layout.record and not layout.positional else Parameter.POSITIONAL_OR_KEYWORD
        parameters = [Parameter(name, kind, annotation=record, default=default)]
    else:
        kinds = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
        parameters = [
            Parameter(param.name, kinds[(index >= layout.positional_only) + (index >= layout.positional)], default=None)
            for index, param in enumerate(handler.params)
        ]
        if layout.takes_args:
            parameters.insert(layout.positional, Parameter("_rest", Parameter.VAR_POSITIONAL))

    def ignore_call() -> None: ...

    ignore_call.__name__ = handler.task_id
    vars(ignore_call)["__signature__"] = inspect.Signature(parameters)
    return ignore_call
