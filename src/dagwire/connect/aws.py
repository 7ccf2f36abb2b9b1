"""Construction of boto3 clients and s3fs options from an AWS Connection."""

import asyncio
import os
import re
import unicodedata
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from dagwire.connect.fields import ConnectionFields, import_dependency, parse_flag

_ACCESS_KEY_NAMES = ("aws_access_key_id", "aws_secret_access_key")
_TOKEN = "aws_session_token"
_FEDERATION = "assume_role_with_web_identity_federation"
_TOKEN_FILE = "assume_role_with_web_identity_token_file"
_SUPPORTED_EXTRAS = (
    *_ACCESS_KEY_NAMES, _TOKEN, _FEDERATION, _TOKEN_FILE, "assume_role_kwargs", "assume_role_method", "endpoint_url",
    "profile_name", "role_arn", "test_endpoint_url", "verify",
)  # fmt: skip


def create_client(connection: ConnectionFields, service: str) -> Any:
    boto3 = import_dependency("boto3", "aws_client()")
    account = _AwsAccount(connection, service)
    session = account.create_base_session()
    if account.role:
        credentials_class = import_module("botocore.credentials").DeferredRefreshableCredentials
        credentials = credentials_class(account.assume_role, "assume-role")
        session = account.configure_session(import_module("botocore.session").Session())
        session.register_component("credential_provider", SimpleNamespace(load_credentials=lambda: credentials))
    return boto3.Session(botocore_session=session).client(
        service, endpoint_url=account.endpoint, config=account.build_config(), verify=account.verify
    )


def build_s3fs_options(connection: ConnectionFields) -> dict[str, Any]:
    account = _AwsAccount(connection, "s3")
    account.build_config()  # validate now: an error at the first request would not name the Connection
    config = ({"region_name": account.region} if account.region else {}) | connection.get_extra_object("config_kwargs")
    options = {"endpoint_url": account.endpoint, "config_kwargs": config, "client_kwargs": {"verify": account.verify}}
    if config.get("signature_version") == "unsigned":
        return options | {"anon": True}
    if not account.role:
        identity = dict(zip(("key", "secret", "token"), account.keys, strict=False), profile=account.profile)
        return options | {name: value for name, value in identity.items() if value}
    refresh = partial(asyncio.to_thread, account.assume_role)
    credentials = import_module("aiobotocore.credentials").AioDeferredRefreshableCredentials(refresh, "assume-role")

    async def load_credentials() -> Any:
        return credentials

    session = account.configure_session(import_module("aiobotocore.session").AioSession())
    session.register_component("credential_provider", SimpleNamespace(load_credentials=load_credentials))
    return options | {"session": session}


class _AwsAccount:
    def __init__(self, connection: ConnectionFields, service: str) -> None:
        self._connection, extra = connection, connection.extra
        connection.check_security_keys(extra, _SUPPORTED_EXTRAS)
        connection.check_security_keys(connection.get_extra_object("session_kwargs"), (*_ACCESS_KEY_NAMES, _TOKEN))
        connection.reject_extras(extra.keys() & {"s3_config_file"})
        self.keys = _get_access_keys(connection)
        self.region = extra.get("region_name") or None
        self.profile = extra.get("profile_name") or None
        self.role = extra.get("role_arn")
        self.verify = None if extra.get("verify") == "" else parse_flag(extra.get("verify"))
        self.endpoint = self._get_endpoint(service) or extra.get("endpoint_url") or None
        self._method = extra.get("assume_role_method") or "assume_role"
        if self.role and self._method != "assume_role":
            if self._method != "assume_role_with_web_identity":
                connection.reject_extras(["assume_role_method"])
            if extra.get(_FEDERATION) != "file":
                connection.reject_extras([_FEDERATION])

    def _get_endpoint(self, service: str) -> str | None:
        service_config = self._connection.get_extra_object(service, self._connection.get_extra_object("service_config"))
        self._connection.check_security_keys(service_config, ["endpoint_url"])
        return service_config.get("endpoint_url")

    def build_config(self) -> Any:
        config_kwargs = self._connection.get_extra_object("config_kwargs")
        if config_kwargs.get("signature_version") == "unsigned":
            config_kwargs = config_kwargs | {"signature_version": import_module("botocore").UNSIGNED}
        try:
            return import_module("botocore.config").Config(**config_kwargs)
        except TypeError as error:
            self._connection.raise_error(f"has 'config_kwargs' in its extra that botocore does not take: {error}")

    def configure_session(self, session: Any) -> Any:
        for name, value in (("profile", self.profile), ("region", self.region)):
            if value:
                session.set_config_variable(name, value)
        return session

    def create_base_session(self) -> Any:
        """Create a session with the Connection's keys or profile, or else with the worker's default credentials."""
        session = self.configure_session(import_module("botocore.session").Session())
        if self.keys:
            session.set_credentials(*self.keys)
        return session

    def assume_role(self) -> dict[str, str]:
        """Return new credentials for the role. botocore calls this at the first request, and before they expire."""
        connection = self._connection
        # As for the hooks, the Connection's `endpoint_url` does not apply to STS.
        sts = self.create_base_session().create_client(
            "sts", config=self.build_config(), endpoint_url=self._get_endpoint("sts")
        )
        # Trust policies match on this name, so it equals the hooks' session name.
        ascii_conn_id = unicodedata.normalize("NFKD", connection.conn_id).encode("ascii", "ignore").decode().lower()
        session_name = re.sub(r"[^\w+=,.@]+", "-", f"airflow_{ascii_conn_id}").strip("-")
        role_kwargs = connection.get_extra_object("assume_role_kwargs")
        arguments: dict[str, Any] = {"RoleSessionName": session_name, **role_kwargs, "RoleArn": self.role}
        if self._method != "assume_role":
            if not (path := connection.extra.get(_TOKEN_FILE) or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")):
                connection.raise_error(f"names no file with a web identity. Set {_TOKEN_FILE!r} in its extra")
            with open(path, encoding="utf-8") as file:
                arguments["WebIdentityToken"] = file.read()
            connection.mask_secrets([arguments["WebIdentityToken"]])
        credentials = getattr(sts, self._method)(**arguments)["Credentials"]
        connection.mask_secrets([credentials["SecretAccessKey"], credentials["SessionToken"]])
        return {
            "access_key": credentials["AccessKeyId"],
            "secret_key": credentials["SecretAccessKey"],
            "token": credentials["SessionToken"],
            "expiry_time": credentials["Expiration"].isoformat(),
        }


def _get_access_keys(connection: ConnectionFields) -> tuple[str | None, ...]:
    """Return the access key id, secret key and session token of `connection`, or an empty tuple."""
    sources = connection.extra, connection.get_extra_object("session_kwargs")
    extra_pairs = [tuple(map(source.get, _ACCESS_KEY_NAMES)) for source in sources]
    pairs = [(connection.login, connection.password), *extra_pairs]
    token = sources[0].get(_TOKEN) or sources[1].get(_TOKEN) or None
    if complete_pair := next(filter(all, pairs), None):
        return *complete_pair, token
    if token or any(map(any, pairs)):  # botocore would use the worker's identity instead
        connection.raise_error("has only part of an access key. Set both its login and its password, or neither")
    return ()
