"""Handler declarations: how a handler binds a stub's arguments, and their JSON Schemas."""

import operator
import os
import typing
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import reduce
from inspect import Parameter
from typing import Annotated, Any

import msgspec
from msgspec import UNSET

from dagwire.authoring.handler import TaskHandler
from dagwire.authoring.params import merge_params
from dagwire.errors import InvalidValue
from dagwire.protocol.parsing import HandlerDeclaration, HandlerParam, HandlerSignature
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.introspection.annotations import get_union_members, is_alias, resolve_alias
from dagwire.values.introspection.signature import Signature
from dagwire.values.introspection.stub_binding import ArgumentSlot, get_field_slots, get_positional_slots
from dagwire.values.introspection.type_info import TypeInfoCache


def declare_handler(handler: TaskHandler, *, include_signature: bool) -> HandlerDeclaration:
    signature = Signature(handler.fn)
    fields, slots = get_field_slots(signature), get_positional_slots(signature)
    params = [_declare_param(slot, include_signature) for slot in (slots if fields is None else fields)]
    declaration = HandlerDeclaration(handler.task_id, "positional" if fields is None else "named", params)
    if not include_signature:
        return declaration
    parameter_kinds = [parameter.kind for parameter in signature.parameters.values()]
    handler_signature = HandlerSignature(
        sum(kind < Parameter.VAR_POSITIONAL for kind in parameter_kinds),
        parameter_kinds.count(Parameter.POSITIONAL_ONLY),
        Parameter.VAR_POSITIONAL in parameter_kinds,
        Parameter.VAR_KEYWORD in parameter_kinds,
        None if fields is None else _declare_param(slots[0], include_signature),
        sorted(handler._explicit_options),
        _get_option_values(handler),
    )
    returns = _build_schema(_refine_annotation(signature.return_annotation))
    return msgspec.structs.replace(declaration, returns=returns, signature=handler_signature)


def _get_option_values(handler: TaskHandler) -> dict[str, Any]:
    config = handler._config
    params = merge_params(config.params)
    values = {
        "execution_timeout": config.execution_timeout,
        "do_xcom_push": config.do_xcom_push,
        "params": {name: param._encode_default(f"param {name!r}") for name, param in params.items()},
        "outlets": [{"type": type(asset).__name__, "name": asset.name, "uri": asset.uri} for asset in config.outlets],
    }
    return {name: value for name, value in values.items() if name in handler._explicit_options}


def _declare_param(slot: ArgumentSlot, include_signature: bool) -> HandlerParam:
    schema = _build_schema(_refine_annotation(slot.annotation) if include_signature else slot.annotation)
    default = _encode_default(slot) if include_signature else UNSET
    return HandlerParam(slot.name, schema, slot.required, slot.exact_name, default)


def _refine_annotation(annotation: Any) -> Any:
    """Adjust `annotation` so that its JSON Schema is accurate.

    msgspec generates the same schema for `str` and a plain `datetime`, and treats any Collection as an array.
    """
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is str or annotation is datetime:
        format_name = "text" if annotation is str else "date-time"
        return Annotated[annotation, msgspec.Meta(extra_json_schema={"format": format_name})]
    with suppress(NameError):
        if is_alias(annotation) and not TypeInfoCache().resolve_annotation(annotation).has_recursive_alias:
            return _refine_annotation(resolve_alias(annotation))
    if len(members := get_union_members(annotation)) > 1:
        return reduce(operator.or_, map(_refine_annotation, members))
    if origin in (list, dict) and arguments:
        return origin[*arguments[:-1], _refine_annotation(arguments[-1])]
    return Any if (origin or annotation) is Collection else annotation


def _encode_default(slot: ArgumentSlot) -> Any:
    try:
        return UNSET if slot.required else encode_for_wire(slot.get_default(), "a default", use_envelopes=False)
    except InvalidValue:  # a stub's default must be JSON
        return UNSET


def _build_schema(annotation: Any) -> dict[str, Any] | None:
    """Return the JSON Schema of `annotation`, or None if any value is allowed."""
    if annotation is Any:
        return None
    if hasattr(annotation, "model_json_schema"):
        return dict(annotation.model_json_schema())
    try:
        if TypeInfoCache().resolve_annotation(annotation).has_recursive_alias:  # msgspec would overflow the stack
            return None
        schema = msgspec.json.schema(annotation, schema_hook=_build_custom_schema)
        return dict(msgspec.json.decode(msgspec.json.encode(schema)))  # defaults become JSON too
    except (TypeError, NameError):
        members = get_union_members(annotation)
        schemas = [_build_schema(member) for member in members] if len(members) > 1 else [None]
        return {"anyOf": schemas} if all(schema and "$defs" not in schema for schema in schemas) else None


def _build_custom_schema(value_type: type) -> dict[str, Any]:
    if hasattr(value_type, "model_json_schema") and "root" not in getattr(value_type, "model_fields", ()):
        return {"type": "object", "title": value_type.__name__}
    return {"type": "string"} if issubclass(value_type, os.PathLike) else {"title": value_type.__name__}
