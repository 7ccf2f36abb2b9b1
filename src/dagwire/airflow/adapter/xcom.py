"""The deployment's XCom backend, and Airflow's serializer. Importing this module loads the backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from airflow.sdk.bases import xcom as xcom_base
from airflow.sdk.execution_time.xcom import XCom as XCom


def is_default_backend() -> bool:
    return XCom is xcom_base.BaseXCom


def is_object_storage_backend() -> bool:
    return any(base.__name__ == "XComObjectStorageBackend" for base in XCom.__mro__)


def is_legacy_backend() -> bool:
    """Return whether the backend overrides `serialize_value` and not `store_value`. Requires Airflow 3.4."""
    return bool(xcom_base._is_legacy_xcom_backend(XCom))


def has_deserializer(class_name: str) -> bool:
    return class_name in _import_serde()._deserializers


@contextmanager
def intercept_deserialization(convert: Callable[[Any, Callable[[Any], Any]], Any]) -> Iterator[None]:
    """Make the serializer call `convert(stored_dict, default_convert)` for each dict that it loads."""
    serde = _import_serde()
    default_convert: Any = getattr(serde, "_convert", None)
    serde._convert = lambda stored: convert(stored, default_convert)
    try:
        yield
    finally:
        serde._convert = default_convert


def _import_serde() -> Any:
    # The serializer moved into the SDK in Airflow 3.2.
    return import_module("airflow.sdk.serde" if find_spec("airflow.sdk.serde") else "airflow.serialization.serde")
