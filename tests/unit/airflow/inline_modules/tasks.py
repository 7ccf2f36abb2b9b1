"""Functions that the tests send as inline tasks. Each test imports a new copy of this module."""

import concurrent.futures
import contextlib
import functools
import logging
import os
import re
import threading
from datetime import timedelta
from decimal import Decimal
from os import environ
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
from library import append_limit, get_limit

import dagwire
from dagwire import Context

LIMIT = 10
LIMIT = 20
REGIONS = ["eu"]
REGIONS.append("us")
SAME_REGIONS = REGIONS
LOCK = threading.Lock()
STANDARD_VALUES = timedelta(days=1), Decimal("1.5"), Path("/a"), re.compile("a", re.I), ZoneInfo("Europe/Paris"), 2**80
max = threading.Lock()
format = "csv"
log = logging.getLogger(__name__)
virtualenv_string_args = ["from the module"]
OPERATIONS = {"double": lambda value: value * 2, "add": lambda value: value + LIMIT}


class Settings:
    pass


class Task:
    """A substitute for the object that a task decorator returns."""

    def __init__(self, function):
        self.function = function


def create_task(**options):
    return Task


def read_constants():
    return LIMIT, REGIONS, SAME_REGIONS is REGIONS


def read_standard_values():
    return STANDARD_VALUES


def is_even(number):
    return number == 0 or is_odd(number - 1)


def is_odd(number):
    return number != 0 and is_even(number - 1)


@functools.cache
def get_cached_limit(offset=LIMIT, *, factor=2):
    return offset * factor


@contextlib.contextmanager
def open_region():
    yield REGIONS[0]


def call_helpers():
    with open_region() as region:
        return is_even(4), get_cached_limit(), region, [operation(1) for operation in OPERATIONS.values()]


def read_imports(ctx: Context = ..., other: "dagwire.Context" = ..., unknown: msgspec.Struct = ...):
    return environ is os.environ, concurrent.futures.Future.__name__


def read_stock_globals():
    return __name__, log.name, virtualenv_string_args, sys.__name__, pickle.__name__  # noqa: F821


def read_defaults(value=os.environ.get("INLINE_DEFAULT"), limit=LIMIT):  # noqa: B008
    return value, limit


def read_name(name):
    match name:
        case "LOCK":
            return LOCK
        case "max":
            return max
        case "msgspec":
            return msgspec
        case "Settings":
            return Settings
        case "get_limit":
            return get_limit
    return min(1, 2)


def get_format():
    return format


def compare_formats():
    return format == get_format()


def assign_global():
    global LOCK
    LOCK = 1

    def get_lock(value: msgspec.Struct = None):
        return LOCK

    return get_lock()


def use_lock_default(lock=LOCK):
    return lock


@append_limit
def get_decorated_limit(offset=1):
    return LIMIT + offset


@create_task(
    requirements=[
        "def count_down(): ...",
    ],
)
# A comment between the decorator and the function.
def count_down(number=3):
    return [number, *count_down(number - 1)] if number else []


def create_nested_function():
    def get_text():
        class Row:
            pass

        text = """first
        # indented
second"""
        return text, Row.__qualname__

    return get_text


def create_closure(start):
    lock, count = threading.Lock(), start

    def increment_count():
        nonlocal count
        count += 1

    def get_count(uses_lock=False, initial=start):
        increment_count()
        return lock if uses_lock else (initial, count)

    return get_count


def create_failing_function():
    def divide_by_zero(value=1):
        return "é", value / 0

    return divide_by_zero


async def await_limit():
    return LIMIT


def create_indented_function():
    def get_texts(
        default="""a
        b""",
    ):
        # A comment.
        name = "c"
        return default, f"""first
            {name}
        last"""  # fmt: skip

    return get_texts
