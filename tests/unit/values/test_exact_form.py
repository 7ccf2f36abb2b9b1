"""The exact form, in which `@task.dagwire` sends arguments and receives an inline task's result."""

import dataclasses
import enum
import pickle
import random
import sys
import threading
from collections import OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import msgspec
import numpy
import pandas
import polars
import pyarrow
import pytest

from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.exact.encoder import encode_exact
from dagwire.values.wire_format import EncodedBlob, UnavailableValue
from tests.unit.values import exact_samples
from tests.unit.values.exact_samples import HASHABLE_SAMPLES, PENDULUM_SAMPLES, SAMPLES, Color, Order, describe_value


@pytest.fixture(autouse=True)
def restore_process_flag(monkeypatch):
    monkeypatch.setattr(UnavailableValue, "is_expected", False)


def send_value(value):
    return decode_raw(encode_exact(value, "rows"), "rows")


def send_to_handler(value, annotation):
    return convert_value(decode_raw(encode_exact(value, "rows", is_converted=True), "rows"), annotation, "rows")


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("send", [send_value, lambda value: send_to_handler(value, Any)], ids=["inline", "handler"])
def test_value_arrives_with_the_same_types(send, value):
    assert describe_value(send(value)) == describe_value(value)


def generate_value(generator, depth, earlier_values):
    if not depth or generator.random() < 0.2:
        return generator.choice(generator.choice([SAMPLES, earlier_values or SAMPLES]))
    items = [generate_value(generator, depth - 1, earlier_values) for _ in range(generator.randrange(4))]
    keys = generator.sample(generator.choice([HASHABLE_SAMPLES, ["a", "b", "__var"]]), len(items))
    mapping = dict(zip(keys, items, strict=True))
    containers = [items, tuple(items), deque(items), set(keys), mapping, OrderedDict(mapping), Order(1, items)]
    earlier_values.append(generator.choice(containers))
    return earlier_values[-1]


@pytest.mark.parametrize("seed", range(4))
def test_generated_nested_values_arrive_with_the_same_types(seed):
    generator = random.Random(seed)
    for _ in range(100):
        value = generate_value(generator, 4, [])
        assert describe_value(send_value(value)) == describe_value(value)
        assert describe_value(send_to_handler(value, Any)) == describe_value(value)


def test_integer_beyond_the_limit_of_decimal_conversion_arrives():
    assert send_value(-(10**5000)) == -(10**5000)


def test_shared_reference_stays_shared():
    row = {"a": [1]}
    received = send_value([(1,), Order(1, row), row])
    assert received[1].details is received[2]


def test_exponentially_shared_value_stays_small():
    value = []
    for _ in range(100):
        value = [value, value]
    assert len(encode_exact(value, "rows")) < 2000


def build_cycle():
    rows = [{}]
    rows[0]["parent"] = rows
    return rows


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (build_cycle(), r"rows\[0\]\['parent'\] refers to a value that contains it; remove"),
        ({"a": [threading.Lock()]}, r"rows\['a'\]\[0\] is of type lock, which cannot be copied.*Send the data"),
        ([exact_samples.Settings(key=lambda: 1)], r"rows\[0\]\['key'\] needs .*<lambda>.*Define it at the top level"),
        (type("Row", (), {"__module__": "unusual_prefix_1_dag"})(), "needs Row, which is defined in the Dag file"),
        (build_nested_list(200), "nested more than 128 levels"),
    ],
    ids=["cycle", "lock", "lambda", "class of the Dag file", "depth"],
)
def test_value_that_cannot_be_sent_is_refused_with_its_path(value, message):
    with pytest.raises(InvalidValue, match=message):
        encode_exact(value, "rows")


def test_class_that_the_receiver_cannot_import_is_refused_with_its_path(monkeypatch):
    raw = encode_exact({"a": [Color.RED]}, "rows")
    monkeypatch.setitem(sys.modules, exact_samples.__name__, None)
    with pytest.raises(InvalidValue, match=r"rows\['a'\]\[0\] needs .*Color, which the task's environment cannot"):
        decode_raw(raw, "rows")


def test_stored_data_that_resembles_an_envelope_stays_data():
    stored = [["global", "os", "system"], [b"global", "os", "system"]]
    assert decode_raw(msgspec.Raw(msgspec.msgpack.encode(stored)), "rows") == stored
    assert send_value(stored) == stored


def test_stored_frame_cannot_name_a_module_to_import(tmp_path, monkeypatch):
    (tmp_path / "named_by_xcom.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InvalidValue, match="dagwire reserves"):
        send_value(EncodedBlob.from_frame("00", "named_by_xcom"))
    assert "named_by_xcom" not in sys.modules


def test_pendulum_values_become_standard_types_without_pendulum(monkeypatch):
    raw = encode_exact(PENDULUM_SAMPLES, "rows")
    expected_texts = [value.isoformat() for value in PENDULUM_SAMPLES[:7]]
    monkeypatch.setitem(sys.modules, "pendulum", None)
    received = decode_raw(raw, "rows")
    assert [type(value) for value in received] == [*[datetime] * 5, date, time, timedelta, timedelta]
    assert [value.isoformat() for value in received[:7]] == expected_texts
    assert received[7:] == [timedelta(days=422, microseconds=4), timedelta(hours=47)]


@pytest.mark.parametrize(
    "value",
    [
        numpy.float32(1.5),
        numpy.datetime64("2026-01-01T00:00:00.000000001"),
        numpy.arange(6).reshape(2, 3),
        numpy.array(1.5),
        numpy.zeros((0, 2), "U3"),
        numpy.array([(1, 2.5)], [("a", "i2"), ("b", "f4")]),
        numpy.array([[Path("a"), [1]], [None, (2,)]], object),
        numpy.array(["a"], "T"),
        numpy.ma.masked_array([1, 2], [True, False]),
        pandas.Series([1], name="a"),
        pandas.Timestamp("2026-01-01T00:00:00.000000001", tz="Europe/Paris"),
        polars.DataFrame({"a": [1]}),
        pyarrow.table({"a": [1]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_library_value_arrives_as_pickle_would_give_it(value):
    assert describe_value(send_value(value)) == describe_value(pickle.loads(pickle.dumps(value)))


@pytest.mark.parametrize("cells", [[1, 2], [1, "a"]], ids=["Parquet", "mixed cells"])
def test_pandas_frame_arrives_equal(cells):
    frame = pandas.DataFrame({"a": cells}, index=pandas.date_range("2026-01-01", periods=2))
    pandas.testing.assert_frame_equal(send_value(frame), frame)


def test_pandas_frame_keeps_attrs_that_json_would_change():
    frame = pandas.DataFrame({"a": [1]})
    frame.attrs = {"shape": (1, 2)}
    assert send_value(frame).attrs == frame.attrs


def test_frame_of_a_stock_task_has_the_dtypes_that_airflow_gives_it():
    content = pandas.DataFrame({"a": pandas.Series([1, None], dtype=object)}).to_parquet()
    assert send_value(EncodedBlob.from_frame(content.hex()))["a"].dtype == "float64"


def test_parquet_frame_is_refused_without_pyarrow(monkeypatch):
    raw = encode_exact([pandas.DataFrame({"a": [1]})], "rows")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InvalidValue, match=r"rows\[0\] needs pyarrow to read a frame"):
        decode_raw(raw, "rows")


@dataclasses.dataclass
class HandlerOrder:
    number: int


def build_dag_file_values():
    """Return an enum member and a dataclass instance whose classes no receiver can import."""
    return enum.Enum("Color", {"RED": 1}).RED, dataclasses.make_dataclass("Order", ["number"])(7)


DAG_COLOR, DAG_ORDER = build_dag_file_values()


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        (Path("a"), str, "a"),
        (range(2), list[int], [0, 1]),
        (numpy.arange(2), list[int], [0, 1]),
        ({404: "a"}, dict, {404: "a"}),
        ({404: "a"}, dict[str, str], {"404": "a"}),
        (Color.RED, int, 1),
        (DAG_COLOR, Color, Color.RED),
        ({DAG_COLOR: 1}, dict[Color, int], {Color.RED: 1}),
        ([DAG_ORDER], list[HandlerOrder], [HandlerOrder(7)]),
        (DAG_ORDER, dict, {"number": 7}),
        (defaultdict(lambda: 0, a=1), dict[str, int], {"a": 1}),
    ],
)
def test_handler_annotation_converts_the_argument(value, annotation, expected):
    assert describe_value(send_to_handler(value, annotation)) == describe_value(expected)


@pytest.mark.parametrize("annotation", [Any, dict, dict[str, Any]])
def test_handler_argument_with_an_unavailable_class_is_refused_where_no_annotation_applies(annotation):
    with pytest.raises(InvalidValue, match=r"rows\['a'\]\[0\] needs .*Color.*Or annotate the parameter"):
        send_to_handler({"a": [DAG_COLOR]}, annotation)


def test_handler_annotation_selects_the_library_of_a_frame():
    assert send_to_handler(pandas.DataFrame({"a": [1]}), polars.DataFrame).to_dicts() == [{"a": 1}]
