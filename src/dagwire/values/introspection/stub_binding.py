"""Binding of a stub's arguments to a handler: by position, or to the fields of its only record parameter."""

import sys
import warnings
from inspect import Parameter
from typing import Any, NamedTuple

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.introspection.annotations import UNDEFINED_NAME_HINT
from dagwire.values.introspection.signature import Arguments, Signature


class StubArgument(NamedTuple):
    name: str
    value: Any
    from_default: bool = False


class ArgumentSlot(NamedTuple):
    """A parameter or record field that an argument can bind to."""

    name: str
    annotation: Any
    required: bool
    declaration: Any  # the Parameter, or the field of the Struct or dataclass
    exact_name: bool = False

    def get_default(self) -> Any:
        factory = getattr(self.declaration, "default_factory", None)
        return factory() if callable(factory) else self.declaration.default


def get_field_slots(signature: Signature) -> list[ArgumentSlot] | None:
    """Return the fields of the only data parameter of `signature` if that is a dataclass or a Struct, else None."""
    if len(signature.parameters) != 1:
        return None
    (parameter,) = signature.parameters.values()
    cls = parameter.annotation
    if not isinstance(cls, type) or _is_variadic(parameter):
        return None
    if issubclass(cls, msgspec.Struct):
        try:
            fields = msgspec.structs.fields(cls)
        except NameError as error:
            message = f"{signature.name}() takes a {cls.__name__}, in which {error}. {UNDEFINED_NAME_HINT}"
            raise InvalidValue(message) from None
        return [
            ArgumentSlot(field.encode_name, field.type, field.required, field, field.encode_name != field.name)
            for field in fields
        ]
    if (dataclasses := sys.modules.get("dataclasses")) and dataclasses.is_dataclass(cls):
        from dagwire.values.introspection.type_info import get_field_annotation

        return [
            ArgumentSlot(
                field.name,
                get_field_annotation(cls, field.name),
                field.default is field.default_factory is dataclasses.MISSING,
                field,
            )
            for field in dataclasses.fields(cls)
            if field.init
        ]
    return None


def get_positional_slots(signature: Signature) -> list[ArgumentSlot]:
    return [
        ArgumentSlot(name, parameter.annotation, parameter.default is parameter.empty, parameter)
        for name, parameter in signature.parameters.items()
        if not _is_variadic(parameter)
    ]


def bind_stub_arguments(signature: Signature, arguments: list[StubArgument]) -> Arguments:
    fields = get_field_slots(signature)
    parameters = signature.parameters
    if fields is not None and (arguments or get_positional_slots(signature)[0].required):
        arguments = [_build_record_argument(signature, fields, arguments)]
    else:
        _check_positions(signature, arguments)
    has_varargs = signature.get_variadic_name(Parameter.VAR_POSITIONAL) is not None
    # Drop trailing defaults that only the stub declares: the Dag's author did not pass them.
    while not has_varargs and len(arguments) > len(parameters) and arguments[-1].from_default:
        arguments = arguments[:-1]
    values = [argument.value for argument in arguments]
    keywords = [name for name, parameter in parameters.items() if parameter.kind is Parameter.KEYWORD_ONLY]
    positional_count = len(values) if has_varargs else len(get_positional_slots(signature)) - len(keywords)
    if len(values) > positional_count + len(keywords):
        raise InvalidValue(
            f"the stub passes {len(values)} arguments ({', '.join(argument.name for argument in arguments)}), but "
            f"{signature.name}() takes {positional_count + len(keywords)}. Give both the same data parameters"
        )
    kwargs = dict(zip(keywords, values[positional_count:], strict=False))
    return signature.bind_arguments(tuple(values[:positional_count]), kwargs)


def _check_positions(signature: Signature, arguments: list[StubArgument]) -> None:
    """Raise InvalidValue if a name has different positions in `arguments` and `signature`, which bind by position."""
    handler_names = [slot.name for slot in get_positional_slots(signature)]
    stub_names = [argument.name for argument in arguments]
    normalized_names = [normalize_name(name) for name in handler_names]
    for index, name in enumerate(stub_names):
        if name in handler_names:
            is_misplaced = handler_names.index(name) != index
        else:
            is_misplaced = normalize_name(name) not in normalized_names[index : index + 1]
        if is_misplaced and normalize_name(name) in normalized_names:
            raise InvalidValue(
                f"{name!r} has different positions in the stub ({', '.join(stub_names)}) and in {signature.name}"
                f"({', '.join(handler_names)}), and arguments bind by position. Put them in the same order"
            )


def _build_record_argument(
    signature: Signature, fields: list[ArgumentSlot], arguments: list[StubArgument]
) -> StubArgument:
    """Collect `arguments` into the value of the record parameter."""
    fields_by_name = {field.name: field.name for field in fields}
    fields_by_normalized_name = {normalize_name(field.name): field.name for field in fields if not field.exact_name}
    record: dict[str, Any] = {}
    unmatched = []
    for argument in arguments:
        field = fields_by_name.get(argument.name) or fields_by_normalized_name.get(normalize_name(argument.name))
        if field is None:
            unmatched.append(argument)
        elif field in record:
            raise InvalidValue(f"two of the stub's arguments match field {field!r} of {signature.name}()")
        else:
            record[field] = argument.value
    if not record and len(arguments) == 1:
        return arguments[0]
    if unmatched and (unfilled := [field.name for field in fields if field.name not in record]):
        raise InvalidValue(
            f"{signature.name}() has no field for the stub's arguments {[argument.name for argument in unmatched]}, "
            f"and nothing fills its fields {unfilled}. Give both sides the same names"
        )
    if explicit_names := [argument.name for argument in unmatched if not argument.from_default]:
        warnings.warn(f"{signature.name}() has no field for the stub's arguments {explicit_names}", stacklevel=2)
    return StubArgument("", record)


def _is_variadic(parameter: Parameter) -> bool:
    return parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def normalize_name(name: str) -> str:
    return name.replace("_", "").lower()
