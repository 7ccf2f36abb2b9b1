"""Sample values for the tests of the exact form. Airflow's environments import this module too."""

import collections
import dataclasses
import enum
import ipaddress
import math
import operator
import re
import time as time_module
import types
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from zoneinfo import ZoneInfo

import attrs
import pendulum
import pydantic


class Color(enum.Enum):
    RED = 1
    GREEN = (0, "g")


class Region(enum.StrEnum):
    EU = "eu"


class Permission(enum.IntFlag):
    READ = 1
    WRITE = 2


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    number: int
    details: object = None


@attrs.define
class Customer:
    name: str
    _tier: int = 0


class Invoice(pydantic.BaseModel):
    total: Decimal
    note: str = ""


class Settings:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __eq__(self, other):
        return type(other) is Settings and vars(self) == vars(other)

    def __repr__(self):
        return f"Settings({vars(self)})"


class TextSubclass(str):
    pass


class ListSubclass(list):
    pass


class DictSubclass(dict):
    pass


PARIS = ZoneInfo("Europe/Paris")
HASHABLE_SAMPLES = [
    *(None, True, 0, -(2**63) - 1, 2**64, -0.0, math.inf, 1 + 2j, Decimal("1.10"), Fraction(1, 3)),
    *("é", "\udc80", "__classname__", b"", b"tuple", TextSubclass("a"), uuid.UUID(int=7)),
    *(Path("a/b"), PurePosixPath("/a"), PureWindowsPath("C:/a"), range(1, 10**30, 2), ..., type(None)),
    *(Color.RED, Color.GREEN, Region.EU, Permission.READ | Permission.WRITE, Point(1, (2,)), Order(1)),
    *(date.min, datetime.max, timedelta.max, time(1, 2, tzinfo=PARIS, fold=1), UTC, PARIS),
    *(timezone(timedelta(hours=1), "CET"), datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1)),
    *(re.compile("a+", re.IGNORECASE), ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_address("::1")),
    *(math.sqrt, dataclasses.asdict, Order, time_module.gmtime(0)),
]
PENDULUM_SAMPLES = [
    pendulum.datetime(2026, 10, 25, 2, 30, tz="Europe/Paris", fold=1),
    pendulum.datetime(2026, 10, 25, 2, 30, tz="Europe/Paris", fold=0),
    pendulum.datetime(2026, 1, 1),
    pendulum.datetime(2026, 1, 1, tz=pendulum.FixedTimezone(3600)),
    pendulum.naive(2026, 1, 1),
    pendulum.date(2026, 1, 1),
    pendulum.time(1, 2, 3, 4),
    pendulum.duration(years=1, months=2, days=-3, microseconds=4),
    pendulum.datetime(2026, 3, 30, tz="Europe/Paris") - pendulum.datetime(2026, 3, 28, tz="Europe/Paris"),
]
SAMPLES = [
    *HASHABLE_SAMPLES,
    *PENDULUM_SAMPLES,
    *({404: "not found", "404": "text"}, {Region.EU: 1}, {"\udc80": 1}, [b"tuple", [1]], math.nan, slice(1, None)),
    *({1}, frozenset([(1, 2)]), bytearray(b"a"), collections.deque([1], 3), collections.OrderedDict(b=1, a=2)),
    *(collections.defaultdict(list, a=[1]), collections.Counter("aab"), types.SimpleNamespace(a=(1,))),
    *(Customer("a", 2), Invoice(total=Decimal(1)), Settings(path=Path("a")), ListSubclass([1]), DictSubclass(a=1)),
    *(operator.itemgetter(1), KeyError("a")),
    {"__classname__": "os.system", "__version__": 1, "__data__": "true"},
    {"__type": "tuple", "__var": [1]},
]


def describe_value(value):
    """Return text that differs for values whose nested types or contents differ."""
    if isinstance(value, dict):
        content = [(describe_value(key), describe_value(item)) for key, item in value.items()]
    elif isinstance(value, list | tuple | collections.deque):
        content = [describe_value(item) for item in value]
    elif isinstance(value, set | frozenset):
        content = sorted(map(describe_value, value))
    elif isinstance(value, Order):
        content = [value.number, describe_value(value.details)]
    else:
        content = [ascii(value), getattr(value, "fold", None) if isinstance(value, datetime | time) else None]
    options = [getattr(value, name, None) for name in ("maxlen", "default_factory")]
    return f"{type(value).__name__}({', '.join(map(str, [*content, *options]))})"
