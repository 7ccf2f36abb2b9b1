"""Resolution of a task's arguments: rendering literals, fetching upstream results, and selecting the mapped item."""

import math
from contextlib import suppress
from inspect import Parameter
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dagwire.authoring.arguments import (
    Placeholder,
    Verbatim,
    collect_leaves,
    get_placeholder_target,
    is_template,
    map_leaves,
)
from dagwire.authoring.graph import Expansion, TaskNode
from dagwire.errors import InvalidValue
from dagwire.protocol import data
from dagwire.protocol.framing import NIL
from dagwire.protocol.message import decode_body, send_typed_request
from dagwire.protocol.outcomes import SetRenderedMapIndex
from dagwire.protocol.startup import ArgBinding, OperatorDetails
from dagwire.runtime.api.calls.xcoms import RETURN_KEY, fetch_xcom, fetch_xcom_or_slice, fetch_xcom_slice
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.introspection.annotations import JSON_SCALARS, get_union_members
from dagwire.values.introspection.signature import OBJECT_KEYS, Arguments, Signature
from dagwire.values.masking import find_passwords, format_excerpt

if TYPE_CHECKING:
    from dagwire.runtime.task.templates.rendering import TemplateRenderer

# An argument with more characters or nested items than these is data, which would be slow to scan for passwords.
_MAX_SCANNED_LENGTH = 65536
_MAX_SCANNED_ITEM_COUNT = 256


def _list_scanned_strings(argument: Any) -> list[str]:
    """Return the strings in `argument` that are scanned for passwords, breadth first and up to the limits."""
    items, strings, remaining_length = [argument], [], _MAX_SCANNED_LENGTH
    for item in items:
        if isinstance(item, dict | list | tuple):
            items += islice(item.values() if isinstance(item, dict) else item, _MAX_SCANNED_ITEM_COUNT - len(items))
        elif isinstance(item, str) and len(item) <= remaining_length:
            strings.append(item)
            remaining_length -= len(item)
    return strings


def mask_passwords(state: TaskExecutionState, values: list[Any]) -> None:
    """Mask the passwords in `values`. Airflow renders a `@task.dagwire` template, so no lookup here masks them."""
    texts = (text for value in values for text in _list_scanned_strings(value))
    if passwords := [password for text in texts for password in find_passwords(text)]:
        from dagwire.runtime.api.calls.secrets import mask_contained_secrets

        state.dispatcher.run_call(mask_contained_secrets(state.dispatcher, passwords, sensitive=True))


class ArgumentResolver:
    def __init__(self, state: TaskExecutionState, context: Context) -> None:
        self._state = state
        self._context = context
        self._ti = context.ti
        self._xcom_cache: dict[tuple[str, str], Any] = {}
        self._renderer: TemplateRenderer | None = None
        self._rendered_values: list[Any] = []

    def resolve_arguments(self, signature: Signature) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and keyword arguments with which to call the function of `signature`."""
        state, job = self._state, self._state.job
        value_bindings = [binding for binding in state.details.ti_context.arg_bindings or () if binding.kind == "given"]
        if value_bindings or job.operator:
            bound = self._bind_sent_values(signature, value_bindings)
        elif job.node:
            bound = self._bind_native_arguments(signature, job.node)
        else:
            bound = self._bind_stub_arguments(signature)
        mask_passwords(state, [*bound.values(), *self._rendered_values])
        # A template renders to text, so rendered arguments are converted leniently: "3" may become 3.
        templated = {name: value for name, value in bound.items() if self._contains_rendered_value(value)}
        if self._renderer and templated and not job.operator:
            self._renderer.send_rendered_fields(templated)
        if (template := job.config.map_index_template) and self._ti.map_index >= 0:
            state.map_label = str(self._render_template(template, bound))
            state.dispatcher.send_request(SetRenderedMapIndex(str(state.rendered_map_index)))
        if any(binding.text_value != NIL for binding in value_bindings):
            templated |= self._restore_text(signature, bound, value_bindings)
        context_kwargs = self._add_context_arguments(signature, bound, job.operator) if job.operator else {}
        args, kwargs = signature.prepare_call(bound, self._context, lenient_names=templated)
        return args, context_kwargs | kwargs

    def _restore_text(self, signature: Signature, bound: Arguments, bindings: list[ArgBinding]) -> Arguments:
        """Replace each value in `bound` that does not match its annotation with its text form, if that matches.

        Native rendering turns "4417" into 4417, even for a `str` parameter. Return the replaced arguments.
        """

        def is_convertible(name: str, value: Any) -> bool:
            with suppress(InvalidValue):
                signature.convert_argument(name, value, strict=False)
                return True
            return False

        text_bindings = [item if item.text_value == NIL else replace(item, value=item.text_value) for item in bindings]
        restored = {
            name: text_value
            for name, text_value in self._bind_sent_values(signature, text_bindings).items()
            if not is_convertible(name, bound[name]) and is_convertible(name, text_value)
        }
        bound |= restored
        return restored

    def _add_context_arguments(self, signature: Signature, bound: Arguments, operator: OperatorDetails) -> Arguments:
        """Add the context's data for named parameters to `bound`, and return the values that need no conversion.

        An annotation that Airflow's objects cannot match, as in `**scores: int` or `task: str | None`, excludes them.
        """
        from dagwire.runtime.task.context_arguments import fetch_context_arguments

        parameters = {
            name: parameter
            for name, parameter in signature.parameters.items()
            if not (name in OBJECT_KEYS or parameter.kind is parameter.VAR_KEYWORD) or _accepts_object(parameter)
        }
        kwargs_name = signature.get_variadic_name(Parameter.VAR_KEYWORD)
        passed_names = {*bound, *bound.get(kwargs_name or "", ()), *signature.parameters.keys() - parameters.keys()}
        values = fetch_context_arguments(parameters, passed_names - {kwargs_name}, operator)
        for name in (values.keys() & parameters.keys()) - OBJECT_KEYS - {kwargs_name}:
            bound[name] = values.pop(name)
        return values

    def _bind_sent_values(self, signature: Signature, bindings: list[ArgBinding]) -> Arguments:
        """Bind `bindings`, from `@task.dagwire` or a local run, to `signature`. The Dag supplies missing arguments."""
        from dagwire.values.introspection.call_binding import bind_call

        node = self._state.job.node
        values = [(binding.name, decode_raw(binding.value, f"argument {binding.name!r}")) for binding in bindings]
        for binding, (_, value) in zip(bindings, values, strict=True):
            self._rendered_values += collect_leaves(value) if binding.is_rendered else ()
        args, kwargs = tuple(value for name, value in values if not name), dict(pair for pair in values if pair[0])
        if node:
            bound = signature.bind_arguments(args, kwargs, allow_missing=True)
            declared = signature.bind_arguments(node.args, node.kwargs, allow_missing=True)
        else:
            bound, declared = bind_call(signature, args, kwargs), {}
        bound |= {name: self._resolve_value(declared[name]) for name in declared.keys() - bound.keys()}
        return signature.bind_arguments(*signature.unbind_arguments(bound))

    def _bind_native_arguments(self, signature: Signature, node: TaskNode) -> Arguments:
        kwargs = self._resolve_value(node.kwargs)
        if node.expansion:
            record = self._resolve_mapped_kwargs(node.expansion)
            if node.expansion.records is not None and (duplicate_names := sorted(kwargs.keys() & record.keys())):
                raise InvalidValue(f"{', '.join(duplicate_names)} is given to both partial() and expand_kwargs()")
            kwargs |= record
        return signature.bind_arguments(self._resolve_value(node.args), kwargs)

    def _bind_stub_arguments(self, signature: Signature) -> Arguments:
        from dagwire.values.introspection.stub_binding import StubArgument, bind_stub_arguments

        dispatcher, bindings = self._state.dispatcher, self._state.details.ti_context.arg_bindings
        if not bindings and signature.parameters and self._ti.map_index >= 0:
            raise InvalidValue(
                f"Airflow sends no arguments for a stub that is mapped, so {signature.name}() cannot be given "
                f"{', '.join(signature.parameters)}. Remove its parameters, and use ctx.ti.map_index and xcom_pull()"
            )
        arguments = []
        for binding in bindings or ():
            if binding.kind == "xcom" and binding.task_id:
                request = data.GetXCom(*self._build_xcom_address(binding.task_id, RETURN_KEY))
                value = dispatcher.run_call(fetch_xcom_or_slice(dispatcher, request))
                self._xcom_cache[binding.task_id, RETURN_KEY] = value
            elif binding.kind == "literal":
                value = decode_body(binding.value, object)
                if not binding.from_default and self._state.job.renders_templates:
                    value = self._resolve_value(value)
            else:
                raise InvalidValue(
                    f"the stub's argument {binding.name!r} has the binding kind {binding.kind!r}, which this "
                    "dagwire does not know. Upgrade dagwire and pack again"
                )
            arguments.append(StubArgument(binding.name, value, binding.from_default))
        try:
            return bind_stub_arguments(signature, arguments)
        except InvalidValue as error:
            if arguments:
                raise
            raise InvalidValue(
                f"{error}. Airflow sends not even the defaults of a stub that is called with no arguments; pass them"
            ) from None

    def _resolve_value(self, value: Any, render: bool = True) -> Any:
        """Replace the placeholders in `value` and, if `render`, its templates. Upstream results are never rendered."""

        def resolve_leaf(item: Any) -> Any:
            if type(item) is Placeholder:
                return self._resolve_placeholder(item)
            if type(item) is Verbatim:
                return self._resolve_value(item.value, False)
            if render and is_template(item):
                self._rendered_values.append(item := self._render_template(item, {}))
            return item

        return map_leaves(value, resolve_leaf)

    def _render_template(self, template: str, names: dict[str, Any]) -> Any:
        from dagwire.runtime.task.templates.rendering import TemplateRenderer

        self._renderer = self._renderer or TemplateRenderer(self._state, self._context)
        return self._renderer.render_template(template, names)

    def _contains_rendered_value(self, value: Any) -> bool:
        if not self._rendered_values or any(value is fetched for fetched in self._xcom_cache.values()):
            return False
        rendered = set(map(id, self._rendered_values))
        return any(id(item) in rendered for item in (value, *collect_leaves(value)))

    def _resolve_placeholder(self, placeholder: Placeholder) -> Any:
        source, path = get_placeholder_target(placeholder)
        consumer = self._state.job.node
        assert consumer is not None
        if not isinstance(source, TaskNode):  # the item of a mapped group
            assert source.expansion is not None
            if source.expansion.records is not None:
                return _select_path(self._resolve_mapped_kwargs(source.expansion), path, placeholder)
            return _select_path(self._resolve_mapped_item(source.expansion, str(path[0])), path[1:], placeholder)
        key = path[0] if path and isinstance(path[0], str) and _is_xcom_key(path[0]) else None
        if source.is_collected_by(consumer):
            if key is not None and (pushed := self._fetch_mapped_xcoms(source.id, key)):
                return [_select_path(value, path[1:], placeholder) for value in pushed]
            results = self._fetch_mapped_xcoms(source.id, RETURN_KEY)
            if path and isinstance(path[0], str):
                return [_select_path(result, path, placeholder) for result in results]
            return _select_path(results, path, placeholder)
        index = self._ti.map_index if source.mapped_group else None
        if key is not None and (value := self._fetch_xcom(source.id, key, index)) is not None:
            return _select_path(value, path[1:], placeholder)
        return _select_path(self._fetch_xcom(source.id, RETURN_KEY, index), path, placeholder)

    def _resolve_mapped_kwargs(self, expansion: Expansion) -> dict[str, Any]:
        """Return the keyword arguments that `expansion` assigns to this map index."""
        if expansion.records is None:
            return {name: self._resolve_mapped_item(expansion, name) for name in expansion.lists}
        record = self._fetch_item(expansion.records, self._ti.map_index)
        if not isinstance(record, dict):
            raise InvalidValue(f"expand_kwargs() needs dicts, but this item is a {type(record).__name__}")
        return record

    def _resolve_mapped_item(self, expansion: Expansion, name: str) -> Any:
        """Return this map index's item of the list `name`. In a cross product, the last list varies fastest."""
        lists = list(expansion.lists.values())
        position = list(expansion.lists).index(name)
        index = self._ti.map_index // max(math.prod(map(self._fetch_length, lists[position + 1 :])), 1)
        items = lists[position]
        return self._fetch_item(items, index % max(self._fetch_length(items), 1) if position else index)

    def _fetch_length(self, items: Any) -> int:
        if source := _get_mapped_source(items):
            request = data.GetXComCount(*self._build_xcom_address(source.id, RETURN_KEY))
            return self._state.dispatcher.run_call(send_typed_request(request, data.XComCountResponse)).len
        return len(self._resolve_collection(items))

    def _fetch_item(self, items: Any, index: int) -> Any:
        if source := _get_mapped_source(items):
            request = data.GetXComSequenceItem(*self._build_xcom_address(source.id, RETURN_KEY), index)
            response = self._state.dispatcher.run_call(send_typed_request(request, data.XComSequenceIndexResult))
            return decode_raw(response.root, f"a result of {source}")
        collection = self._resolve_collection(items)
        if not 0 <= index < len(collection):
            raise InvalidValue(f"this is instance {index}, but its list has {len(collection)} items. Clear the task")
        item = list(collection.items())[index] if isinstance(collection, dict) else collection[index]
        return item if type(items) is Placeholder else self._resolve_value(item, type(items) is not Verbatim)

    def _resolve_collection(self, items: Any) -> Any:
        items = items.value if type(items) is Verbatim else items
        collection = self._resolve_placeholder(items) if type(items) is Placeholder else items
        if not isinstance(collection, list | tuple | range | dict):
            raise InvalidValue(f"cannot map over {items!r}, which is a {type(collection).__name__}, not a list")
        return collection

    def _build_xcom_address(self, task_id: str, key: str) -> tuple[str, str, str, str]:
        return key, self._ti.dag_id, self._ti.run_id, task_id

    def _fetch_xcom(self, task_id: str, key: str, map_index: int | None) -> Any:
        if (task_id, key) not in self._xcom_cache:
            request = data.GetXCom(*self._build_xcom_address(task_id, key), map_index)
            self._xcom_cache[task_id, key] = self._state.dispatcher.run_call(fetch_xcom(request))
        return self._xcom_cache[task_id, key]

    def _fetch_mapped_xcoms(self, task_id: str, key: str) -> Any:
        """Fetch XCom `key` of every instance of `task_id`. `_fetch_xcom` shares the cache, but never a `task_id`."""
        if (task_id, key) not in self._xcom_cache:
            request = data.GetXComSequenceSlice(*self._build_xcom_address(task_id, key), None, None, None)
            self._xcom_cache[task_id, key] = self._state.dispatcher.run_call(fetch_xcom_slice(request))
        return self._xcom_cache[task_id, key]


def _accepts_object(parameter: Parameter) -> bool:
    """Return whether the annotation of a handler's `parameter` may denote one of Airflow's objects."""
    members = set(get_union_members(parameter.annotation))
    if parameter.kind is parameter.VAR_KEYWORD:
        return not members.isdisjoint([Any, object])
    return not members.issubset(JSON_SCALARS)


def _is_xcom_key(key: str) -> bool:
    from dagwire.values.key_validation import find_key_error

    return key != RETURN_KEY and find_key_error(key) is None


def _get_mapped_source(items: Any) -> TaskNode | None:
    source = get_placeholder_target(items)[0] if type(items) is Placeholder else None
    return source if isinstance(source, TaskNode) and source.expansion else None


def _select_path(value: Any, path: tuple[str | int, ...], placeholder: Placeholder) -> Any:
    if value is None:  # the upstream was skipped
        return None
    for key in path:
        try:
            value = value[str(key) if isinstance(value, dict) and key not in value else key]
        except (LookupError, TypeError):
            detail = f"the keys {format_excerpt(list(value), 200)}" if isinstance(value, dict) else "no such item"
            raise InvalidValue(f"{placeholder!r} does not exist: the {type(value).__name__} has {detail}") from None
    return value
