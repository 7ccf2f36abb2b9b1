"""Tests of the encoding and conversion of dataframes, arrays and bytes."""

import io
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, TypedDict

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from numpy.typing import NDArray

from dagwire.errors import InvalidValue
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire, encode_raw
from dagwire.values.wire_format import EncodedBlob
from tests.support.scripts import Scripts
from tests.unit.values.isolated_receiver import receive_in_subprocess

SCRIPTS = Scripts(__file__)
TIMESTAMPS = pd.to_datetime(["2026-07-01 12:00:00.000000001", None]).tz_localize("Europe/Paris")
COLUMNS = {
    "small": np.array([1, 2], "int8"),
    "real": np.array([np.nan, np.inf], "float32"),
    "nullable": pd.array([2**60 + 1, None], "Int64"),
    "flag": pd.array([True, None], "boolean"),
    "text": ["é", None],
    "at": TIMESTAMPS,
    "seconds": np.array([1, "NaT"], "datetime64[s]"),
    "span": pd.to_timedelta([1, None]),
    "size": pd.Categorical(["s", None], ["s", "m", "l"], ordered=True),
    "grade": pd.Categorical([3, 1], [3, 2, 1]),
    "money": [Decimal("1.10"), None],
    "day": [date(2026, 1, 2), None],
    "tags": [["a"], []],
    "boxed": np.array([2**60 + 1, None], object),
    "words": pd.Series(["a", None], dtype=object),
    "backed": pd.array([1, None], "int32[pyarrow]"),
}
SALES = pd.DataFrame(COLUMNS)
POLARS_FRAME = pl.DataFrame(
    {
        "id": [2**60 + 1, None],
        "real": [float("nan"), None],
        "at": pl.Series([datetime(2026, 7, 1, tzinfo=UTC), None]).dt.convert_time_zone("Asia/Tokyo"),
        "size": pl.Series(["s", None], dtype=pl.Enum(["m", "s"])),
        "parts": [[{"a": 1}], None],
    }
)


@dataclass
class FrameReport:
    rows: pl.DataFrame
    weights: np.ndarray
    blob: bytes
    more: Any = None


class PartialRecord(TypedDict):
    blob: bytes


class Upload(pydantic.BaseModel):
    blob: bytes


@pytest.mark.parametrize(
    "frame",
    [
        SALES,
        SALES.iloc[:0],
        SALES.iloc[::-1],
        SALES.set_index("at"),
        SALES.set_index(["text", "small"]),
        SALES.set_index("grade"),
        pd.DataFrame(),
        pd.DataFrame(np.eye(2)),
        pd.DataFrame({"a": [1, 2], "b": ["x", "y"], "c": [3, 4]}).pivot(index="a", columns="b"),
    ],
)
@pytest.mark.parametrize("annotation", [pd.DataFrame, Any])
def test_pandas_frame_round_trips(round_trip, frame, annotation):
    pd.testing.assert_frame_equal(
        round_trip(frame, annotation), frame, check_column_type=len(frame.columns) > 0 and "equiv"
    )


def test_polars_frame_and_arrow_table_round_trip(round_trip):
    for annotation in (pl.DataFrame, pd.DataFrame | pl.DataFrame | None, Any):
        received = round_trip(POLARS_FRAME, annotation)
        assert received.schema == POLARS_FRAME.schema
        assert received.equals(POLARS_FRAME)
    table = pa.Table.from_pandas(SALES.drop(columns="real"))
    assert round_trip(table, pa.Table).equals(table, check_metadata=False)


def test_frame_is_converted_to_the_annotated_library(round_trip):
    frame = round_trip(POLARS_FRAME, pd.DataFrame)
    assert frame["id"].tolist() == [2**60 + 1, pd.NA]
    assert str(frame["at"].dt.tz) == "Asia/Tokyo"
    assert round_trip(POLARS_FRAME, pa.Table)["id"].to_pylist() == [2**60 + 1, None]
    frames = round_trip({"a": [SALES.set_index("text")]}, dict[str, list[pl.DataFrame]])
    assert frames["a"][0]["text"].to_list() == ["é", None]
    assert frames["a"][0]["at"].dtype.time_zone == "Europe/Paris"


@pytest.mark.parametrize("classname", ["pandas.DataFrame", "pandas.core.frame.DataFrame"])
def test_airflow_envelope_is_decoded_with_either_pandas_class_name(classname):
    frame = SALES[["nullable", "at"]]
    stored = {"__classname__": classname, "__version__": 1, "__data__": frame.to_parquet().hex()}
    assert convert_value(decode_raw(msgspec.Raw(msgspec.msgpack.encode(stored)), "it"), Any, "it").equals(frame)
    encoded = encode_for_wire(frame, "it")
    assert encoded.keys() == stored.keys()
    assert pd.read_parquet(io.BytesIO(bytes.fromhex(encoded["__data__"]))).equals(frame)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype="uint8").reshape(2, 3).T,
        np.array([np.nan, 1]),
        np.array([1, 2], ">i4"),
        np.array([1j]),
        np.array([0, "NaT"], "datetime64[s]"),
        np.ones(2, [("a", int), ("b", "f4", (2,))]),
        np.zeros((0, 3)),
        np.array([b"\xff"]),
    ],
)
def test_array_round_trip_preserves_dtype_and_shape(round_trip, array):
    received = round_trip(array, np.ndarray)
    assert received.dtype == array.dtype
    assert received.shape == array.shape
    assert received.tobytes() == array.tobytes()
    assert received.flags.writeable


def test_array_is_received_as_list_unless_annotated(round_trip):
    array = np.array([1, 2], "int16")
    assert round_trip(array) == round_trip(array, list[int]) == encode_for_wire(array.astype("int64"), "it") == [1, 2]
    assert round_trip(array, NDArray[np.float32]).dtype == "float32"


def test_nested_frames_arrays_and_bytes_round_trip(round_trip):
    received = round_trip(FrameReport(POLARS_FRAME, np.array([np.nan]), b"\xff", (b"",)), FrameReport)
    assert received.rows.equals(POLARS_FRAME)
    assert np.isnan(received.weights[0])
    assert received.blob == b"\xff"
    assert received.more == (b"",)
    assert round_trip({"blob": b"a", "more": [b"b"]}, PartialRecord) == {"blob": b"a", "more": [b"b"]}
    assert round_trip(Upload(blob=b"\xfe"), Upload | None) == Upload(blob=b"\xfe")
    assert round_trip([b"a", "a"], list[bytes | str]) == [b"a", "a"]
    assert round_trip({b"a"}, set[bytes]) == {b"a"}


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ([pd.DataFrame({"a": ["hunter22", 1.5]})], Any, "it[0]['a'] is a column of mixed"),
        (pd.DataFrame({"a": [1, "hunter22"]}), Any, "it['a'] is a column"),
        (pd.DataFrame({"a": [{"x": 1}, {"y": 2}]}), Any, "it['a'] is a column of objects"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), Any, "two columns of one name"),
        (pd.DataFrame({"2": [1], 2: [1]}), Any, "names would change"),
        (pd.DataFrame(index=[1]), Any, "no columns"),
        (pd.Series([1]), Any, "to_frame()"),
        (POLARS_FRAME, list[dict], "Expected `list`, got `DataFrame`"),
        ([1], pl.DataFrame, "Expected `DataFrame`, got `array`"),
        (b"a", str, "Expected `str`, got `bytes`"),
        (EncodedBlob.from_frame("00"), pa.Table, "pyarrow cannot read this frame"),
    ],
)
def test_unsupported_frame_or_annotation_raises(round_trip, value, annotation, message):
    with pytest.raises(InvalidValue) as error_info:
        round_trip(value, annotation)
    assert message in str(error_info.value)
    assert "hunter22" not in str(error_info.value)


@pytest.mark.parametrize(("library", "name"), [("polars", "DataFrame"), ("pyarrow", "Table")])
def test_conversion_imports_only_the_annotated_library(library, name):
    source = SCRIPTS.convert_with_one_library(library=library, class_name=name)
    stored = encode_raw([SALES[["nullable", "at", "size"]], np.array([1.5], "float32")], "it")
    subprocess.run([sys.executable, "-c", source], input=bytes(stored), check=True)


def test_error_names_the_missing_library(round_trip, monkeypatch):
    stored = decode_raw(encode_raw(SALES, "it"), "it")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InvalidValue, match="needs pyarrow; add it"):
        encode_raw(SALES, "it")
    with pytest.raises(InvalidValue, match="pyarrow is not installed"):
        convert_value(stored, Any, "it")


LARGE_ID = 2**60 + 1
ZONED_DAYS = pd.to_datetime(["2020-01-01"]).tz_localize("Europe/Paris")


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"v": [1, 2, 3]}, pd.Index([LARGE_ID, LARGE_ID + 1, None], "Int64", name="id")),
        pd.DataFrame({"day": ZONED_DAYS}).astype("category"),
        pd.DataFrame({"bin": pd.cut([1, 9, np.nan], [0, 2, 5, 10])}),
        pd.DataFrame({"v": [1, 9]}).groupby(pd.cut([1, 9], 2)).sum(),
        pd.DataFrame({"v": [1, 2]}).set_index("v", drop=False),
        pd.DataFrame({"text": pd.Series(["a", np.nan, None], dtype=object)}),
        pd.DataFrame({"vector": [np.array([0.5, 1], "float32")] * 2}, pd.date_range("2020-01-01", periods=2)),
        pd.DataFrame([[1, 2]], columns=[False, True]),
    ],
)
def test_frame_that_pyarrow_would_alter_round_trips(round_trip, frame):
    pd.testing.assert_frame_equal(round_trip(frame, pd.DataFrame), frame, check_exact=True)


def test_nested_nullable_integers_preserve_precision_in_pandas(round_trip):
    frame = round_trip(
        pl.DataFrame({"user": [{"id": LARGE_ID}, {"id": None}], "ids": [[LARGE_ID, None], [1]]}), pd.DataFrame
    )
    assert frame["user"].tolist() == [{"id": LARGE_ID}, {"id": None}]
    assert list(frame["ids"][0]) == [LARGE_ID, None]


def test_nullable_index_from_a_stock_task_preserves_precision(round_trip):
    frame = pd.DataFrame({"v": [1, 2]}, pd.Index([LARGE_ID, None], "Int64"))
    pd.testing.assert_frame_equal(round_trip(EncodedBlob.from_frame(frame.to_parquet().hex()), pd.DataFrame), frame)


def test_extension_type_is_decoded_without_prior_registration():
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "bin": pd.interval_range(0, 2)})
    stored_values = [encode_raw(frame, "it"), encode_raw(EncodedBlob.from_frame(frame.to_parquet().hex()), "it")]
    assert all(received.equals(frame) for received in receive_in_subprocess(stored_values, "pandas"))
    assert all("PeriodType" in type_text for _, type_text in receive_in_subprocess(stored_values, "pyarrow"))


@pytest.mark.parametrize("cells", [["x", b"y"], [2.5, True], [1, 2.5], [[1], [2.5]], [2**70], [1j]])
def test_suggested_cast_fixes_a_rejected_column(round_trip, cells):
    frame = pd.DataFrame({"a": pd.Series(cells, dtype=object)})
    with pytest.raises(InvalidValue, match=r"it\['a'\] is a column .*astype\(str\)"):
        round_trip(frame)
    assert round_trip(frame.astype(str), pd.DataFrame).equals(frame.astype(str))


@pytest.mark.parametrize(
    ("frame", "annotation"),
    [
        (pd.DataFrame({"at": ZONED_DAYS.tz_convert("+05:30")}), pl.DataFrame),
        (pa.table({"at": pa.array([[1]], pa.list_(pa.timestamp("s", "-14:00")))}), pl.DataFrame),
        (pd.DataFrame({"at": ZONED_DAYS.tz_localize(None).to_period("M")}), pl.DataFrame),
        (pa.table({"at": pa.array([bytes(16)], pa.uuid())}), pl.DataFrame),
        (pa.table({"at": pa.array([1], pa.time64("ns"))}), pd.DataFrame),
        (pa.table({"at": pa.array([[1]], pa.list_(pa.time64("ns")))}), pd.DataFrame),
        (pl.DataFrame({"at": pl.Series([1], dtype=pl.Int128)}), pa.Table),
    ],
)
def test_error_names_the_column_that_the_library_cannot_read(round_trip, capfd, frame, annotation):
    with pytest.raises(InvalidValue, match="cannot read the column 'at'"):
        round_trip(frame, annotation)
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "array",
    [
        np.array(["2020-01-01"], "datetime64[s]"),
        np.array(["2020-01"], "datetime64[M]"),
        np.array([3], "timedelta64[h]"),
        np.array([], "int64"),
        np.array(["a", "b"], object),
        np.array(["a"], "U8"),
    ],
)
def test_array_encoded_as_a_list_preserves_its_dtype(round_trip, array):
    assert repr(round_trip(array, np.ndarray)) == repr(array)
    assert type(round_trip(array)) is list
    assert round_trip(array) == array.tolist()
    assert len(encode_for_wire(array, "it")) == len(array)
