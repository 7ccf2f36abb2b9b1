"""The `@task.dagwire` or `@task.stub` declarations for a bundle's handlers, as Python source."""

import keyword
import re
from collections import Counter
from collections.abc import Callable

from msgspec import UNSET

from dagwire.authoring.handler import ANY_DAG
from dagwire.host.schema_types import format_schema
from dagwire.host.signature_check import UNSERIALIZABLE_CONTEXT_KEYS, Handlers
from dagwire.protocol.parsing import HandlerDeclaration, HandlerParam, HandlerSignature
from dagwire.values.introspection.signature import CONTEXT_KEYS

_IMPORTS = dict.fromkeys(("date", "datetime", "timedelta"), "datetime")
_IMPORTS |= {"Decimal": "decimal", "Any": "typing", "UUID": "uuid"}


def generate_operator_module(handlers: Handlers, bundle: str) -> str:
    return _generate_module(handlers, f"@task.dagwire(bundle={bundle!r}", _format_operator_params)


def generate_stub_module(handlers: Handlers, queue: str) -> str:
    return _generate_module(handlers, f"@task.stub(queue={queue!r}", _format_stub_params)


def _generate_module(
    handlers: Handlers, decorator_prefix: str, format_params: Callable[[HandlerDeclaration], list[str]]
) -> str:
    task_id_counts = Counter(handler.task_id for dag_handlers in handlers.values() for handler in dag_handlers)
    used_names = {"task", *_IMPORTS, *"str int float bool list dict".split()}
    blocks = []
    # A handler for any Dag is looked up by its function's name, so those names are assigned first.
    for dag_id in sorted(handlers, key=lambda dag_id: dag_id != ANY_DAG):
        heading = "# For any Dag\n" if dag_id == ANY_DAG else f"# For the Dag {dag_id!r}\n"
        for handler in handlers[dag_id]:
            task_id = handler.task_id
            is_unique = task_id_counts[task_id] == 1 or dag_id == ANY_DAG
            name = _allocate_identifier(task_id if is_unique else f"{dag_id}_{task_id}", used_names)
            options = "" if name == task_id else f", task_id={task_id!r}"
            signature = f"({', '.join(format_params(handler))}) -> {format_schema(handler.returns)}"
            text = f"{decorator_prefix}{options})\ndef {name}{signature}: ..."
            if dag_id == ANY_DAG and name != task_id:
                text = f"# No function here can be named {task_id!r}. Register that handler under another name."
            blocks.append(heading + text)
            heading = ""
    body = "\n\n\n".join(blocks)
    names_by_module: dict[str, list[str]] = {}
    for name, module in _IMPORTS.items():
        if re.search(rf"[ \[]{name}\b", body):
            names_by_module.setdefault(module, []).append(name)
    imports = "".join(f"from {module} import {', '.join(names)}\n" for module, names in names_by_module.items())
    return f"{imports}{imports and chr(10)}from airflow.sdk import task\n\n\n{body}\n"


def _format_operator_params(handler: HandlerDeclaration) -> list[str]:
    layout = handler.signature or HandlerSignature(len(handler.params))
    params, positional = handler.params, layout.positional
    if handler.binding == "named":
        has_valid_names = all(_allocate_identifier(param.name, set()) == param.name for param in params)
        params = sorted(params, key=lambda param: not param.required)
        if layout.record and not has_valid_names:
            params = [layout.record]
        positional = len(params)
    texts: list[str] = []
    used_names: set[str] = set()
    may_be_positional, follows_default, takes_kwargs = True, False, layout.takes_kwargs
    for index, param in enumerate(params):
        name = _allocate_identifier(param.name, used_names)
        if name in CONTEXT_KEYS and param in handler.params and handler.binding == "named" and not param.exact_name:
            name = _allocate_identifier(name, used_names)  # a field is data, which the context must not fill
        is_filled = name in CONTEXT_KEYS and param.default is None and name not in UNSERIALIZABLE_CONTEXT_KEYS
        if name in CONTEXT_KEYS and not param.required and not is_filled:
            takes_kwargs = True  # Airflow allows such a parameter no default but None
            continue
        if may_be_positional and (index >= positional or name in CONTEXT_KEYS or (param.required and follows_default)):
            texts.append("*args" if layout.takes_args and index == positional else "*")
            may_be_positional = False
        follows_default |= not param.required
        texts.append(_format_param(name, param) + ("" if param.required else " = None" if is_filled else " = ..."))
    if layout.takes_args and may_be_positional:
        texts.append("*args")
    texts = [f"*{_allocate_identifier('args', used_names)}" if text == "*args" else text for text in texts]
    return texts + [f"**{_allocate_identifier('kwargs', used_names)}"] * takes_kwargs


def _format_stub_params(handler: HandlerDeclaration) -> list[str]:
    used_names = set(CONTEXT_KEYS)
    params, texts = handler.params, []
    if handler.binding == "named":  # fields bind by name, so they may be reordered
        params = sorted(params, key=lambda param: param.default is not UNSET)
    for index, param in enumerate(params):
        may_default = all(later_param.default is not UNSET for later_param in params[index:])
        default = f" = {param.default!r}" if may_default else ""
        texts.append(_format_param(_allocate_identifier(param.name, used_names), param) + default)
    return texts


def _format_param(name: str, param: HandlerParam) -> str:
    return f"{name}: {format_schema(param.value_schema)}"


def _allocate_identifier(text: str, used_names: set[str]) -> str:
    """Convert `text` to an identifier that is not in `used_names`, and add it there.

    Binding by field ignores underscores, so appending one is safe.
    """
    name = "".join(character if f"_{character}".isidentifier() else "_" for character in text)
    name = name if name.isidentifier() else f"_{name}"
    while name in used_names or keyword.iskeyword(name):
        name += "_"
    used_names.add(name)
    return name
