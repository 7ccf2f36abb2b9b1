"""Validation of ids, and of each option's type and range."""

import re
import sys
import typing
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from functools import lru_cache
from typing import Any

from dagwire import optional_libraries
from dagwire.authoring.arguments import to_display_value
from dagwire.authoring.config import UNSUPPORTED_DAG_OPTIONS, UNSUPPORTED_TASK_OPTIONS, describe_unknown_option
from dagwire.authoring.graph import Graph
from dagwire.authoring.kinds.base import Kind
from dagwire.authoring.options import DagOptions, DefaultArgs, Duration, GroupOptions, get_option_types
from dagwire.authoring.params import merge_params
from dagwire.errors import InvalidValue
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.introspection.annotations import get_union_members
from dagwire.values.introspection.signature import get_signature
from dagwire.values.masking import format_excerpt

_GROUP_ID_PATTERN = re.compile(r"[\w-]{1,200}")
# Airflow's rule for the ids of Dags and tasks.
_ID_PATTERN = re.compile(r"[\w.-]{1,250}")

POD_KEY = "pod_override"
_POD_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
# The keys of these maps are user-defined, not field names.
_FREE_FORM = "annotations labels limits matchLabels nodeSelector options overhead requests volumeAttributes".split()


class OptionChecker:
    def __init__(self) -> None:
        self._valid_options: set[object] = set()

    def validate_graph(self, graph: Graph) -> Iterator[str]:
        for text in (*validate_id_syntax(graph.dag_id, "Dag"), *validate_options(DagOptions, graph.explicit_options)):
            yield graph.format_error(None, text)
        for group in graph.groups:
            if not _GROUP_ID_PATTERN.fullmatch(group.name):
                yield graph.format_error(group, "a group id is 1 to 200 letters, digits, '_' or '-'. Rename it")
            for text in validate_options(GroupOptions, group.explicit_options):
                yield graph.format_error(group, text)
        for task in graph.tasks:
            for text in validate_id_syntax(task.id, "task"):
                yield graph.format_error(task, text)
            for name, value in task.explicit_options.items():
                if name != "task_id":
                    for text in self._validate_task_option(task.kind, name, value):
                        yield graph.format_error(task, text)

    def _validate_task_option(self, kind: Kind[Any], name: str, value: object) -> list[str]:
        """Validate the option `name` of a task of `kind`. Valid scalars are cached, because large Dags repeat them."""
        key = (kind, name, type(value), value) if isinstance(value, str | int | timedelta) else None
        if key in self._valid_options:
            return []
        errors = list(validate_options(kind.get_options_type(), {name: value}))
        if key and not errors:
            self._valid_options.add(key)
        return errors


def validate_options(options_type: type, options: Mapping[str, Any]) -> Iterator[str]:
    """Yield an error message for each of `options` that the TypedDict `options_type` does not allow."""
    hints = get_option_types(options_type)
    unsupported_options = UNSUPPORTED_DAG_OPTIONS if options_type is DagOptions else UNSUPPORTED_TASK_OPTIONS
    for name, value in options.items():
        if name not in hints:
            if name not in unsupported_options:
                yield describe_unknown_option(name, hints)
            elif value:
                yield f"{name} cannot be honoured: {unsupported_options[name]}"
        elif name == "default_args" and type(value) is dict:
            yield from (f"in default_args: {text}" for text in validate_options(DefaultArgs, value))
        elif not _matches_type(value, hints[name]):
            yield f"{name} must be {_describe_type(hints[name])}, not {format_excerpt(value, 80)}"
        elif value is not None:
            try:
                yield from _validate_option_value(name, value)
            except InvalidValue as error:
                yield str(error)


def _validate_option_value(name: str, value: Any) -> Iterator[str]:
    if name == "params":
        for key, param in merge_params(value).items():
            encode_for_wire([param.schema, param.description], f"param {key!r}", use_envelopes=False)
            default = param._encode_default(f"the default of param {key!r}")
            # As in Airflow, a default of None means that the trigger form supplies the value.
            if (error_message := param._validate_value(default)) and default is not None:
                yield f"param {key!r} has a default that does not fit: {error_message}"
    elif name == "retry_policy":
        for rule in value:
            exception_types = rule.exception if isinstance(rule.exception, tuple) else (rule.exception,)
            are_exceptions = all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in exception_types)
            is_valid = are_exceptions and rule.action in ("retry", "fail")
            if not (is_valid and _matches_type(rule.retry_delay, Duration | None)):
                yield f"{rule!r} needs exception classes, the action 'retry' or 'fail', and a timedelta"
    elif name.endswith("_callback"):
        for callback in [value] if callable(value) else value:
            if not _accepts_one_argument(callback):
                yield f"{name} is called with the Context, so {callback!r} must take one argument"
    elif name == "map_index_template":
        yield from validate_template(value)
    elif name == "priority_weight" and abs(value) >= 2**31:
        yield f"priority_weight must fit in 32 bits, but it is {value}"
    elif name == "tags":
        for tag in value:
            if len(tag) > 100:
                yield f"tag {format_excerpt(tag, 40)} is over 100 characters. Shorten it"
    elif name == "owner_links":
        for owner, url in value.items():
            if not re.match(r"mailto:.+|[a-zA-Z][\w+.-]*://[^/\s]+", url):
                yield f"the link of owner {owner!r} must be a URL or a mailto: address, not {url!r}"
    elif name in ("execution_timeout", "response_timeout", "dagrun_timeout") and not value:
        yield f"{name} must be above zero. Use None for no limit"
    elif name in ("queue", "pool") and not 0 < len(value) <= 256:
        yield f"{name} must have 1 to 256 characters, not {len(value)}"
    elif name == "executor_config":
        config = {key: to_pod_manifest(item) if key == POD_KEY and item else item for key, item in value.items()}
        encode_for_wire(to_display_value(config), name, use_envelopes=False)
    elif isinstance(value, str):
        encode_for_wire(value, name, use_envelopes=False)


@lru_cache(1024)
def validate_template(template: str) -> list[str]:
    jinja2 = optional_libraries.import_library("jinja2")
    try:
        jinja2.Environment(extensions=["jinja2.ext.do"]).parse(template)
    except jinja2.TemplateSyntaxError as error:
        hint = "If it is plain text, wrap it in dagwire.literal()"
        return [f"{format_excerpt(template, 80)} is not a valid template: {error}. {hint}"]
    return []


def _accepts_one_argument(callback: Any) -> bool:
    try:
        get_signature(callback).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in with no introspectable signature
        pass
    return True


def _matches_type(value: Any, hint: Any) -> bool:
    """Return whether `value` already has the type `hint`. msgspec would convert `value` instead of checking it."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return True
    if origin is typing.Annotated:
        number = value.total_seconds() if isinstance(value, timedelta) else value
        return _matches_type(value, arguments[0]) and arguments[1] <= number < 2**31
    if origin is typing.Literal:
        return isinstance(value, str) and value in arguments
    if len(members := get_union_members(hint)) > 1:
        return any(_matches_type(value, member) for member in members)
    if hint is int or hint is float:
        return isinstance(value, int | hint) and not isinstance(value, bool)
    if typing.is_typeddict(hint) or not isinstance(value, origin or hint):
        return False
    if origin is Mapping:
        return all(_matches_type(key, arguments[0]) and _matches_type(value[key], arguments[1]) for key in value)
    if origin and issubclass(origin, Collection):
        return not isinstance(value, str) and all(_matches_type(item, arguments[0]) for item in value)
    return True


def _describe_type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return f"{_describe_type(arguments[0])} (at least {arguments[1]})"
    if origin is typing.Literal:
        return f"one of {', '.join(arguments)}"
    if len(members := get_union_members(hint)) > 1:
        return " or ".join(map(_describe_type, members))
    if origin is Mapping or typing.is_typeddict(hint):
        return "a dict"
    if origin and issubclass(origin, Collection):
        return f"a list of {_describe_type(arguments[0])}"
    return "a function" if origin else "None" if hint is type(None) else hint.__name__


def validate_id_syntax(name: object, id_kind: str) -> Iterator[str]:
    if not isinstance(name, str) or not _ID_PATTERN.fullmatch(name) or ".." in name or name == ".":
        hint = "Give task_id=" if name == "<lambda>" else "Rename it"
        excerpt = format_excerpt(name, 60)
        yield f"a {id_kind} id is 1 to 250 letters, digits, '_', '-' or single dots, not {excerpt}. {hint}"


def to_pod_manifest(pod: Any) -> dict[str, Any]:
    """Convert `pod`, a V1Pod or a dict in the form of a Kubernetes manifest, to a manifest dict.

    Raises InvalidValue for a field that Kubernetes would silently drop.
    """
    client = sys.modules.get("kubernetes.client")
    if client and isinstance(pod, client.V1Pod):
        return dict(client.ApiClient().sanitize_for_serialization(pod))
    manifest = encode_for_wire(pod, POD_KEY, use_envelopes=False)
    if not isinstance(manifest, dict) or not manifest.keys() <= set(_POD_FIELDS):
        raise InvalidValue(f"{POD_KEY} must be a V1Pod, or a dict with a pod's `metadata` and `spec`")
    if "containers" not in manifest.get("spec", ["containers"]):
        raise InvalidValue(f"the spec of {POD_KEY} needs containers; give it at least [{{'name': 'base'}}]")
    _check_pod_field_names(manifest)
    return manifest


def _check_pod_field_names(data: Any) -> None:
    for name, child in data.items() if isinstance(data, dict) else enumerate(data if isinstance(data, list) else ()):
        if "_" in str(name):
            raise InvalidValue(f"{POD_KEY} has the field {name!r}; spell it as a manifest does, like 'nodeSelector'")
        if name not in _FREE_FORM:
            _check_pod_field_names(child)
