"""Backward compatibility tests. stored_values.json contains VALUES as the previous release encoded it for XCom."""

import json
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest

from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.decode import decode_raw


@dataclass
class Payment:
    amount: int


@dataclass
class Refund(Payment): ...


class Address(pydantic.BaseModel):
    zip_code: str = pydantic.Field("", serialization_alias="zipCode")


class Customer(pydantic.BaseModel):
    name: str
    address: Address = Address()


PANDAS_COLUMNS = {
    "boxed": np.array([2**60 + 1, None], object),
    "grade": pd.Categorical([3, 1], [3, 2, 1]),
    "seconds": np.array([1, "NaT"], "datetime64[s]"),
    "tags": [["a"], []],
}
VALUES = {
    "pandas": pd.DataFrame(PANDAS_COLUMNS, pd.Index(["a", "b"], name="shop")),
    "polars": pl.DataFrame({"id": [2**60 + 1, None]}),
    "pyarrow": pa.table({"at": pa.array([1], pa.timestamp("s"))}),
    "sealed_array": np.array([[1.5, np.nan]], "float32"),
    "listed_array": np.array(["2020-01-01"], "datetime64[D]"),
    "bytes": b"\xff",
    "tuple_keys": {(1, date(2020, 1, 2)): 1},
    "subclass": Refund(3),
    "model": Customer(name="Ada"),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_of_the_previous_release_decodes(name):
    stored = json.loads(Path(__file__).with_name("stored_values.json").read_text())[name]
    expected = VALUES[name]
    annotation = Payment if name == "subclass" else type(expected)
    received = convert_value(decode_raw(msgspec.Raw(msgspec.msgpack.encode(stored)), name), annotation, name)
    assert repr(received) == repr(expected)
    assert not hasattr(expected, "equals") or received.equals(expected)
