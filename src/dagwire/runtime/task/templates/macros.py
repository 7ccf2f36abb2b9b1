"""The `macros` namespace of templates."""

import datetime
import json
import random
import time
import uuid
from types import SimpleNamespace
from typing import Any

from dagwire import optional_libraries

_DATEUTIL_MODULES = ("easter", "parser", "relativedelta", "rrule", "tz")


def convert_to_pendulum(timestamp: datetime.datetime) -> Any:
    return optional_libraries.import_library("pendulum").instance(timestamp).in_timezone("UTC")


def _add_days(ds: str, days: int) -> str:
    return (datetime.date.fromisoformat(str(ds)) + datetime.timedelta(days)).isoformat()


def _reformat_date(ds: str, input_format: str, output_format: str) -> str:
    return datetime.datetime.strptime(str(ds), input_format).strftime(output_format)


def _reformat_date_for_locale(ds: str, input_format: str, output_format: str, locale: Any = None) -> Any:
    dates = optional_libraries.import_library("babel.dates")
    timestamp = datetime.datetime.strptime(str(ds), input_format)
    return dates.format_datetime(timestamp, output_format, locale=locale or dates.LC_TIME or "en_US")


class _LazyYaml:
    """A lazy proxy of PyYAML. As in Airflow, `dump` uses the safe dumper, from libyaml if available."""

    def __getattr__(self, name: str) -> Any:
        return getattr(optional_libraries.import_library("yaml"), name)

    def dump(self, data: Any, **options: Any) -> Any:
        return self.dump_all([data], Dumper=getattr(self, "CSafeDumper", self.SafeDumper), **options)


MACROS = SimpleNamespace(
    datetime=datetime.datetime,
    timedelta=datetime.timedelta,
    dateutil=SimpleNamespace(
        **{name: optional_libraries.import_library(f"dateutil.{name}") for name in _DATEUTIL_MODULES}
    ),
    json=json,
    random=random.random,
    time=time,
    uuid=uuid,
    yaml=_LazyYaml(),
    datetime_diff_for_humans=lambda timestamp, since=None: convert_to_pendulum(timestamp).diff_for_humans(since),
    ds_add=_add_days,
    ds_format=_reformat_date,
    ds_format_locale=_reformat_date_for_locale,
)
