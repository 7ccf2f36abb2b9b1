"""Round-trip tests for the indexes and column labels that pandas' reshaping methods produce."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

SALES = pd.DataFrame({"store": ["a", "b", "a"], "year": [2024, 2025, 2026], "amount": [1.5, 2.0, 3.0]})
BY_YEAR = SALES[["amount"]].set_axis(pd.RangeIndex(2024, 2027, name="year"))
YEAR_COLUMNS = {"amount": [1.5, 2.0, 3.0], "year": [2024, 2025, 2026]}


def test_named_range_index_is_converted_to_a_column(round_trip):
    assert round_trip(BY_YEAR, pl.DataFrame).to_dict(as_series=False) == YEAR_COLUMNS
    table = round_trip(BY_YEAR, pa.Table)
    assert table.to_pydict() == YEAR_COLUMNS
    assert table.sort_by([("amount", "descending")]).to_pandas().index.tolist() == [2026, 2025, 2024]


def test_a_named_range_index_does_not_replace_a_column(round_trip):
    received = round_trip(BY_YEAR.assign(year="text"), pl.DataFrame)
    assert received.row(0) == (1.5, "text", 2024)


def test_pandas_metadata_adds_no_column_to_an_arrow_table(round_trip):
    table = pa.Table.from_pandas(BY_YEAR)
    assert round_trip(table, pa.Table).column_names == round_trip(table, pl.DataFrame).columns == ["amount"]


@pytest.mark.parametrize(
    "frame",
    [
        SALES.groupby("store").size().reset_index(),
        SALES.pivot_table(index="store", columns="year", values="amount").reset_index(),
        SALES.pivot_table(index="store", columns="year", values="amount", margins=True),
        pd.crosstab(SALES["store"], SALES["amount"] > 2).reset_index(),
        pd.crosstab(SALES["store"], SALES["amount"]).reset_index(),
    ],
)
def test_mixed_string_and_numeric_column_labels_round_trip(round_trip, frame):
    received = round_trip(frame, pd.DataFrame)
    pd.testing.assert_frame_equal(received, frame)
    assert list(map(str, received.columns)) == list(map(str, frame.columns))


def test_array_of_month_durations_preserves_its_dtype(round_trip):
    received = round_trip(np.array([3], "timedelta64[M]"), np.ndarray)
    assert received.dtype == "timedelta64[M]"
    assert received.astype(int).tolist() == [3]


def test_list_of_floats_preserves_nan_and_none(round_trip):
    frame = pd.DataFrame({"amounts": [[1.5, np.nan], [None], None, np.nan]})
    assert repr(round_trip(frame, pd.DataFrame)["amounts"].tolist()) == "[[1.5, nan], [None], None, nan]"
