import enum
import sys
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import InitVar, dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import msgpack
import msgspec
import pydantic
import pytest
from hypothesis import given

from dagwire import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire, encode_raw
from tests.support.strategies import tuple_keyed_dicts, values


class PaintColour(enum.Enum):
    RED = "red"


@dataclass
class DatedRow:
    id: int
    day: date


@dataclass
class NamedRecord:
    name: str


class Point(msgspec.Struct, rename="upper"):
    x: float
    timestamp: datetime


class NamedPair(NamedTuple):
    left: int
    right: str


class Totals(TypedDict):
    rows: list[DatedRow]


class AliasModel(pydantic.BaseModel):
    count: int = pydantic.Field(alias="Count")


@dataclass
class FailedRecord:
    name: str
    reason: str = ""


@dataclass
class UnionFields:
    pair: tuple[int, str | date]
    either: DatedRow | NamedRecord


class StrictAliasModel(pydantic.BaseModel, strict=True):
    n: int = pydantic.Field(0, serialization_alias="N")
    day: date


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


ROW = DatedRow(1, date(2026, 1, 2))


def decode_stored_value(data):
    return decode_raw(msgspec.Raw(msgpack.packb(data)), "it")


def build_nested_list(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@given(values | tuple_keyed_dicts)
def test_untyped_value_round_trips(value):
    assert decode_raw(encode_raw(value, "it"), "it") == value


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ([ROW], list[DatedRow]),
        ([ROW], Iterable[DatedRow]),
        ([ROW, NamedRecord("a")], list[DatedRow | NamedRecord]),
        (Point(1.5, datetime(2026, 1, 1, tzinfo=UTC)), Point),
        ({"rows": [ROW]}, Totals),
        (NamedPair(1, "a"), NamedPair),
        ({PaintColour.RED: 1}, dict[PaintColour, int]),
        ({1: PaintColour.RED}, dict[int, PaintColour]),
        ([AliasModel(Count=2)], list[AliasModel]),
        (Path("/a b"), Path),
        (date(2026, 1, 2), str | date),
        (FailedRecord("a", "boom"), NamedRecord | FailedRecord),
        (NamedRecord("a"), FailedRecord | NamedRecord),
        (UnionFields((1, date(2026, 1, 2)), ROW), UnionFields),
        (Counter("aab"), Counter[str]),
        (deque([ROW]), deque[DatedRow]),
        (PaintColour.RED, Literal[PaintColour.RED]),
        (StrictAliasModel(n=5, day=date(2026, 1, 2)), StrictAliasModel),
    ],
)
def test_a_typed_value_is_rebuilt_from_its_annotation(value, annotation):
    assert convert_value(decode_raw(encode_raw(value, "it"), "it"), annotation, "it") == value


def test_dict_keys_are_encoded_as_strings():
    assert msgpack.unpackb(encode_raw({1: "a", None: "b"}, "it")) == {"1": "a", "None": "b"}
    with pytest.raises(InvalidValue, match="fits several of the types"):
        convert_value({"1": "a"}, dict[int | str, str], "it")
    assert convert_value({"a": 1}, dict[int | str, int], "it") == {"a": 1}
    assert encode_for_wire([{1: "a"}], "it", use_envelopes=False) == [{"1": "a"}]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({1: "a", "1": "b"}, "it['1'] clashes with another key"),
        ([{"__classname__": "x"}], "it[0] has one of the keys that Airflow reserves"),
        ({"__type": "a", "__var": 1}, "reads as a wrapper"),
        ({"a": (1, float("inf"))}, "it['a'][1] is inf"),
        (DatedRow(-(2**63) - 1, None), "it['id'] is an integer of more"),
        (["\udc80"], "it[0] holds a lone surrogate"),
        (Login(password="x"), "has a Secret field"),
        (time(1), "it is a time, which cannot be sent"),
        (datetime(9000, 1, 1, 0, 0, 0, 1, UTC), "cannot hold exactly"),
        (build_nested_list(129), "nested more than 128 levels"),
        ({"a": build_nested_list(127), (1,): 0}, "nested more than 128 levels"),
        (build_nested_list(100_000), "nested more than 128 levels"),
    ],
)
def test_unencodable_value_raises_with_its_path(value, message):
    with pytest.raises(InvalidValue) as error_info:
        encode_for_wire(value, "it")
    assert message in str(error_info.value)


def test_an_envelope_never_causes_an_import():
    assert decode_stored_value({"__classname__": "this.Row", "__version__": 0, "__data__": {"id": 1}}) == {"id": 1}
    with pytest.raises(InvalidValue, match="only Airflow can rebuild"):
        decode_stored_value({"__classname__": "this.Frame", "__version__": 1, "__data__": "50415231"})
    assert "this" not in sys.modules


def test_legacy_airflow_wrapper_is_decoded():
    assert decode_stored_value({"__type": "dict", "__var": {"a": {"__type": "tuple", "__var": [1]}}}) == {"a": (1,)}


def test_conversion_error_does_not_quote_the_value():
    with pytest.raises(InvalidValue, match="Count: Input should be a valid integer") as error_info:
        convert_value({"Count": "hunter22"}, AliasModel, "it")
    assert "hunter22" not in str(error_info.value)


@dataclass
class NamedRecordSubclass(NamedRecord):
    pass


class AliasModelSubclass(AliasModel):
    pass


@dataclass
class Price:
    amount: int
    rate: InitVar[int] = 1

    def __post_init__(self, rate):
        self.total = self.amount * rate


def test_subclass_without_additional_fields_preserves_its_class():
    for value, annotation in [
        ([NamedRecordSubclass("a"), NamedRecord("b")], list[NamedRecord]),
        (AliasModelSubclass(Count=1), AliasModel),
    ]:
        assert convert_value(decode_raw(encode_raw(value, "it"), "it"), annotation, "it") == value
    assert decode_raw(encode_raw(NamedRecordSubclass("a"), "it"), "it") == {"name": "a"}


def test_field_derived_from_init_var_is_not_recomputed_from_the_default():
    assert convert_value(decode_raw(encode_raw(Price(10), "it"), "it"), Price, "it").total == 10
    with pytest.raises(InvalidValue, match=r"it\['total'\] would not arrive equal"):
        encode_raw(Price(10, 5), "it")


def test_keys_that_match_two_dicts_of_a_union_are_rejected():
    with pytest.raises(InvalidValue, match="it fits both"):
        convert_value({"1": 1}, dict[int, int] | dict[str, int], "it")
