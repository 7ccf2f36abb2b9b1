"""Conversion of a call in a Dag to the arguments that are sent to its handler or its inline function."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

from dagwire.errors import DagError
from dagwire.values.introspection.signature import get_signature

NamedArguments = list[tuple[str, Any]]


def bind_arguments(
    declaration: Callable[..., Any] | None, args: Sequence[Any], kwargs: Mapping[str, Any], context: Mapping[str, Any]
) -> NamedArguments:
    """Pair each argument with its parameter's name in `declaration`. If `*args` is used, positional ones get "".

    `context` supplies the declared parameters that the call omits, as for a stock task.
    """
    if declaration is None:
        return [*(("", value) for value in args), *kwargs.items()]
    signature = get_signature(declaration)
    bound = signature.bind_partial(*args, **kwargs).arguments
    arguments: NamedArguments = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments = [("", value) for value in args] if name in bound else arguments
        elif parameter.kind is parameter.VAR_KEYWORD:
            arguments += bound.get(name, {}).items()
        elif name == "loop" and name in context and name not in bound:
            raise DagError("Airflow's `loop` cannot be declared. Give the handler `ctx: Context`, and read ctx.loop")
        elif name in bound or name in context:
            arguments.append((name, bound[name] if name in bound else context[name]))
        elif parameter.default is not parameter.empty and parameter.default is not ...:
            arguments.append((name, parameter.default))
    return arguments


def get_passed_parameter_names(
    declaration: Callable[..., Any] | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> set[str]:
    """Return the parameter names that `args` and `kwargs` bind, with "" for an unnamed positional argument."""
    parameters = get_signature(declaration).parameters.values() if declaration else ()
    names = [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    return {*kwargs, *(names[index] if index < len(names) else "" for index in range(len(args)))}


def find_templated_arguments(arguments: NamedArguments) -> dict[int | str, Any]:
    """Map the name, or else the index, of each argument that holds text to that text. Call this before rendering.

    The text keeps its position in nested lists and dicts. Native rendering evaluates it even without a template.
    """
    return {
        name or index: _select_text(value) for index, (name, value) in enumerate(arguments) if any(_find_strings(value))
    }


def _select_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _select_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_select_text(item) for item in value]
    return value if isinstance(value, str) else None


def restore_text(value: Any, text: Any, render_text: Callable[[str], str]) -> Any:
    """Return the natively rendered `value` with text again where `text`, from `find_templated_arguments`, had it.

    A template that gave a number is rendered again by `render_text`, since `str` would turn "1.10" into "1.1" and
    "+49" into "49". If nothing changes, return `value` itself.
    """
    if type(value) is dict and type(text) is dict:
        restored = {key: restore_text(item, text.get(key), render_text) for key, item in value.items()}
        return value if all(map(operator.is_, restored.values(), value.values())) else restored
    if type(value) in (list, tuple) and type(text) is list and len(value) == len(text):
        items = type(value)(map(restore_text, value, text, repeat(render_text)))
        return value if all(map(operator.is_, items, value)) else items
    if isinstance(value, str) or not isinstance(text, str):
        return value
    if is_template := any(find_templates(text)):
        if not isinstance(value, int | float):
            return value
        text = render_text(text)
    with suppress(ValueError, TypeError, SyntaxError):  # the text named a template file, or a hook replaced it
        if ast.literal_eval(text) == value:
            return text
    return str(value) if is_template else value  # a template such as `{{ macros.random() }}` varies


def find_templates(value: object) -> Iterator[str]:
    return (text for text in _find_strings(value) if "{{" in text or "{%" in text)


def _find_strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_strings(item)
    elif isinstance(value, str):
        yield value


def select_inline_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> NamedArguments:
    """Return `args`, named "", and those of `kwargs` that the stock operators would pass to `function`.

    They omit the names that `function` lacks, and replace a `templates_dict` argument with their option of that name.
    """
    parameters = get_signature(function).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    names = [name for name in kwargs if (has_kwargs or name in parameters) and name != "templates_dict"]
    return [*(("", value) for value in args), *((name, kwargs[name]) for name in names)]
