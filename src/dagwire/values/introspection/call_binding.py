"""Binding of an operator's arguments to its handler, shared by the runtime and the drift check."""

from collections.abc import Mapping
from typing import Any

from dagwire.values.introspection.signature import Arguments, Signature
from dagwire.values.introspection.stub_binding import StubArgument, bind_stub_arguments, get_field_slots


def bind_call(signature: Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
    """Bind `args` and `kwargs` to `signature`, allowing missing arguments. Raise InvalidValue if they do not match.

    If the only parameter is a record and `kwargs` does not name it, `kwargs` fills the record's fields.
    """
    if not args and get_field_slots(signature) and kwargs.keys() != signature.parameters.keys():
        return bind_stub_arguments(signature, [StubArgument(*item) for item in kwargs.items()])
    return signature.bind_arguments(args, kwargs, allow_missing=True)
