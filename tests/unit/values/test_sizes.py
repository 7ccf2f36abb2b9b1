"""Tests that a value above the size limit is rejected before it is copied."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dagwire.errors import InvalidValue
from dagwire.values import dataframes
from dagwire.values.encoding.encode import encode_raw


@pytest.mark.parametrize(
    ("item", "length"),
    [(0.5, 50_000_000), (np.float32(0.5), 50_000_000), (0.5, 9_000_000), (None, 9_000_000), ("x" * 1000, 200_000)],
    ids=["float64", "float32", "too_many_items", "objects", "text"],
)
def test_large_array_is_rejected_without_a_copy(item, length):
    array = np.broadcast_to(np.array(item), (length,))  # a view, which allocates no memory
    tracemalloc.start()
    try:
        with pytest.raises(InvalidValue, match=r"storage_path\(\)"):
            encode_raw({"weights": array}, "result")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("build_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_large_frame_is_rejected_from_samples_unless_it_compresses(monkeypatch, build_frame):
    def record_write(frame, library):
        row_counts.append(len(frame))
        return write_parquet(frame, library)

    row_counts, write_parquet = [], dataframes._write_parquet
    monkeypatch.setenv("DAGWIRE_MAX_XCOM_BYTES", "200000")
    monkeypatch.setattr(dataframes, "_SAMPLE_BYTES", 40_000)
    monkeypatch.setattr(dataframes, "_write_parquet", record_write)
    with pytest.raises(InvalidValue, match="over the limit of 200,000"):
        encode_raw(build_frame({"x": np.random.default_rng(0).random(200_000)}), "result")
    assert sum(row_counts) <= 20_000
    assert len(encode_raw(build_frame({"x": np.zeros(200_000)}), "result")) < 200_000
