"""Paths in object storage."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from dagwire.connect.fields import import_dependency
from dagwire.errors import InvalidValue
from dagwire.runtime.api.accessors import get_client
from dagwire.values.connection import get_connection_fields

if TYPE_CHECKING:
    from upath import UPath

    from dagwire.runtime.api.client import Client
    from dagwire.values.connection import Connection

_URL_PATTERN = r"([A-Za-z][\w+.-]*)://(?:([^/]*)@)?(.*)"
_LIBRARY_BY_SCHEME = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "file": "", "local": ""}


def storage_path(url: str | os.PathLike[str] | UPath, conn_id: str | None = None) -> UPath:
    """Return an S3, GCS or local path for `url`, with the credentials of `conn_id` or else the worker's.

    A Connection id in the URL, as in `s3://conn_id@bucket/key`, overrides `conn_id`, as in Airflow. The path's `str()`
    includes the id, so a task can return either the path or that string.
    """
    import_dependency("upath", "storage_path()", "universal-pathlib")
    from upath import UPath

    if isinstance(url, UPath) and not conn_id:
        return url
    text = os.fspath(url) if isinstance(url, os.PathLike) else url.as_uri() if isinstance(url, UPath) else str(url)
    if not (match := re.fullmatch(_URL_PATTERN, text, re.DOTALL)):
        return UPath(text)
    scheme, url_conn_id, location = match[1].lower(), match[2], match[3]
    if scheme not in _LIBRARY_BY_SCHEME:
        raise InvalidValue(f"storage_path() takes s3://, gs:// and local paths, not {scheme}://. Use UPath itself")
    if ":" in (url_conn_id or ""):
        raise InvalidValue("storage_path() takes no keys in the URL. Put them in a Connection, and name that")
    options: dict[str, Any] = {}
    if library := _LIBRARY_BY_SCHEME[scheme]:
        import_dependency(library, f"storage_path() for {scheme}://")
        options["use_listings_cache"] = False  # other tasks may create files while this one polls
    if conn_id := library and (url_conn_id or conn_id):
        import_dependency("upath.extensions", "storage_path() with a Connection", "universal-pathlib>=0.3")
        from dagwire.runtime.api.connection_path import attach_conn_id

        client = get_client()
        options |= _build_storage_options(library, client.get_connection(conn_id), client)
    path: UPath = UPath(f"{scheme}://{location}", **options)
    return attach_conn_id(path, conn_id) if conn_id else path


def open_received_path(url: str) -> UPath:
    """Convert `url` for a parameter annotated `UPath`. An unsupported scheme gets no Connection credentials."""
    from upath import UPath

    match = re.fullmatch(_URL_PATTERN, url, re.DOTALL)
    return storage_path(url) if match and match[1].lower() in _LIBRARY_BY_SCHEME else UPath(url)


@lru_cache(32)
def _build_storage_options(library: str, connection: Connection, _: Client) -> dict[str, Any]:
    """Build the `library` options for `connection`. With the cache, paths share an assumed role and compare equal."""
    if library == "s3fs":
        from dagwire.connect.aws import build_s3fs_options

        return build_s3fs_options(get_connection_fields(connection))
    from dagwire.connect.gcs import build_gcsfs_options

    return build_gcsfs_options(get_connection_fields(connection))
