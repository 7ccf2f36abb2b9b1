"""Checks that raise an error for deployment settings that only Airflow's task runner supports."""

import os
from collections.abc import Iterable

from msgspec import Raw, msgpack

from dagwire import settings
from dagwire.errors import FailTask, UsageError
from dagwire.settings import Setting, Settings

_OBJECT_STORE_BACKEND = "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend"
_OBJECT_STORE_STATE_BACKEND = "airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend"
_COORDINATOR_HINT = "Name dagwire.airflow.Coordinator in [sdk] coordinators"
_STATE_MARKER = "__airflow_state_ref__"


def check_impersonation() -> None:
    config = settings.get_settings()
    if config.is_local or not config.default_impersonation:
        return
    import pwd

    try:
        is_expected_user = pwd.getpwnam(config.default_impersonation).pw_uid == os.geteuid()
    except KeyError:
        is_expected_user = False
    if not is_expected_user:
        raise FailTask(
            f"{Settings.default_impersonation} asks for the user {config.default_impersonation!r}, and a bundle "
            "cannot switch user. Use a queue whose workers run as that user"
            + _format_ignore_hint(Settings.default_impersonation)
        )


def check_secrets_backend(description: str) -> None:
    """Raise UsageError, naming `description`, if the worker has a secrets backend that a bundle cannot query."""
    config = settings.get_settings()
    if config.is_local or not config.secrets_backend:
        return
    shared = config.get_values_with_prefix(Settings.shared_secrets_backend)
    shared_options = {suffix: text for suffix, text in shared.items() if suffix == "" or suffix.startswith("_kwarg")}
    if config.get_values_with_prefix(Settings.secrets_backend) != shared_options:
        raise UsageError(
            f"{description} cannot be read: {Settings.secrets_backend} is {config.secrets_backend}, which a bundle "
            f"cannot ask. {_COORDINATOR_HINT}, or set it as {Settings.shared_secrets_backend}, which the API server "
            "asks for us" + _format_ignore_hint(Settings.secrets_backend)
        )


def check_xcom_backend(values: Iterable[object], description: str) -> None:
    """Raise UsageError if `values`, which a stock task stored, may be references to an XCom backend's storage."""
    config = settings.get_settings()
    if config.is_local or config.xcom_backend in settings.PLAIN_XCOM_BACKENDS:
        return
    if config.xcom_backend == _OBJECT_STORE_BACKEND:
        store_prefix = _normalize_address(config.xcom_objectstorage_path)
        urls = (value for value in values if isinstance(value, str) and "://" in value)
        if any(_normalize_address(url).startswith(store_prefix) for url in urls):
            raise UsageError(
                f"{description} was moved to the object store by {Settings.xcom_backend}, where a bundle cannot "
                f"fetch it. {_COORDINATOR_HINT}, have that task store the data itself and return its address, or "
                "raise [common.io] xcom_objectstorage_threshold"
            )
    elif any(value is not None for value in values):
        raise UsageError(
            f"{description} was stored by {Settings.xcom_backend}, {config.xcom_backend}, which a bundle cannot run "
            f"to read it. {_COORDINATOR_HINT}, or pass the value another way"
            f"{_format_ignore_hint(Settings.xcom_backend)}"
        )


def check_state_backend(value: object, key: str) -> None:
    if isinstance(value, dict) and _STATE_MARKER in value:
        raise UsageError(
            f"state {key!r} is kept by {Settings.state_store_backend}, where a bundle cannot fetch it. "
            f"{_COORDINATOR_HINT}, or read it in a stock task"
        )


def check_xcom_write(value: Raw, key: str) -> None:
    """Raise UsageError if a stock task would store `value` through the XCom backend, not in the database."""
    config = settings.get_settings()
    if config.is_local or config.xcom_backend in settings.PLAIN_XCOM_BACKENDS:
        return
    threshold = Settings.xcom_objectstorage_threshold if config.xcom_backend == _OBJECT_STORE_BACKEND else None
    _check_write(value, f"XCom {key!r}", Settings.xcom_backend, threshold)


def check_state_write(value: Raw, key: str) -> None:
    """Raise UsageError if a stock task would store `value` through the state backend, not in the database."""
    config = settings.get_settings()
    if config.is_local or not config.state_store_backend:
        return
    is_object_store = config.state_store_backend == _OBJECT_STORE_STATE_BACKEND
    threshold = Settings.state_store_objectstorage_threshold if is_object_store else None
    _check_write(value, f"state {key!r}", Settings.state_store_backend, threshold)


def _check_write(value: Raw, description: str, backend: Setting[str], threshold: Setting[int] | None) -> None:
    """Raise UsageError if `backend` would store `value`.

    An object store backend stores values whose JSON has at least `threshold` bytes. Any other may store every value.
    """
    config, hint = settings.get_settings(), ""
    if threshold is not None:
        import json

        limit = getattr(config, threshold.key)
        if limit < 0 or (size := len(json.dumps(msgpack.decode(value)))) < limit:
            return
        description += f" has {size:,} bytes of JSON and {threshold} is {limit:,}, so it"
        hint = ", store the data with storage_path() and pass its address"
    raise UsageError(
        f"{description} must be stored by {backend}, {getattr(config, backend.key)}, which a bundle cannot run under "
        f"Airflow's coordinator. {_COORDINATOR_HINT}{hint}{_format_ignore_hint(backend)}"
    )


def _normalize_address(address: str) -> str:
    """Return `address` without its scheme and Connection id, which vary between URLs of one location."""
    host, _, path = address.rpartition("://")[2].partition("/")
    return f"{host.rpartition('@')[2]}/{path}".rstrip("/") + "/" if address else ""


def _format_ignore_hint(setting: Setting[str]) -> str:
    return f", or set {settings.IGNORE_VARIABLE}={setting.key} on the workers if bundles can do without it"
