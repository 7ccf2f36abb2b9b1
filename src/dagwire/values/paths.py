"""Encoding of universal-pathlib paths as URLs. This module never imports the library."""

import sys
from typing import Any

from dagwire.values.conversion_errors import ConversionError, build_type_error
from dagwire.values.wire_format import EncodingError, path_openers

# storage_path() sets this option itself, so the receiver gets it back.
_RESTORED_OPTIONS = {"use_listings_cache"}


def is_upath_class(cls: Any) -> bool:
    upath = sys.modules.get("upath")
    return upath is not None and isinstance(cls, type) and issubclass(cls, upath.UPath)


def encode_path(path: Any) -> str:
    """Return the URL of `path`, which names its Connection if it has one."""
    if "://" not in (url := str(path)):
        raise EncodingError("is a relative storage path, whose base would be lost; send its str(), or an absolute path")
    if not getattr(path, "conn_id", None) and path.storage_options.keys() - _RESTORED_OPTIONS:
        raise EncodingError(
            "is a UPath with storage options, which may hold credentials; put those in a Connection, and create the "
            "path with storage_path()"
        )
    return url


def decode_path(value: Any, cls: Any) -> Any:
    """Return `value` as an instance of `cls`, with the credentials of the Connection that its URL names."""
    if isinstance(value, dict) and value.keys() == {"path", "conn_id", "kwargs"} and not value["kwargs"]:
        value = value["path"]  # a stock task's ObjectStoragePath
    if not isinstance(value, str):
        raise build_type_error(cls.__name__, value)
    if cls.__module__.startswith("airflow."):
        return cls(value)
    if not isinstance(path := path_openers[0](value), cls):
        raise ConversionError(f"Expected `{cls.__name__}`, got `{type(path).__name__}`; annotate it as `upath.UPath`")
    return path
