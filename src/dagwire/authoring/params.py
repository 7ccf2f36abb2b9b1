"""Params: inputs of a run, with a default and a JSON Schema."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET

from dagwire.errors import InvalidValue
from dagwire.values.encoding.encode import encode_for_wire


class Param:
    """An input that Airflow's trigger form shows. Other keywords are JSON Schema, such as `type=`."""

    def __init__(self, default: Any = UNSET, description: str | None = None, **schema: Any) -> None:
        self.default = default
        self.description = description
        self.schema: dict[str, Any] = schema.get("schema", schema)

    @property
    def _is_required(self) -> bool:
        return self.default is UNSET

    def _encode_default(self, description: str) -> Any:
        """Return the default as JSON data, or None if the param is required. An error names `description`."""
        return None if self._is_required else encode_for_wire(self.default, description, use_envelopes=False)

    def _validate_value(self, value: object) -> str | None:
        """Return the schema validation error for `value`, or None if it is valid."""
        if not self.schema:
            return None
        from dagwire import optional_libraries

        jsonschema = optional_libraries.import_library("jsonschema")
        referencing = optional_libraries.import_library("referencing", required_by="jsonschema")
        try:
            # An empty registry prevents network requests for a `$ref`.
            format_checker = jsonschema.FormatChecker()
            jsonschema.validate(value, self.schema, format_checker=format_checker, registry=referencing.Registry())
        except jsonschema.ValidationError as error:
            return str(error.message) + (f" at {error.json_path}" if error.path else "")
        except jsonschema.SchemaError as error:
            raise InvalidValue(f"a param's schema is not valid: {error.message}") from None
        except referencing.exceptions.Unresolvable as error:
            raise InvalidValue(f"a param's schema is not valid: {error}") from None
        return None


def merge_params(*layers: Mapping[str, Any] | None) -> dict[str, Param]:
    """Merge `layers` of param declarations. A later plain value replaces the default and keeps the schema."""
    params: dict[str, Param] = {}
    for layer in layers:
        for name, value in (layer or {}).items():
            if not isinstance(value, Param):
                previous = params.get(name, Param())
                value = Param(value, previous.description, schema=previous.schema)
            params[name] = value
    return params


def resolve_params(layers: Iterable[Mapping[str, Any] | None], overrides: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, param in merge_params(*layers).items():
        if param._is_required and name not in overrides:
            raise InvalidValue(f"param {name!r} has no default, and no value was given for it")
        default = param._encode_default(f"param {name!r}")
        values[name] = value = overrides.get(name, default)
        # `register` validated the defaults, so most tasks do not import jsonschema.
        is_validated = value is not None and repr(value) == repr(default)
        if not is_validated and (error_message := param._validate_value(value)):
            raise InvalidValue(f"param {name!r} is not valid: {error_message}. Trigger the run with another value")
    return {**values, **overrides}
