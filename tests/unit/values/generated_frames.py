"""Seeded generators of dataframes and arrays that vary dtypes, index types, nulls and nesting."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

LARGE_ID = 2**60 + 1
UNITS = ["s", "ms", "us", "ns"]
NAMED_ZONES = [None, "UTC", "Europe/Paris"]
ZONES = [*NAMED_ZONES, "+02:00", "+05:30"]
INTEGER_NAMES = ["int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"]
OBJECT_CELLS = [
    ["x", "é", ""],
    [b"y", b"\xff"],
    [2.5, math.inf],
    [True, False],
    [LARGE_ID, -1],
    [Decimal("1.10"), Decimal("22.50")],
    [date(2020, 1, 2)],
    [datetime(2020, 1, 2, 3), datetime(1, 1, 1)],
    [datetime(2020, 1, 2, 3, tzinfo=UTC), datetime(2020, 7, 2, 3, tzinfo=ZoneInfo("Europe/Paris"))],
    [pd.Timestamp(1), pd.Timestamp("2020-01-01")],
    [time(1, 2), time(3, tzinfo=UTC)],
    [timedelta(1)],
    [UUID(int=1)],
    [[LARGE_ID, None], [], [1]],
    [[1, 2.5], [True], ["a", b"b"]],
    [(1, 2), {3}],
    [{"id": LARGE_ID}, {"id": None}, {"other": 1}],
    [np.array([1.5, np.nan], "float32"), np.array([2], "float32"), np.array([LARGE_ID])],
]


def generate_arrow_type(rng, zones, depth=2):
    if depth and rng.random() < 0.35:
        item, other = (generate_arrow_type(rng, zones, depth - 1) for _ in range(2))
        nested_types = [pa.list_(item), pa.large_list(item), pa.struct({"a": item, "b": other}), pa.list_(item, 2)]
        return rng.choice([*nested_types, *nested_types[:3], pa.map_(pa.string(), item)])
    return rng.choice(
        [
            *[pa.type_for_alias(rng.choice(INTEGER_NAMES)), pa.int64(), pa.int64()],
            *[pa.timestamp(rng.choice(UNITS), rng.choice(zones))] * 3,
            *[pa.bool_(), pa.float32(), pa.float64(), pa.null(), pa.decimal128(20, 2), pa.decimal256(45, 2)],
            *[pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(2)],
            *[pa.duration(rng.choice(UNITS)), pa.date32(), pa.date64(), pa.time32("s"), pa.time64("ns")],
            pa.dictionary(pa.int32(), pa.string()),
        ]
    )


def generate_cell(rng, arrow_type, null_rate):
    types = pa.types
    if rng.random() < null_rate or types.is_null(arrow_type):
        return None
    if types.is_struct(arrow_type):
        return {field.name: generate_cell(rng, field.type, null_rate) for field in arrow_type}
    if types.is_map(arrow_type):
        return [(key, generate_cell(rng, arrow_type.item_type, null_rate)) for key in "kl"[: rng.randrange(3)]]
    if types.is_nested(arrow_type):
        length = getattr(arrow_type, "list_size", rng.randrange(3))
        return [generate_cell(rng, arrow_type.value_type, null_rate) for _ in range(length)]
    if types.is_integer(arrow_type):
        return rng.choice([0, 1, 2 ** (arrow_type.bit_width - 1) - 1, 2 ** (arrow_type.bit_width - 1) - 2])
    if types.is_timestamp(arrow_type) or types.is_duration(arrow_type):
        return rng.choice([0, -1, 1_593_561_601])
    candidates = {
        types.is_boolean: [True, False],
        types.is_floating: [0.5, -0.0, math.inf, math.nan],
        types.is_decimal: [Decimal("1.10"), Decimal("-123456789012345678.01")],
        types.is_date: [date(2020, 1, 2), date(1500, 1, 1)],
        types.is_time: [time(1, 2, 3), time(0)],
        types.is_binary: [b"", b"\xff"],
        types.is_fixed_size_binary: [b"ab", b"\0\0"],
    }
    return rng.choice(next((cells for matches, cells in candidates.items() if matches(arrow_type)), ["a", "é", ""]))


def generate_arrow_array(rng, row_count, zones=ZONES):
    arrow_type, null_rate = generate_arrow_type(rng, zones), rng.choice([0, 0.3])
    array = pa.array([generate_cell(rng, arrow_type, null_rate) for _ in range(row_count)], arrow_type)
    is_encodable = pa.types.is_primitive(arrow_type) and not pa.types.is_null(arrow_type)
    return array.dictionary_encode() if is_encodable and rng.random() < 0.15 else array


def generate_arrow_table(rng):
    row_count = rng.choice([0, 1, 4, 4])
    table = pa.table({f"c{index}": generate_arrow_array(rng, row_count) for index in range(rng.randint(1, 3))})
    return pa.concat_tables([table, table.slice(1)]) if rng.random() < 0.3 else table


def generate_polars_series(rng, row_count):
    if rng.random() < 0.2:
        sizes, ids = ["s", "m", None], [LARGE_ID, None]
        dtype, cells = rng.choice([(pl.Enum(["m", "s", "l"]), sizes), (pl.Categorical, sizes), (pl.Int128, ids)])
        return pl.Series(rng.choices(cells, k=row_count), dtype=dtype)
    while "decimal256" in str((array := generate_arrow_array(rng, row_count, NAMED_ZONES)).type):
        pass
    return pl.Series(array)


def generate_polars_frame(rng):
    row_count = rng.choice([0, 1, 4, 4])
    return pl.DataFrame({f"c{index}": generate_polars_series(rng, row_count) for index in range(rng.randint(1, 3))})


def generate_pandas_series(rng, row_count, *, is_hashable=False):
    def choose_cells(cells, nulls=(None,)):
        return rng.choices([*cells, *(nulls if rng.random() < 0.5 else ())], k=row_count)

    def build_object_series():
        groups = rng.sample(OBJECT_CELLS[: 13 if is_hashable else None], rng.choice([1, 1, 1, 2]))
        cells = [cell for group in groups for cell in group[: rng.choice([1, 2, 3])]]
        nulls = rng.sample([None, math.nan, pd.NA, pd.NaT], rng.choice([1, 1, 2]))
        return pd.Series(np.fromiter(choose_cells(cells, nulls), object, row_count), dtype=object)

    def build_timestamps():
        series = pd.Series(choose_cells(["2020-01-01", "2020-07-01"]), dtype=f"datetime64[{rng.choice(UNITS)}]")
        return series.dt.tz_localize(rng.choice(ZONES))

    def build_arrow_backed_series():
        array = pa.array(choose_cells([LARGE_ID, 1]), "int64") if is_hashable else generate_arrow_array(rng, row_count)
        return pd.Series(pd.arrays.ArrowExtensionArray(array))

    string_dtype = pd.StringDtype(rng.choice(["python", "pyarrow"]), rng.choice([pd.NA, np.nan]))
    hashable_builders = [
        lambda: pd.Series(rng.choices([0, 1, 100], k=row_count), dtype=rng.choice([*INTEGER_NAMES, "bool"])),
        lambda: pd.Series(rng.choices([LARGE_ID, LARGE_ID + 1], k=row_count), dtype="int64"),
        lambda: pd.Series(choose_cells([0.5, math.inf]), dtype=rng.choice(["float32", "float64", "Float64"])),
        lambda: pd.Series(choose_cells([LARGE_ID, LARGE_ID + 1]), dtype=rng.choice(["Int64", "UInt64"])),
        lambda: pd.Series(choose_cells([True, False]), dtype="boolean"),
        lambda: pd.Series(choose_cells(["a", "é"]), dtype=string_dtype),
        lambda: pd.Series(choose_cells([1, -5]), dtype=f"timedelta64[{rng.choice(UNITS)}]"),
        lambda: pd.Series(choose_cells(["2020-01", "2021-02"]), dtype=rng.choice(["period[M]", "period[D]"])),
        lambda: pd.Series(choose_cells([pd.Interval(0.5, 1), pd.Interval(1, 2.5)]), dtype="interval[float64, right]"),
        build_timestamps,
        build_timestamps,
        build_object_series,
        build_arrow_backed_series,
    ]
    if rng.random() < 0.2:
        is_hashable = True
        categories = pd.Index(series := rng.choice(hashable_builders)(), dtype=series.dtype).dropna().unique()
        codes = [rng.randrange(-1, len(categories)) for _ in range(row_count)]
        return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=rng.random() < 0.5))
    return rng.choice([*hashable_builders, build_object_series, build_object_series, build_arrow_backed_series])()


def generate_pandas_index(rng, row_count):
    def build_level():
        series = generate_pandas_series(rng, row_count, is_hashable=True)
        return pd.Index(series, dtype=series.dtype)

    def build_coded_levels():
        codes = [[rng.randrange(-1, 2) for _ in range(row_count)] for _ in range(2)]
        return pd.MultiIndex([[LARGE_ID, LARGE_ID + 1], [False, True]], codes)

    index = rng.choice(
        [
            lambda: pd.RangeIndex(row_count),
            lambda: pd.RangeIndex(10, 10 - 2 * row_count, -2),
            lambda: pd.date_range("2020-03-28", periods=row_count, tz=rng.choice(NAMED_ZONES)),
            lambda: pd.MultiIndex.from_arrays([build_level() for _ in range(rng.randint(1, 2))]),
            build_coded_levels,
            build_level,
            build_level,
        ]
    )()
    return index.set_names(rng.sample([None, "key", "c0", 0], index.nlevels))


def generate_pandas_frame(rng):
    row_count, column_count = rng.choice([0, 1, 4, 4]), rng.randint(1, 3)
    frame = pd.DataFrame({f"c{index}": generate_pandas_series(rng, row_count) for index in range(column_count)})
    frame.index = generate_pandas_index(rng, row_count)
    if rng.random() < 0.3:
        labels = rng.choice(
            [
                pd.RangeIndex(3),
                pd.Index([False, True, None], dtype="boolean"),
                pd.Index(["c0", "c1", "c2"], dtype=object, name="kind"),
                pd.Index([date(2020, 1, day) for day in (1, 2, 3)]),
                pd.CategoricalIndex(["b", "a", "c"]),
                pd.date_range("2020-01-01", periods=3, tz="Europe/Paris"),
                pd.period_range("2020-01", periods=3, freq="M"),
                pd.MultiIndex.from_product([["sum"], [1, 2, LARGE_ID]], names=[None, "id"]),
            ]
        )
        frame.columns = labels[:column_count]
    return frame


def generate_array(rng):
    shape = rng.choice([(3,), (3,), (0,), (2, 2), (2, 0), (0, 2), (1, 2, 1), ()])
    time_unit = rng.choice(["Y", "M", "W", "D", "h", "m", "s", "10s", "ms", "us", "ns"])
    dtype, cells = rng.choice(
        [
            (rng.choice([*INTEGER_NAMES, ">i8", "bool"]), [0, 1, 100]),
            ("int64", [LARGE_ID, -1]),
            (rng.choice(["float16", "float32", "float64", "complex64"]), [1, 0.5, rng.choice([2, math.nan])]),
            (rng.choice(["U", "U8", "S4", "T"]), ["a", "bc", ""]),
            *[(f"{rng.choice(['M8', 'm8'])}[{time_unit}]", [0, 7, rng.choice([-3, "NaT"])])] * 3,
            *[("O", rng.choice([["a", "b"], [1, LARGE_ID], [True, 2.5, None], [[1], [2]], [b"a", {"k": (1,)}]]))] * 2,
            ("O", [np.array([1, 2]), np.array([0.5], "float32"), np.array([], "int64")]),
            ([("a", "i4"), ("b", "U2")], [(1, "x"), (2, "yz")]),
        ]
    )
    if dtype == "O":
        shape = shape or (1,)
    items = rng.choices(cells, k=math.prod(shape))
    array = (np.fromiter(items, object, len(items)) if dtype == "O" else np.array(items, dtype)).reshape(shape)
    return array.T if rng.random() < 0.2 else array
