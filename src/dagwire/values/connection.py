"""The Connection class, and its two serialized forms: a URI and JSON."""

import json
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from dagwire.errors import InvalidValue
from dagwire.values.masking import REDACTED, is_maskable, parse_json

if TYPE_CHECKING:
    from dagwire.connect.fields import ConnectionFields

_RAW_EXTRA_KEY = "__extra__"


class Connection(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """The address and credentials of an external system. Its repr hides the password and the extra."""

    #: The id by which it is looked up.
    conn_id: str
    #: The kind of system, such as `"postgres"`, `"aws"` or `"http"`.
    conn_type: str | None = None
    #: The server's name or address.
    host: str | None = None
    #: The database's name, or for HTTP the URL's scheme.
    schema: str | None = None
    #: The user's name, or an access key's id.
    login: str | None = None
    #: The password or secret key, which is masked in logs.
    password: str | None = None
    #: The server's port.
    port: int | None = None
    #: Further settings, as JSON text. `extra_dejson` has them as a dict.
    extra: str | None = None
    #: A note for people.
    description: str | None = None

    @property
    def extra_dejson(self) -> dict[str, Any]:
        """The extra as a dict, which is empty if there is none."""
        if not self.extra or self.extra.strip() in ("", "null"):
            return {}
        extra = parse_json(self.extra)
        if not isinstance(extra, dict):
            raise InvalidValue(f"the extra of Connection {self.conn_id!r} is not a JSON object; fix it in Airflow")
        return extra

    def sqlalchemy_url(self, driver: str | None = None) -> str:
        """Return the URL for SQLAlchemy's `create_engine`. `driver`, such as "psycopg2", overrides the hook's."""
        from dagwire.connect import sql

        return sql.build_sqlalchemy_url(get_connection_fields(self), driver)

    def dsn(self) -> str:
        """Return the connection string for a database driver, such as `psycopg.connect`, or for DuckDB's ATTACH."""
        from dagwire.connect import sql

        return sql.build_dsn(get_connection_fields(self))

    def aws_client(self, service: str) -> Any:
        """Create a boto3 client for `service`. The Connection's role is assumed, and renewed before it expires."""
        from dagwire.connect import aws

        return aws.create_client(get_connection_fields(self), service)

    def http_options(self, library: Literal["httpx", "requests"] = "httpx", endpoint: str = "") -> dict[str, Any]:
        """Return the arguments of `httpx.Client`, or of a call such as `requests.get`. `endpoint` extends the URL."""
        from dagwire.connect import http

        return http.build_http_options(get_connection_fields(self), library, endpoint)

    def get_uri(self) -> str:
        """Return the Connection in Airflow's URI form. Libraries take `sqlalchemy_url()` or `dsn()` instead."""
        prefix = f"{self.conn_type.lower().replace('_', '-')}://" if self.conn_type else "//"
        protocol, separator, host = (self.host or "").partition("://")
        if separator and protocol != self.conn_type:
            prefix += f"{protocol}://"
        else:
            host = self.host or ""
        password = "" if self.password is None else f":{_quote_component(self.password)}"
        user_info = _quote_component(self.login) + password
        user_separator = "@" if user_info or (self.port and not host) else ""
        port = f":{self.port}" if self.port else ""
        path = f"/{_quote_component(self.schema)}" if self.schema or self.extra else ""
        return f"{prefix}{user_info}{user_separator}{_quote_component(host)}{port}{path}{self._build_query()}"

    def _build_query(self) -> str:
        from urllib.parse import urlencode

        if not self.extra:
            return ""
        extra = parse_json(self.extra)
        is_flat = isinstance(extra, dict) and extra and all(isinstance(value, str) for value in extra.values())
        return "?" + urlencode(extra if is_flat else {_RAW_EXTRA_KEY: self.extra})

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # type: ignore[override]
        for name, value in msgspec.structs.asdict(self).items():
            if value is not None:
                yield name, REDACTED if name in ("password", "extra") else value

    def __repr__(self) -> str:
        return f"Connection({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"


def attach_mask_callback(connection: Connection, mask: Callable[[list[str]], None]) -> Connection:
    """Make `connection` pass its derived secrets to `mask`, which is not a field, so is never compared or sent."""
    vars(connection)["_mask"] = mask
    return connection


def get_connection_fields(connection: Connection) -> "ConnectionFields":
    from dagwire.connect.fields import ConnectionFields

    texts = connection.conn_type, connection.host, connection.schema, connection.login, connection.password
    conn_type, host, schema, login, password = (text or "" for text in texts)
    mask = vars(connection).get("_mask", lambda _: None)
    return ConnectionFields(
        connection.conn_id,
        conn_type,
        host,
        schema,
        login,
        password,
        connection.port,
        connection.extra_dejson,
        mask,
        is_maskable,
    )


def parse_connection(conn_id: str, serialized: str | dict[str, Any]) -> Connection:
    """Parse `serialized`: a URI, JSON text or a dict. Errors never quote it, since it may contain a password."""
    if "://" in conn_id or conn_id.startswith("{"):
        raise InvalidValue("a Connection has no id; write it as ID=URI")
    try:
        if isinstance(serialized, dict):
            return _parse_fields(conn_id, serialized)
        if not serialized.isprintable() and any("\ud800" <= character <= "\udfff" for character in serialized):
            raise msgspec.DecodeError("it is not UTF-8")
        if serialized.lstrip().startswith("{"):
            return _parse_fields(conn_id, msgspec.json.decode(serialized, type=dict[str, Any]))
        return _parse_uri(conn_id, serialized.strip())
    except (ValueError, TypeError, RecursionError) as error:
        cause = error if isinstance(error, msgspec.MsgspecError) else "its host or port is malformed"
    raise InvalidValue(
        f"Connection {conn_id!r} cannot be read: {cause}. Write it as JSON, or as "
        "type://login:password@host:port/schema with special characters percent-encoded"
    )


def _parse_fields(conn_id: str, raw_fields: dict[str, Any]) -> Connection:
    if isinstance(uri := raw_fields.get("uri"), str):
        return _parse_uri(conn_id, uri)
    extra = raw_fields.get("extra") or None
    fields = {**raw_fields, "conn_id": conn_id, "port": raw_fields.get("port") or None}
    fields["extra"] = extra if extra is None or isinstance(extra, str) else json.dumps(extra)
    if isinstance(conn_type := raw_fields.get("conn_type"), str):
        fields["conn_type"] = "postgres" if conn_type == "postgresql" else conn_type.replace("-", "_")
    return msgspec.convert(fields, Connection, strict=False)


def _parse_uri(conn_id: str, uri: str) -> Connection:
    # The host may have a protocol of its own, as in spark://k8s://cluster:443.
    from urllib.parse import parse_qsl, unquote, urlsplit

    match = re.fullmatch(r"(?:([A-Za-z][\w+.-]*):)?//(?:([A-Za-z][\w+.-]*)://)?(.*)", uri, re.DOTALL)
    if not match:
        raise ValueError
    conn_type, protocol, remainder = match.groups()
    parts = urlsplit(f"//{remainder}")
    host = unquote(parts.hostname or "")
    if "/" in host:  # a socket's path, whose case matters
        host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    fields = {
        "conn_type": (conn_type or "").lower(),
        "host": f"{protocol.lower()}://{host}" if protocol and host else host,
        "schema": unquote(parts.path[1:]),
        "login": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
        "port": parts.port,
        "extra": query.get(_RAW_EXTRA_KEY, query),
    }
    return _parse_fields(conn_id, fields)


def _quote_component(text: str | None) -> str:
    from urllib.parse import quote

    return quote(text or "", safe="")
