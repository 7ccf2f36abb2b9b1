"""A common description of dataclasses, attrs classes and Structs: their fields, and how to build an instance."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import NODEFAULT, UNSET

_CACHED_HASH = "_attrs_cached_hash"


class RecordField(NamedTuple):
    name: str
    key: str  # on the wire
    default: Callable[[Any], Any] | None  # takes the unfinished instance
    init: bool = True
    alias: str | None = None  # another key that it is read from
    may_be_absent: bool = False  # from an instance's encoded form


def is_record(cls: Any) -> bool:
    if not isinstance(cls, type):
        return False
    return issubclass(cls, msgspec.Struct) or hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__")


def is_model(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "model_validate_json")


def is_ambiguous_subclass(cls: Any) -> bool:
    """Return whether the record or model `cls` has the same fields and tag as one of its base classes."""

    def get_keys_and_tag(record_class: Any) -> object:
        if is_model(record_class):
            return record_class.model_fields.keys()
        layout = get_layout(record_class) if is_record(record_class) else None
        return layout is not None and ({field.key for field in layout.fields}, layout.tag)

    if not (is_record(cls) or is_model(cls)) or "[" in cls.__name__:  # pydantic makes a subclass for `Box[int]`
        return False
    bases = (base for base in cls.__bases__ if base.__module__.partition(".")[0] not in ("msgspec", "pydantic"))
    return any(get_keys_and_tag(base) == get_keys_and_tag(cls) for base in bases if "[" not in base.__name__)


def get_subclasses(cls: type) -> list[type]:
    # A decorator that adds slots leaves the class that it replaced in the list.
    subclasses: list[type] = type.__subclasses__(cls)
    subclasses_by_name = {(subclass.__module__, subclass.__qualname__): subclass for subclass in subclasses}
    subtrees = ((subclass, *get_subclasses(subclass)) for subclass in subclasses_by_name.values())
    return list(dict.fromkeys(descendant for subtree in subtrees for descendant in subtree))


class RecordLayout:
    hook_name = "__post_init__"
    tag: tuple[str, object] | None = None
    is_array = is_dataclass = forbids_unknown = False
    is_native = True  # whether msgspec builds it as `build_record` does

    def __init__(self, cls: Any, fields: list[RecordField]) -> None:
        self.cls, self.fields = cls, fields
        self.has_hook = hasattr(cls, self.hook_name)
        self.input_fields = fields
        self._keys = [(field.name, field.key) for field in fields]

    def get_derived_attributes(self, record: Any) -> dict[str, Any]:
        """Return the non-field attributes of `record` that may derive from an InitVar, which is not sent."""
        return {}

    def get_attributes(self, record: Any) -> dict[str, Any]:
        """Return the field values of `record` by wire key."""
        return {key: item for name, key in self._keys if (item := getattr(record, name, UNSET)) is not UNSET}

    def dump_record(self, record: Any) -> dict[str, Any] | list[Any]:
        return self.get_attributes(record)

    def build_record(self, values: dict[str, Any]) -> Any:
        """Build a record from `values`. Bypasses `__init__`, because `values` are already its results."""
        record = self.cls.__new__(self.cls)
        for field in self.fields:
            if field.name in values:
                object.__setattr__(record, field.name, values[field.name])
            elif field.default:
                object.__setattr__(record, field.name, field.default(record))
        self.run_post_init(record, values)
        for field in self.fields if self.has_hook else ():
            if not field.init and field.name in values:
                object.__setattr__(record, field.name, values[field.name])
        return record

    def run_post_init(self, record: Any, values: dict[str, Any]) -> None:
        raise NotImplementedError


class _DataclassLayout(RecordLayout):
    is_dataclass = True

    def __init__(self, cls: Any) -> None:
        import dataclasses

        def describe_field(field: Any) -> RecordField:
            if info := getattr(cls, "__pydantic_fields__", {}).get(field.name):
                self.is_native = False
                default = None if info.is_required() else lambda _: info.get_default(call_default_factory=True)
                return RecordField(field.name, field.name, default, field.init, info.alias)
            factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
            value = NODEFAULT if field.default is dataclasses.MISSING else field.default
            return RecordField(field.name, field.name, _build_default_getter(value, factory), field.init)

        super().__init__(cls, [describe_field(field) for field in dataclasses.fields(cls)])
        init_vars = (field for field in cls.__dataclass_fields__.values() if field._field_type.name == "_FIELD_INITVAR")
        self._init_vars = [describe_field(field) for field in init_vars]
        self.input_fields = self.fields + [field._replace(init=False, may_be_absent=True) for field in self._init_vars]
        self.is_native &= all(field.init for field in self.input_fields)
        self._names = [field.name for field in self.fields]

    def dump_record(self, record: Any) -> dict[str, Any]:
        try:
            return {name: getattr(record, name) for name in self._names}
        except AttributeError:  # a field that __init__ does not take may be unset
            return self.get_attributes(record)

    def get_derived_attributes(self, record: Any) -> dict[str, Any]:
        instance_dict = getattr(record, "__dict__", {}) if any(field.default for field in self._init_vars) else {}
        return {name: item for name, item in instance_dict.items() if name not in self._names}

    def run_post_init(self, record: Any, values: dict[str, Any]) -> None:
        arguments = []
        for init_var in self._init_vars:
            if init_var.name in values:
                arguments.append(values[init_var.name])
            elif init_var.default:
                arguments.append(init_var.default(record))
            elif all(field.name in values for field in self.fields):
                return  # an InitVar is not sent, but the fields derived from it are
            else:
                raise ValueError(f"`{init_var.name}` is missing")
        if self.has_hook:
            record.__post_init__(*arguments)


class _AttrsLayout(RecordLayout):
    hook_name = "__attrs_post_init__"

    def __init__(self, cls: Any) -> None:
        import attr  # already loaded, since it defined `cls`

        def describe_field(field: Any) -> RecordField:
            value: Any = NODEFAULT if field.default is attr.NOTHING else field.default
            factory = getattr(value, "factory", None)
            default = factory if factory and value.takes_self else _build_default_getter(value, factory)
            alias = getattr(field, "alias", None)
            # A private field that equality ignores is a cache or a handle, which the receiver recreates.
            is_local = field.name.startswith("_") and not field.eq and (default is not None or not field.init)
            return RecordField(field.name, field.name, default, field.init, alias, is_local or value is UNSET)

        super().__init__(cls, [describe_field(field) for field in cls.__attrs_attrs__])
        sent_fields = (field for field in self.fields if not (field.may_be_absent and field.key[0] == "_"))
        self._keys = [(field.name, field.key) for field in sent_fields]
        self._validate = attr.validate
        self._caches_hash = _CACHED_HASH in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ())
        fields = self.fields
        is_plain = all(field.init and field.alias in (None, field.name) and field.name[0] != "_" for field in fields)
        has_callbacks = any(
            field.validator or getattr(field.default, "takes_self", False) for field in cls.__attrs_attrs__
        )
        self.is_native = is_plain and not (has_callbacks or self._caches_hash)

    def run_post_init(self, record: Any, values: dict[str, Any]) -> None:
        if all(hasattr(record, field.name) for field in self.cls.__attrs_attrs__ if field.validator):
            self._validate(record)
        if self.has_hook:
            record.__attrs_post_init__()
        if self._caches_hash:  # __init__ would have initialized this attribute
            object.__setattr__(record, _CACHED_HASH, None)


class _StructLayout(RecordLayout):
    def __init__(self, cls: Any) -> None:
        config, names = cls.__struct_config__, cls.__struct_fields__
        defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
        fields = []
        for name, key in zip(names, cls.__struct_encode_fields__, strict=True):
            value = defaults.get(name, NODEFAULT)
            may_be_absent = value is UNSET or (config.omit_defaults and value is not NODEFAULT)
            default = _build_default_getter(value, getattr(value, "factory", None))
            fields.append(RecordField(name, key, default, may_be_absent=may_be_absent))
        super().__init__(cls, fields)
        self.tag = None if config.tag is None else (config.tag_field, config.tag)
        self.is_array, self.forbids_unknown = config.array_like, config.forbid_unknown_fields
        self._omitted = {field.key: defaults[field.name] for field in fields if field.may_be_absent}

    def dump_record(self, record: Any) -> dict[str, Any] | list[Any]:
        if self.is_array:
            return [*(self.tag or ())[1:], *msgspec.structs.astuple(record)]
        data = self.get_attributes(record)
        for key, default in self._omitted.items():
            item, factory = data.get(key, UNSET), getattr(default, "factory", None)
            if item is default or (factory in (list, dict, set) and type(item) is factory and not item):
                data.pop(key, None)
        return {self.tag[0]: self.tag[1], **data} if self.tag else data

    def build_record(self, values: dict[str, Any]) -> Any:
        return self.cls(**values)


def _build_default_getter(value: Any, factory: Callable[[], Any] | None) -> Callable[[Any], Any] | None:
    if factory:
        return lambda _: factory()
    return None if value is NODEFAULT else lambda _: value


@cache
def get_layout(cls: Any) -> RecordLayout:
    if issubclass(cls, msgspec.Struct):
        return _StructLayout(cls)
    return _DataclassLayout(cls) if hasattr(cls, "__dataclass_fields__") else _AttrsLayout(cls)


def get_record_keys(cls: Any) -> set[object]:
    layout = get_layout(cls)
    return {*(layout.tag or ())[:1], *(key for field in layout.input_fields for key in (field.key, field.alias))}
