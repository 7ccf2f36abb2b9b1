"""Hypothesis strategies that generate an annotation, including its classes, together with a value of that type."""

import dataclasses
import enum
import itertools
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import pandas
import pydantic
import typing_extensions
from hypothesis import strategies as st

FIELD_NAMES = ["a", "b", "c"]
ZONES = st.sampled_from([None, UTC, ZoneInfo("Europe/Paris")])
NANOSECONDS = st.integers(0, 4 * 10**18)
SCALARS = {
    int: st.integers(-3, 3),
    float: st.sampled_from([1.0, 0.1, -1e300]),
    bool: st.booleans(),
    type(None): st.none(),
    str: st.sampled_from(["x", "1", "2026-01-02", "é"]),
    date: st.dates(),
    datetime: st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=ZONES),
    timedelta: st.timedeltas(timedelta(-999), timedelta(999)),
    Decimal: st.decimals(-9, 9, places=2),
    UUID: st.uuids(),
}
LIBRARY_SCALARS = {
    numpy.float64: st.floats(-9, 9).map(numpy.float64),
    numpy.float32: st.floats(-9, 9, width=32).map(numpy.float32),
    numpy.int16: st.integers(-9, 9).map(numpy.int16),
    numpy.bool_: st.booleans().map(numpy.bool_),
    numpy.datetime64: NANOSECONDS.map(lambda n: numpy.datetime64(n, "ns"))
    | st.builds(numpy.datetime64, st.integers(0, 99), st.sampled_from(["Y", "M", "W", "D", "h", "s", "us"])),
    numpy.timedelta64: st.builds(numpy.timedelta64, st.integers(-999, 999), st.sampled_from(["W", "D", "m", "ns"])),
    pandas.Timestamp: st.builds(lambda n, zone: pandas.Timestamp(n, tz=zone), NANOSECONDS, ZONES),
    pandas.Timedelta: st.integers(-(10**15), 10**15).map(pandas.Timedelta),
}
ALIASES = [
    lambda name: {},
    lambda name: {"alias": name.upper()},
    lambda name: {"validation_alias": f"in_{name}"},
    lambda name: {"serialization_alias": f"out_{name}"},
    lambda name: {"validation_alias": f"in_{name}", "serialization_alias": f"out_{name}"},
    lambda name: {"validation_alias": pydantic.AliasPath("deep", name)},
    lambda name: {"validation_alias": pydantic.AliasChoices(f"{name}1", pydantic.AliasPath(f"{name}2", 0))},
]
_class_counter = itertools.count()


class TypedStrategy(NamedTuple):
    annotation: Any
    values: st.SearchStrategy


def _create_class_name():
    return f"Class{next(_class_counter)}"


def _draw_dataclass(draw, hints, in_model=False):
    # pydantic has its own rules for a field that __init__ does not accept.
    non_init_names = set() if in_model else draw(st.sets(st.sampled_from(sorted(hints))))
    fields = [
        (name, hint, dataclasses.field(init=name not in non_init_names, default=None, kw_only=draw(st.booleans())))
        for name, hint in hints.items()
    ]
    cls = dataclasses.make_dataclass(_create_class_name(), fields, slots=draw(st.booleans()))

    def build_record(field_values):
        record = cls(**{name: item for name, item in field_values.items() if name not in non_init_names})
        for name in non_init_names:
            setattr(record, name, field_values[name])
        return record

    return cls, build_record


def _draw_attrs_class(draw, hints):
    prefix = draw(st.sampled_from(["", "_"]))
    fields = {prefix + name: attrs.field(type=hint, default=None) for name, hint in hints.items()}
    cls = attrs.make_class(_create_class_name(), fields, slots=draw(st.booleans()), frozen=draw(st.booleans()))
    return cls, lambda field_values: cls(**field_values)


def _draw_struct(draw, hints):
    options = {key: draw(st.booleans()) for key in ("tag", "array_like", "omit_defaults")}
    fields = [(name, hint, None) for name, hint in hints.items()]
    cls = msgspec.defstruct(_create_class_name(), fields, rename=draw(st.sampled_from([None, "upper"])), **options)
    return cls, lambda field_values: cls(**field_values)


def _draw_model(draw, hints):
    config = pydantic.ConfigDict(
        arbitrary_types_allowed=True,
        alias_generator=draw(st.sampled_from([None, str.title])),
        populate_by_name=draw(st.booleans()),
        extra=draw(st.sampled_from(["ignore", "forbid", "allow"])),
    )
    fields = {
        name: (hint, pydantic.Field(None, **draw(st.sampled_from(ALIASES))(name))) for name, hint in hints.items()
    }
    cls = pydantic.create_model(_create_class_name(), __config__=config, **fields)

    def build_record(field_values):
        model = cls.model_construct()
        vars(model).update(field_values)
        return model

    return cls, build_record


def _draw_typed_dict(draw, hints):
    # Before Python 3.12, pydantic accepts only the TypedDict of typing_extensions.
    return typing_extensions.TypedDict(_create_class_name(), hints, total=draw(st.booleans())), dict


def _draw_named_tuple(draw, hints):
    cls = NamedTuple(_create_class_name(), list(hints.items()))
    return cls, lambda field_values: cls(**field_values)


@st.composite
def _draw_enum(draw):
    base, members = draw(
        st.sampled_from(
            [(enum.Enum, ["x", 1]), (enum.Enum, [(1, 2), 0.5]), (enum.StrEnum, "xy"), (enum.IntEnum, [1, 2])]
        )
    )
    cls = base(_create_class_name(), dict(zip(FIELD_NAMES, members, strict=False)))
    return TypedStrategy(cls, st.sampled_from(list(cls)))


def _sample_scalars(table):
    return st.sampled_from([TypedStrategy(*pair) for pair in table.items()])


@st.composite
def draw_annotation(draw, depth=3, *, unions=True, in_model=False):
    """Draw an annotation of at most `depth` levels and its value strategy.

    If `in_model`, draw only types that pydantic can dump.
    """
    leaves = _sample_scalars(SCALARS) | _draw_enum()
    choice = draw(st.sampled_from(["leaf", "record", "record", "record", "items", "dict", "union", "union"]))
    if not depth or choice == "leaf" or (choice == "union" and not unions):
        return draw(leaves if in_model else leaves | _sample_scalars(LIBRARY_SCALARS))
    factories = [_draw_model, _draw_typed_dict, _draw_named_tuple]
    factories += (
        [partial(_draw_dataclass, in_model=True)] if in_model else [_draw_dataclass, _draw_attrs_class, _draw_struct]
    )
    factory = draw(st.sampled_from(factories)) if choice == "record" else None
    child_strategy = draw_annotation(depth - 1, unions=unions, in_model=in_model or factory is _draw_model)
    if factory:
        fields = draw(st.dictionaries(st.sampled_from(FIELD_NAMES), child_strategy, min_size=1))
        cls, build_record = factory(draw, {name: typed_strategy.annotation for name, typed_strategy in fields.items()})
        return TypedStrategy(
            cls,
            st.fixed_dictionaries({name: typed_strategy.values for name, typed_strategy in fields.items()}).map(
                build_record
            ),
        )
    if choice == "union":
        members = draw(st.lists(child_strategy, min_size=2, max_size=3))
        return TypedStrategy(
            reduce(operator.or_, (typed_strategy.annotation for typed_strategy in members)),
            st.one_of(typed_strategy.values for typed_strategy in members),
        )
    item = draw(child_strategy)
    if choice == "dict":
        key = draw(leaves)
        return TypedStrategy(
            dict[key.annotation, item.annotation], st.dictionaries(key.values, item.values, max_size=2)
        )
    if draw(st.booleans()):
        return TypedStrategy(tuple[item.annotation, ...], st.lists(item.values, max_size=2).map(tuple))
    return TypedStrategy(list[item.annotation], st.lists(item.values, max_size=2))


@st.composite
def draw_recursive_union(draw, depth):
    """Draw a chain of `depth` records, each of one of three classes that differ only in a Literal."""
    style = draw(st.sampled_from(sorted(CHAINS)))
    classes = draw(st.lists(st.sampled_from(CHAINS[style]), min_size=depth, max_size=depth))
    return TypedStrategy(reduce(operator.or_, CHAINS[style]), st.just(build_chain(classes)))


def build_chain(classes):
    node = None
    for cls in classes:
        node = cls(left=node, op=cls.__name__[-3:].lower())
    return node


_DECLARATIONS = {
    "Data": "@dataclasses.dataclass\nclass {}:",
    "Attrs": "@attrs.define\nclass {}:",
    "Struct": "class {}(msgspec.Struct):",
    "Model": "class {}(pydantic.BaseModel):",
    "Dict": "class {}(TypedDict):",
}
CHAINS = {}
for _style, _class_header in _DECLARATIONS.items():
    _names = [_style + op for op in ("And", "Xor", "Not")]
    for _class_name in _names:
        exec(
            f"{_class_header.format(_class_name)}\n left: '{' | '.join(_names)} | None'\n op: Literal[{_class_name[-3:].lower()!r}]"
        )
    CHAINS[_style] = [globals()[name] for name in _names]
__all__ = ["CHAINS", "Literal", "TypedDict", "build_chain", "draw_annotation", "draw_recursive_union"]
