import sys
from typing import TypedDict

import numpy as np
import polars as pl
import pydantic


class Contact(pydantic.BaseModel):
    name: str
    email: str | None = None


class Payload(TypedDict):
    months: np.ndarray
    contact: Contact


def list_contacts():
    return [Contact(name="Ada")]


def dump_contact(contact: Contact):
    return contact.model_dump(exclude_unset=True)


def list_months():
    return np.array(["2020-01"], "datetime64[M]")


def get_dtype(array: np.ndarray):
    return str(array.dtype)


def build_id_frame():
    return pl.DataFrame({"id": [2**60 + 1, None], "parts": [[1, None], []]})


def build_payload():
    tagged = {"months": list_months(), "contact": Contact(name="Ada")}
    return {"ids": build_id_frame(), "blob": bytes(range(256)), "grid": np.array([[1.5, 2]], "float32"), **tagged}


def inspect_payload(payload: Payload):
    is_equal = payload["ids"].equals(build_id_frame()) and payload["ids"].schema == build_id_frame().schema
    tags = get_dtype(payload["months"]), dump_contact(payload["contact"])
    return [is_equal, payload["blob"] == bytes(range(256)), payload["grid"], "pandas" in sys.modules, *tags]


def inspect_polars_frame(frame: pl.DataFrame):
    return [frame["n"].to_list(), frame["at"].dtype.time_zone, "pandas" in sys.modules]
