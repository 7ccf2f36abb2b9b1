"""Round-trip tests for each type that encoding or conversion could alter."""

import enum
import sys
from collections import OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pandas as pd
import pendulum
import pydantic
import pytest
from numpy.typing import NDArray
from typing_extensions import TypeAliasType

from dagwire import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw

T = TypeVar("T")
DAY, PARIS = date(2026, 1, 2), ZoneInfo("Europe/Paris")
Colour = enum.Enum("Colour", {"RED": "red"})
Level, Rank = enum.IntEnum("Level", "LOW"), enum.IntEnum("Rank", "FIRST")
Access = enum.Flag("Access", "READ WRITE")
Rows = TypeAliasType("Rows", list[T], type_params=(T,))


@dataclass(frozen=True)
class Row:
    id: int


@dataclass(frozen=True)
class RowDuplicate:
    id: int


@dataclass
class Animal:
    name: str


@dataclass
class Dog(Animal):
    tricks: int = 0


@dataclass
class Cat(Animal): ...


@dataclass
class Home:
    pet: Animal


@dataclass
class GenericBox(Generic[T]):
    item: T


@dataclass
class GenericListBox(GenericBox[list[T]]):
    label: T


@dataclass
class UntypedFields:
    anything: Any
    location: str | Path = ""


@dataclass
class Batch:
    since: str | datetime
    rows: int = field(init=False, default=0)

    def __post_init__(self):
        self.rows = 0


@dataclass
class ScaledSize:
    size: int
    factor: InitVar[int]

    def __post_init__(self, factor):
        self.size *= factor


@dataclass
class Cents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@attrs.define
class SaleRecord:
    amount: int


@attrs.define
class SaleRefund:
    amount: int
    reason: str


@attrs.define
class Account:
    _balance: int = attrs.field(default=0, converter=lambda amount: amount * 100)
    owner: str = attrs.field(default="a", alias="who", validator=attrs.validators.in_("ab"))
    _lock: object = attrs.field(factory=object, eq=False)
    opens: time = time(9)


@attrs.frozen(cache_hash=True, slots=False)
class Tag:
    name: str


class SuccessResult(TypedDict):
    id: int


class FailedResult(TypedDict):
    id: int
    error: "NotRequired[str]"


class Event(msgspec.Struct, tag=True, omit_defaults=True):
    note: str | msgspec.UnsetType = msgspec.UNSET
    tags: set[int] = set()


class Click(Event): ...


class Span(NamedTuple):
    start: date
    row: Row


class Line(pydantic.BaseModel):
    qty: int = pydantic.Field(0, serialization_alias="Qty")
    user: int | None = pydantic.Field(None, validation_alias="userId")


class LongLine(Line):
    note: str = ""


class OrderModel(pydantic.BaseModel):
    line: Line = Line()
    loss: float | None = None
    anything: Any = None
    hidden: int = pydantic.Field(0, exclude=True)
    _seen: int = 0


class ForbidExtraModel(pydantic.BaseModel, extra="forbid"):
    n: int

    @pydantic.computed_field
    def doubled_value(self) -> int:
        return self.n * 2


class RoundingModel(pydantic.BaseModel, extra="allow"):
    price: Annotated[float, pydantic.PlainSerializer(round)]


class DoublingModel(pydantic.BaseModel):
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]


class Page(pydantic.BaseModel, Generic[T]):
    item: T


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    n: int = pydantic.Field(3, alias="N")


def set_attributes(record, **attributes):
    for name, value in attributes.items():
        setattr(record, name, value)
    return record


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (OrderModel(line=Line(qty=7, userId=5)), OrderModel),
        (OrderModel(anything=[DAY, (1, 2), {3: Decimal("1.10")}]), OrderModel),
        (RoundingModel(price=1.25, more=DAY), RoundingModel),
        (LongLine(note="a"), Line),
        (pydantic.RootModel[list[Line]]([Line(userId=1)]), pydantic.RootModel[list[Line]]),
        (Page[Line](item=Line(qty=2)), Page[Line]),
        (ForbidExtraModel(n=2), ForbidExtraModel),
        (np.datetime64(0, "ns"), np.datetime64),
        (PydanticDataclass(N=4), PydanticDataclass),
        (Account(5, "b"), Account),
        (SaleRefund(10, "broken"), SaleRecord | SaleRefund),
        (SaleRecord(10), SaleRefund | SaleRecord),
        ({"id": 1, "error": "declined"}, SuccessResult | FailedResult),
        ([{"id": 1, "error": "declined"}], list[SuccessResult]),
        ({"id": 1}, FailedResult),
        (set_attributes(Batch("x"), rows=9), Batch),
        (ScaledSize(2, 3), ScaledSize),
        (Home(Dog("Rex", 2)), Home),
        (Home(Cat("Tom")), Home),
        (GenericBox(Row(1)), GenericBox[Row]),
        (GenericListBox([Row(1)], Row(2)), GenericListBox[Row]),
        (UntypedFields({"a": (DAY, {1: 2})}), UntypedFields),
        ([Event(), Click("a", {1})], list[Event]),
        (Span(DAY, Row(1)), Span),
        ({Row(1), Row(2)}, set[Row]),
        ({Tag("a")}, set[Tag]),
        ([Row(1)], Rows[Row]),
        (Row(1), NewType("Key", Row)),
        ((1, 2), Sequence[int]),
        (OrderedDict(a=Row(1)), OrderedDict[str, Row]),
        ([1, 1.0, True], list[int | float | bool]),
        ([[1], (1,), {1}], list[list | tuple | set]),
        ([DAY, datetime(2026, 1, 2), "2026-01-02"], list[date | datetime | str]),
        ("blue", str | Colour),
        (Access.READ | Access.WRITE, Access),
        ({(1, ("a", DAY)): 0, "a": {timedelta(2): 0}}, object),
        *(({key: 0}, dict[type(key), int]) for key in (1, False, True, 0.5, DAY, UUID(int=1), datetime(2026, 1, 2, 3))),
        ({1: 0, None: 0}, dict[int | None, int]),
        ({(1, Colour.RED): 0}, Mapping[tuple[int, Colour], int]),
        ({Path("a"): 0}, dict[Path, int]),
        ({Level.LOW: 0}, dict[Level, int]),
        (datetime(2026, 3, 29, 2, 30), datetime),
        (datetime(2026, 3, 29, 2, 30, tzinfo=PARIS), datetime),
        (datetime(2026, 10, 25, 2, 30, fold=1), object),
        (datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS), object),
        (pd.Timestamp("2026-01-02 23:30:00.000000001"), datetime),
        (pd.Timestamp("2026-01-02 23:30"), pd.Timestamp),
        (pd.Timedelta(-1), timedelta),
        (pendulum.datetime(2026, 10, 25, 2, 30, tz="Europe/Paris"), pendulum.DateTime),
        (pendulum.date(2026, 1, 2), pendulum.Date),
        (pendulum.duration(days=-2, microseconds=3), pendulum.Duration),
        (np.float64(0.1), np.float64),
        (np.longdouble(0.5), np.longdouble),
        (np.uint64(2**64 - 1), np.uint64),
    ],
)
def test_value_round_trips(round_trip, value, annotation):
    received = round_trip(value, annotation)
    assert received == value
    assert isinstance(received, type(value))
    assert getattr(received, "fold", 0) == getattr(value, "fold", 0)


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (np.arange(6).reshape(2, 3), np.ndarray),
        (np.array([0.1, 2], "float32"), NDArray[np.float32]),
        (np.array([0.1]), NDArray[np.floating[Any]]),
        (np.array([], "int8"), NDArray[np.int8]),
        (np.array([1, 2**63], "uint64"), np.ndarray),
        (np.array([1, "a", None], object), np.ndarray),
        (np.array(["a", "bc"]), NDArray[Any]),
        (np.array([True]), np.ndarray),
        (np.array([[1, 1000]], "datetime64[ns]"), np.ndarray),
        (np.array([5], "timedelta64[ns]"), NDArray[np.timedelta64]),
    ],
)
def test_array_round_trips(round_trip, value, annotation):
    received = round_trip(value, annotation)
    assert received.dtype == value.dtype
    assert np.array_equal(received, value)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ([OrderModel(loss=float("inf"))], list[OrderModel], "it[0]['loss'] is inf"),
        (RoundingModel(price=1, more=float("nan")), RoundingModel, "it['more'] is nan"),
        (DoublingModel(n=1), DoublingModel, "it['n'] would not arrive equal"),
        (Page[int](item=1).model_copy(update={"item": "1"}), Page[int], "it['item'] would not arrive equal"),
        ([Cents(1)], list[Cents], "it[0]['amount'] would not arrive equal"),
        (UntypedFields({"a": [Row(1)]}), UntypedFields, "it['anything']['a'][0] would not arrive equal"),
        (UntypedFields(0, Path("a")), UntypedFields, "it['location'] would not arrive equal"),
        (OrderModel(hidden=1), OrderModel, "it['hidden'] would not arrive equal"),
        (set_attributes(OrderModel(), _seen=1), OrderModel, "it['_seen'] would not arrive equal"),
        (OrderModel(line=LongLine()), OrderModel, "it['line'] would not arrive equal"),
        ([Row(1)], list[Row | RowDuplicate], "it fits both Row and RowDuplicate"),
        ({"a": Row(1)}, dict[str, Row | dict], "apart - at `$['a']`"),
        (GenericBox(Row(1)), GenericBox[Row] | GenericBox[RowDuplicate], "it fits both"),
        (Colour.RED, str | Colour, "it fits both Colour and str"),
        (Level.LOW, Level | Rank, "it fits both Level and Rank"),
        (deque([1]), list | deque, "it fits both"),
        ({b"a": 1}, object, "it[b'a'] is bytes"),
        ({Row(1): 1}, object, "is a key that could not come back"),
        ({"1": 0, "1.0": 0}, dict[float, int], "Two keys become the same one"),
        ([pd.NaT], object, "it[0] is NaT"),
        ([pd.NA], object, "it[0] is a NAType"),
        (np.datetime64(1, "ps"), object, "cannot hold"),
        (np.datetime64("12000-01-01"), object, "cannot hold"),
        (np.timedelta64(1, "M"), object, "cannot hold"),
        (timedelta(days=10**6, microseconds=1), object, "cannot hold exactly"),
        (np.ma.array([1, 2], mask=[0, 1]), object, "the mask would be lost"),
        (np.zeros(1, [("a", object)]), object, "field names would be lost"),
        (np.zeros((0, 3), object), object, "shape would be lost"),
        ([1.5], NDArray[np.int64], "Expected `int64`, got `float`"),
        ([None], NDArray[np.float64], "Expected `float64`, got `null`"),
        (300, np.int8, "that `int8` can hold"),
        (datetime(2026, 1, 2, tzinfo=UTC), np.datetime64, "no time zone"),
        (pd.Timestamp(1), pendulum.DateTime, "cannot hold nanoseconds"),
        ([{"id": 1}], Annotated[list[SuccessResult], msgspec.Meta(min_length=2)], "length >= 2"),
    ],
)
def test_lossy_value_raises_with_its_path(round_trip, value, annotation, message):
    with pytest.raises(InvalidValue) as error_info:
        round_trip(value, annotation)
    assert message in str(error_info.value)


@pytest.mark.parametrize(
    ("data", "annotation", "expected"),
    [
        ({"id": 1, "more": 2}, Row, Row(1)),
        ({"amount": 1}, Cents, Cents(1)),
        ({"line": {"userId": 1}}, OrderModel, OrderModel(line=Line(userId=1))),
        ({"line": {"user": 1}}, OrderModel, OrderModel(line=Line(userId=1))),
        ({}, PydanticDataclass, PydanticDataclass()),
        (Page(item=Line(qty=2)), Page[Line], Page[Line](item=Line(qty=2))),
        (np.datetime64(0, "ns"), object, np.datetime64(0, "ns")),
        ({1: 0, DAY: 0}, dict[str, int], {"1": 0, "2026-01-02": 0}),
        ({"1": 0, "None": 0}, dict[int | None, int], {1: 0, None: 0}),
        ({"True": 0}, dict[bool, int], {True: 0}),
        ({"1": 0}, dict[Level, int], {Level.LOW: 0}),
        ("a", str | Path, "a"),
        ("2026-01-02", date | None, DAY),
    ],
)
def test_plain_data_is_converted_to_the_annotation(round_trip, data, annotation, expected):
    assert round_trip(data, annotation) == expected


@pytest.mark.parametrize(
    ("data", "annotation"),
    [
        ("hunter22", Colour),
        (["hunter22"], list[Literal["a"]]),
        ({"type": "hunter22"}, Event),
        ({"owner": "hunter22"}, Account),
        ("hunter22", np.float64),
        ({"a": "hunter22"}, dict[str, Colour | UUID | None]),
    ],
)
def test_conversion_errors_omit_the_value(data, annotation):
    with pytest.raises(InvalidValue) as error_info:
        convert_value(data, annotation, "it")
    assert "hunter22" not in str(error_info.value)


def test_nanoseconds_require_numpy_or_pandas(round_trip, monkeypatch):
    monkeypatch.delitem(sys.modules, "pandas")
    assert round_trip(np.datetime64(1, "ns")) == np.datetime64(1, "ns")
    assert round_trip(np.datetime64(1000, "ns"), datetime) == datetime(1970, 1, 1, microsecond=1)
    with pytest.raises(InvalidValue, match="cannot hold nanoseconds"):
        round_trip(np.datetime64(1, "ns"), datetime)
    with pytest.raises(InvalidValue, match="Import pandas"):
        round_trip(pd.Timestamp(1, tz=UTC))
    assert "pandas" not in sys.modules


def test_naive_datetime_from_a_stock_task_or_the_first_release_is_decoded_in_local_time():
    timestamp = datetime(2026, 1, 2, 3, 4)
    stored = {
        "__classname__": "datetime.datetime",
        "__version__": 2,
        "__data__": {"timestamp": timestamp.timestamp(), "tz": None},
    }
    assert decode_raw(msgspec.Raw(msgspec.msgpack.encode(stored)), "it") == timestamp
