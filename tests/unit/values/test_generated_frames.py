"""Tests that a generated dataframe or array round-trips to a new process, or raises an error that names the column.

DAGWIRE_TEST_SEEDS=100:600 runs that range of seeds instead of the default range.
"""

import math
import os
import random
import re
from datetime import date, datetime, timedelta
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dagwire.errors import InvalidValue
from dagwire.values.encoding.encode import encode_raw
from tests.unit.values import generated_frames
from tests.unit.values.isolated_receiver import receive_in_subprocess

SEEDS = range(*map(int, os.environ.get("DAGWIRE_TEST_SEEDS", "0:16").split(":")))
GENERATORS = {
    "pandas": generated_frames.generate_pandas_frame,
    "polars": generated_frames.generate_polars_frame,
    "pyarrow": generated_frames.generate_arrow_table,
}


@cache
def encode_generated_frames(library):
    """Generate a frame of `library` for each seed, and return `(seed, frame, stored value)` for each encodable one."""
    encoded_cases = []
    for seed in SEEDS:
        frame = GENERATORS[library](random.Random(seed))
        try:
            encoded_cases.append((seed, frame, encode_raw(frame, "value")))
        except InvalidValue as error:
            assert re.match(r"value(\[.+\] is a column| has the index level)", str(error)), f"seed {seed}: {error}"
    assert len(encoded_cases) > len(SEEDS) / 2
    return encoded_cases


def normalize_cell(cell):
    """Return a library-independent representation of the value and type of `cell`, for comparison."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = (
            cell.item() if cell.dtype == "M8[D]" else (pd.Timestamp if cell.dtype.kind == "M" else pd.Timedelta)(cell)
        )
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, pd.Interval):
        cell = {"left": cell.left, "right": cell.right}
    if isinstance(cell, dict):
        cell = list(cell.items())
    if isinstance(cell, list | tuple | np.ndarray):
        return [normalize_cell(item) for item in cell]
    if isinstance(cell, pd.Period):
        return normalize_cell(cell.ordinal)
    if isinstance(cell, date):  # polars loads a date64 as midnight
        return "timestamp", (cell if isinstance(cell, datetime) else datetime(*cell.timetuple()[:3])).isoformat()
    if isinstance(cell, timedelta):
        return "duration", pd.Timedelta(cell)
    return ("bytes", cell.bytes) if hasattr(cell, "bytes") else (type(cell).__name__, cell)


def list_cells(values):
    if isinstance(values, pl.Series):
        return values.to_list() if values.dtype == pl.Int128 else values.to_arrow().to_pylist()
    if isinstance(values, pa.ChunkedArray):
        return values.to_pylist()
    return pa.array(values.array).to_pylist() if isinstance(values.dtype, pd.ArrowDtype) else list(values.array)


def normalize_columns(frame):
    """Return the normalized cells of each column and index level of `frame`, omitting an unnamed RangeIndex."""
    if not isinstance(frame, pd.DataFrame):
        columns = map(list_cells, frame.columns if isinstance(frame, pa.Table) else frame.get_columns())
        return [normalize_cell(cells) for cells in columns]
    columns, index = [list_cells(series) for _, series in frame.items()], frame.index
    if isinstance(index, pd.MultiIndex):
        for cells, codes in zip(map(list_cells, index.levels), index.codes, strict=True):
            columns.append([None if code < 0 else cells[code] for code in codes])
    elif not isinstance(index, pd.RangeIndex) or index.name is not None:
        columns.append(list_cells(index))
    return [normalize_cell(cells) for cells in columns]


def describe_pandas_types(frame):
    axes = [(type(axis), axis.names, getattr(axis, "dtypes", axis.dtype)) for axis in (frame.index, frame.columns)]
    index_dtypes = [list(dtypes) if isinstance(dtypes, pd.Series) else dtypes for _, _, dtypes in axes]
    object_columns = [series for _, series in frame.items() if series.dtype == "object"]
    null_types = [list(map(type, series[series.isna().to_numpy()])) for series in object_columns]
    names = [names for _, names, _ in axes]
    return list(frame.dtypes), index_dtypes, names, axes[0][0], getattr(frame.index, "freq", None), null_types


def assert_frames_equal(sent, received):
    if isinstance(received, tuple):
        received, type_text = received
        assert type_text.count("extension<") == str(received.schema.types).count("extension<")
    assert normalize_columns(received) == normalize_columns(sent)
    if isinstance(sent, pd.DataFrame) and isinstance(received, pd.DataFrame):
        assert received.columns.equals(sent.columns)
        assert describe_pandas_types(received) == describe_pandas_types(sent)
        assert not isinstance(sent.index, pd.RangeIndex) or received.index.equals(sent.index)
    elif type(sent) is type(received):
        assert received.schema == sent.schema


@pytest.mark.parametrize("receiver", GENERATORS)
@pytest.mark.parametrize("sender", GENERATORS)
def test_generated_frame_round_trips_or_error_names_the_column(sender, receiver):
    encoded_cases = encode_generated_frames(sender)
    results = receive_in_subprocess([stored for _, _, stored in encoded_cases], receiver)
    failures = []
    for (seed, sent, _), received in zip(encoded_cases, results, strict=True):
        try:
            if isinstance(received, InvalidValue):
                assert sender != receiver, received
                assert "cannot read the column" in str(received), received
            else:
                assert_frames_equal(sent, received)
        except AssertionError as error:
            failures.append(f"seed {seed}: {error}")
    assert not failures, "\n".join(failures)
    assert sum(isinstance(received, InvalidValue) for received in results) < len(results) / 2


def test_generated_array_round_trips():
    encoded_cases = []
    for seed in range(SEEDS.start * 4, SEEDS.stop * 4):
        array = generated_frames.generate_array(random.Random(seed))
        try:
            encoded_cases.append((seed, array, encode_raw(array, "value")))
        except InvalidValue as error:
            assert re.search(r"timedelta64\[[YM]\] that Python's|shape would be lost", str(error)), f"seed {seed}"
    results = receive_in_subprocess([stored for _, _, stored in encoded_cases], "numpy")
    for (seed, sent, _), received in zip(encoded_cases, results, strict=True):
        assert repr(received) == repr(sent), f"seed {seed}"
        assert received.dtype == sent.dtype, f"seed {seed}"
        assert received.shape == sent.shape, f"seed {seed}"
