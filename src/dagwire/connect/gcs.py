"""Construction of gcsfs options from a Google Cloud Connection."""

import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from dagwire.connect.fields import ConnectionFields, parse_flag

_LEGACY_PREFIX = "extra__google_cloud_platform__"
_SCOPE_PREFIX = "https://www.googleapis.com/auth/"
# From the widest to the narrowest.
_ACCESS_BY_SCOPE = {
    "cloud-platform": "full_control",
    "devstorage.full_control": "full_control",
    "devstorage.read_write": "read_write",
    "devstorage.read_only": "read_only",
}
_OPTION_BY_EXTRA = {
    "project": "project",
    "gcs.access": "access",
    "gcs.cache-timeout": "cache_timeout",
    "gcs.consistency": "consistency",
    "gcs.default-bucket-location": "default_location",
    "gcs.endpoint": "endpoint_url",
    "gcs.requester-pays": "requester_pays",
    "gcs.session-kwargs": "session_kwargs",
    "gcs.version-aware": "version_aware",
}


def build_gcsfs_options(connection: ConnectionFields) -> dict[str, Any]:
    connection = connection.strip_extra_prefix(_LEGACY_PREFIX)
    extra = connection.extra
    connection.check_security_keys(extra, [*_OPTION_BY_EXTRA, "key_path", "keyfile_dict"])
    connection.reject_extras(extra.keys() & {"quota_project_id"})
    options = _load_credentials(connection) | {
        option: parse_flag(extra[name]) for name, option in _OPTION_BY_EXTRA.items() if name in extra
    }
    if "scope" in extra:
        options["access"] = _get_access_level(connection)
    if options["token"] == "google_default" and "project" in options:
        # gcsfs rejects a `project` that differs from that of the default credentials, unless it is given the object.
        scope = f"{_SCOPE_PREFIX}devstorage.{options.get('access', 'full_control')}"
        options["token"], _ = import_module("google.auth").default(scopes=[scope])
    return options


def _load_credentials(connection: ConnectionFields) -> dict[str, Any]:
    if parse_flag(connection.extra.get("is_anonymous")):
        return {"token": "anon"}
    key = connection.get_extra_object("keyfile_dict")
    if path := connection.extra.get("key_path"):
        if key:
            connection.raise_error("has both 'key_path' and 'keyfile_dict' in its extra. Remove one")
        with open(path, "rb") as file:  # gcsfs would send the path of a missing file as a token
            key = json.load(file)
    if not key:
        return {"token": "google_default"}  # by default, gcsfs falls back to anonymous access
    if "refresh_token" not in key:  # otherwise it holds a user's credentials
        key = _normalize_key(connection, key, "key_path" if path else "keyfile_dict")
    return {"token": key} | ({"project": key["project_id"]} if "project_id" in key else {})


def _normalize_key(connection: ConnectionFields, key: dict[str, Any], extra_name: str) -> dict[str, Any]:
    """Return `key` with the newlines of its private key unescaped, as in the provider. Raise if `key` is invalid."""
    private_key = str(key.get("private_key", "")).replace("\\n", "\n")
    connection.mask_secrets([private_key])
    key = key | {"private_key": private_key}
    with suppress(ValueError):  # gcsfs would report it as KeyError('refresh_token')
        import_module("google.oauth2.service_account").Credentials.from_service_account_info(key)
        return key
    connection.raise_error(
        f"has no valid service account key in {extra_name!r}. "
        "Use the whole JSON key file, with 'client_email', 'token_uri' and a PEM 'private_key'"
    )


def _get_access_level(connection: ConnectionFields) -> str:
    scopes = {scope.strip().removeprefix(_SCOPE_PREFIX) for scope in connection.extra["scope"].split(",")}
    for scope, access in _ACCESS_BY_SCOPE.items():
        if scope in scopes:
            return access
    connection.raise_error("has a 'scope' in its extra that does not reach Cloud Storage. Add one that does")
