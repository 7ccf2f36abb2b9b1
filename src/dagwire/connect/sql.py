"""Database URLs for SQLAlchemy and for DB-API drivers."""

import os
import re
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlencode

from msgspec.structs import replace

from dagwire.connect.fields import ConnectionFields, is_security_related, is_set, parse_flag

# The Connection types whose hook's URL is implemented, and "generic", which has no hook.
_SUPPORTED_TYPES = ("postgres", "postgresql", "mysql", "sqlite", "mssql", "snowflake", "generic")
_LIBPQ_PARAMETERS = frozenset(
    """
    application_name channel_binding client_encoding connect_timeout dbname fallback_application_name gssdelegation
    gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval krbsrvname
    load_balance_hosts max_protocol_version min_protocol_version oauth_client_id oauth_client_secret oauth_issuer
    oauth_scope options passfile password port replication require_auth requirepeer scram_client_key scram_server_key
    service ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir
    sslkey sslkeylogfile sslmode sslnegotiation sslpassword sslrootcert sslsni target_session_attrs tcp_user_timeout
    user
    """.split()
)
# Besides `cursor`, these matter only together with `iam`, which is rejected.
_HOOK_ONLY_EXTRAS = frozenset(
    "cursor iam aws_conn_id azure_conn_id redshift redshift-serverless cluster-identifier workgroup-name".split()
)
_MYSQL_DRIVERS = {"mysqlclient": "", "mysql-connector-python": "mysqlconnector", "pymysql": "pymysql"}
_MYSQL_TLS_OPTIONS = frozenset(["ssl_ca", "ssl_capath", "ssl_cert", "ssl_cipher", "ssl_key"])
# The security options that each driver applies when SQLAlchemy passes them from the URL.
_MYSQL_SECURITY_OPTIONS = {
    "mysqldb": _MYSQL_TLS_OPTIONS | {"ssl_mode", "auth_plugin"},
    "pymysql": _MYSQL_TLS_OPTIONS | {"ssl_check_hostname"},
    "mysqlconnector": _MYSQL_TLS_OPTIONS - {"ssl_capath"}
    | {"ssl_verify_cert", "ssl_verify_identity", "ssl_disabled", "auth_plugin"},
}
_MSSQL_DRIVERS = {"pymssql": "pymssql", "mssql_python": "mssqlpython"}
_MSSQL_HOOK_EXTRAS = frozenset(
    """
    dbapi_driver dialect escape_column_names escape_word_format insert_statement_format placeholder
    replace_statement_format sqlalchemy_scheme
    """.split()
)
_SNOWFLAKE_PREFIX = "extra__snowflake__"
_SNOWFLAKE_EXTRAS = ("account", "region", "role", "warehouse", "port", "grant_type", "workload_identity_provider")
_WORKLOAD_IDENTITY_EXTRAS = ("token", "token_file_path")
# SnowflakeHook omits these from its URL too, and the session is no less secure without them.
_SNOWFLAKE_IGNORED_EXTRAS = ("insecure_mode", "client_request_mfa_token", "client_store_temporary_credential")
_SNOWFLAKE_HINT = (
    "A URL cannot hold it: add apache-airflow-providers-snowflake to the dependencies and use SnowflakeHook"
)
_SQLITE_URI_PREFIX = re.compile(r"^(file:)?(//(localhost)?(?=/))?")
SQLALCHEMY_EXTRAS = frozenset(["sqlalchemy_scheme", "sqlalchemy_query"])
_SECRET_PARAMETER = re.compile("pwd|odbc_connect|scram_.*_key", re.IGNORECASE)  # Airflow masks the usual names
_MIN_TOKEN_LENGTH = 20  # a login of this length may be an access token

quote_component = partial(quote, safe="")


def build_sqlalchemy_url(connection: ConnectionFields, driver: str | None) -> str:
    dialect, default_driver = _get_dialect_and_driver(connection)
    driver, query = driver or default_driver, connection.get_extra_object("sqlalchemy_query")
    if connection.conn_type == "snowflake":
        return _build_snowflake_url(connection, build_scheme(connection, dialect, driver), query)
    if dialect == "sqlite":
        return _build_sqlite_url(connection, build_scheme(connection, dialect, driver), query)
    if dialect == "postgresql":
        connection, options = _extract_postgres_options(connection)
        connection.check_security_keys(options, _LIBPQ_PARAMETERS)
        driver = driver or "psycopg"
        options = {name: value for name, value in options.items() if name in _LIBPQ_PARAMETERS}
    elif dialect == "mysql":
        connection, options = _extract_mysql_options(connection)
        if (client := connection.extra.get("client") or "mysqlclient") not in _MYSQL_DRIVERS:
            connection.reject_extras(["client"], f"Set it to one of {', '.join(_MYSQL_DRIVERS)}")
        driver = driver or _MYSQL_DRIVERS[client]
        hint = "Spell it as this driver does, or choose another with driver="
        connection.check_security_keys(options, _MYSQL_SECURITY_OPTIONS.get(driver or "mysqldb", ()), hint)
    elif connection.conn_type == "mssql":
        options = _get_mssql_options(connection, driver)
    else:
        options = _get_generic_options(connection)
    # SQLAlchemy before 2.1 does not unquote a database's name, so only the URL's delimiters are quoted.
    database = quote_characters(connection.schema, "%?@")
    return build_url(connection, build_scheme(connection, dialect, driver), database, options | query)


def build_dsn(connection: ConnectionFields) -> str:
    (dialect, _), query = _get_dialect_and_driver(connection), connection.get_extra_object("sqlalchemy_query")
    security_options = {name: value for name, value in query.items() if is_security_related(name)}
    if connection.conn_type == "mssql":
        connection.raise_error(
            "has the type 'mssql', whose drivers take no URL. Use sqlalchemy_url(), or MsSqlHook.get_conn()"
        )
    if connection.conn_type == "snowflake":
        return _build_snowflake_url(connection, build_scheme(connection, dialect, ""), security_options)
    if dialect == "sqlite":
        return _build_sqlite_dsn(connection, security_options)
    if dialect == "postgresql":
        connection, options = _extract_postgres_options(connection)
        options = security_options | options
        hint = "It is no parameter of libpq: remove it, and set it in your code"
        connection.reject_extras(options.keys() - _LIBPQ_PARAMETERS, hint)
    elif dialect == "mysql":
        connection, options = _extract_mysql_options(connection)
        hint = "MySQL's clients share no spelling for it: use sqlalchemy_url()"
        connection.reject_extras((security_options | options).keys() - {"charset"}, hint)
    else:
        options = security_options | _get_generic_options(connection)
    return build_url(connection, build_scheme(connection, dialect, ""), quote_component(connection.schema), options)


def _get_dialect_and_driver(connection: ConnectionFields) -> tuple[str, str]:
    # A type with a driver, such as "mssql+pyodbc", is the scheme of a SQLAlchemy URL and has no hook.
    if connection.conn_type and connection.conn_type not in _SUPPORTED_TYPES and "+" not in connection.conn_type:
        connection.raise_error(
            f"has the type {connection.conn_type!r}, for which dagwire builds no URL. Add its provider to the "
            "project's dependencies and use its hook: "
            f"airflow.sdk.BaseHook.get_hook({connection.conn_id!r}).get_uri(). "
            "If it has no hook, set the type to 'generic' and the extra 'sqlalchemy_scheme' to dialect+driver"
        )
    if parse_flag(connection.extra.get("iam")):
        connection.reject_extras(["iam"])
    is_mssql = connection.conn_type == "mssql"
    scheme = _get_mssql_scheme(connection) if is_mssql else connection.extra.get("sqlalchemy_scheme")
    dialect, _, driver = str(scheme or connection.conn_type).partition("+")
    return "postgresql" if dialect == "postgres" else dialect, driver


def _get_mssql_scheme(connection: ConnectionFields) -> str:
    extra = {name.lower(): value for name, value in connection.extra.items()}
    if not (driver := _MSSQL_DRIVERS.get(str(extra.get("dbapi_driver") or "pymssql").lower())):
        connection.reject_extras(["dbapi_driver"], f"Set it to one of {', '.join(_MSSQL_DRIVERS)}")
    return str(extra.get("sqlalchemy_scheme") or f"mssql+{driver}")


def _get_mssql_options(connection: ConnectionFields, driver: str) -> dict[str, Any]:
    # pymssql would receive False as the string "False", which is true. Each of its flags defaults to False.
    return {
        name: value
        for name, value in get_driver_options(connection).items()
        if name.lower() not in _MSSQL_HOOK_EXTRAS and not (value is False and driver == "pymssql")
    }


def _extract_postgres_options(connection: ConnectionFields) -> tuple[ConnectionFields, dict[str, Any]]:
    """Return an updated `connection` and its libpq options. As in PostgresHook, the extra overrides the fields."""
    options = get_driver_options(connection, _HOOK_ONLY_EXTRAS)
    fields = {"login": "user", "password": "password", "schema": "dbname", "host": "host"}
    overrides = {field: str(options.pop(name)) for field, name in fields.items() if name in options}
    connection = replace(connection, **overrides)
    if "port" in options or not connection.host or re.search("[,/@]", connection.host):  # several hosts, or a socket
        port = str(options.get("port") or connection.port or "")
        ports = ",".join([port] * len(connection.host.split(","))) if port.isdigit() else port
        options |= {name: value for name, value in (("host", connection.host), ("port", ports)) if value}
        connection = replace(connection, host="", port=None)
    return connection, options


def _extract_mysql_options(connection: ConnectionFields) -> tuple[ConnectionFields, dict[str, Any]]:
    options = get_driver_options(connection, _HOOK_ONLY_EXTRAS | {"client", "ssl"})
    options = {name: value for name, value in options.items() if parse_flag(value)}
    tls_options = {f"ssl_{name}": value for name, value in connection.get_extra_object("ssl").items()}
    return replace(connection, host=connection.host or "localhost"), options | tls_options


def _get_generic_options(connection: ConnectionFields) -> dict[str, Any]:
    options = get_driver_options(connection)
    if "+" not in connection.conn_type:  # otherwise it is a SQLAlchemy URL, which no hook reads
        hint = "If the driver takes it under that name, move it into 'sqlalchemy_query'"
        connection.check_security_keys(options, (), hint)
    return options


def _build_sqlite_url(connection: ConnectionFields, scheme: str, query: dict[str, Any]) -> str:
    path, options = _parse_sqlite_location(connection)
    if options:
        path, query = _build_file_uri(path), options | query | {"uri": "true"}
    return f"{scheme}:///{quote_characters(path, '%?')}{build_query(connection, query)}"


def _build_sqlite_dsn(connection: ConnectionFields, query: dict[str, Any]) -> str:
    path, options = _parse_sqlite_location(connection)
    options = query | options
    return _build_file_uri(path) + build_query(connection, options) if options else path


def _parse_sqlite_location(connection: ConnectionFields) -> tuple[str, dict[str, Any]]:
    """Return the database path and the SQLite URI parameters of `connection`.

    SqliteHook opens the host and schema as a `file:` URI, so `?`, `#` and `%` have their URI meanings there.
    """
    options = get_driver_options(connection)
    connection.check_security_keys(options, ())
    location = connection.host + (f"/{connection.schema.lstrip('/')}" if connection.schema else "")
    path, _, query = _SQLITE_URI_PREFIX.sub("", location).partition("#")[0].replace("/?", "?").partition("?")
    if not path:
        connection.raise_error("names no file. Put the database's path in its host")
    pairs = (parameter.partition("=") for parameter in query.split("&") if parameter)
    return unquote(path), {unquote(name): unquote(value) for name, _, value in pairs} | options


def _build_file_uri(path: str) -> str:
    # Without the empty authority, SQLite would parse the first segment of `//data/a.db` as a host.
    return f"file:{'//' if path.startswith('//') else ''}{quote_characters(path, '%?#')}"


def _build_snowflake_url(connection: ConnectionFields, scheme: str, query: dict[str, Any]) -> str:
    """Return the URL that SnowflakeHook builds for `connection`, with `scheme` and the parameters in `query`."""
    extra = connection.strip_extra_prefix(_SNOWFLAKE_PREFIX).extra
    parameters = _get_snowflake_parameters(connection, extra)
    if "account" not in parameters:
        connection.raise_error(
            "has no 'account' in its extra. Set it there: SnowflakeHook does not read the host field"
        )
    if connection.schema and "database" not in extra:
        connection.raise_error("has a schema but no 'database' in its extra. Set 'database', or clear the schema")
    if host := extra.get("host"):
        if not (port := str(parameters.pop("port", 443))).isdecimal():
            connection.raise_error("has a 'port' in its extra that is not an integer")
        address = build_address(replace(connection, host=str(host), port=int(port)))
    else:
        address = ".".join(str(parameters.pop(name)) for name in ("account", "region") if name in parameters)
        if not re.fullmatch(r"[\w.-]+", address, re.ASCII):
            connection.raise_error(
                "has an invalid 'account' or 'region' in its extra. Use only letters, digits and . _ -"
            )
    # The hook leaves % unencoded, which corrupts a password that contains an escape such as %41.
    user_info = f"{quote_component(connection.login)}:{quote_characters(connection.password, '[]?#:@/%')}"
    _mask_user_info(connection, user_info)
    path = "/".join(quote_component(str(name)) for name in (extra.get("database"), connection.schema) if name)
    return f"{scheme}://{user_info}@{address}/{path}{build_query(connection, dict(sorted(parameters.items())) | query)}"


def _get_snowflake_parameters(connection: ConnectionFields, extra: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters in `extra` that SnowflakeHook puts in its URL. Reject those that a URL cannot contain."""
    names = _SNOWFLAKE_EXTRAS + (_WORKLOAD_IDENTITY_EXTRAS if "workload_identity_provider" in extra else ())
    supported_names = (*names, *_SNOWFLAKE_IGNORED_EXTRAS, "authenticator", "host", "ocsp_fail_open")
    connection.check_security_keys(extra, supported_names, _SNOWFLAKE_HINT)
    authenticator = str(extra.get("authenticator", "")).strip() or "snowflake"
    requires_hook = {
        "authenticator": authenticator.lower() == "oauth",
        "json_result_force_utf8_decoding": parse_flag(extra.get("json_result_force_utf8_decoding")),
        "ocsp_fail_open": parse_flag(extra.get("ocsp_fail_open", True)) is not True,
        "session_parameters": "session_parameters" in extra,
    }
    connection.reject_extras(filter(requires_hook.get, requires_hook), _SNOWFLAKE_HINT)
    application = os.environ.get("AIRFLOW_SNOWFLAKE_PARTNER", "AIRFLOW")
    parameters = {name: extra.get(name) for name in names} | {"application": application}
    parameters["authenticator"] = authenticator
    if authenticator.lower() == "programmatic_access_token":
        parameters |= {"authenticator": authenticator.lower(), "token": connection.password}
    return {name: value for name, value in parameters.items() if value}


def get_driver_options(connection: ConnectionFields, excluded: frozenset[str] = frozenset()) -> dict[str, Any]:
    """Return the non-empty extras of `connection`, except `excluded` and `SQLALCHEMY_EXTRAS`."""
    excluded |= SQLALCHEMY_EXTRAS
    return {name: value for name, value in connection.extra.items() if is_set(value) and name not in excluded}


def build_scheme(connection: ConnectionFields, dialect: str, driver: str) -> str:
    scheme = f"{dialect}+{driver}" if driver else dialect
    if not re.fullmatch(r"\w+(\+\w+)?", scheme) or dialect == "generic":
        connection.raise_error(
            "names no kind of database. Set its type, or 'sqlalchemy_scheme' in its extra, as dialect+driver"
        )
    return scheme


def _mask_user_info(connection: ConnectionFields, user_info: str) -> None:
    """Mask the password in `user_info`, a percent-encoded `login:password`.

    The login is included only if the password is too short to be masked alone, or if the login may be a token.
    Airflow recompiles all its patterns for each new one, and the password's patterns are usually registered already.
    """
    if connection.password:
        includes_login = not connection.is_maskable(connection.password) or len(connection.login) >= _MIN_TOKEN_LENGTH
        connection.mask_secrets([user_info if includes_login else user_info.partition(":")[2]])


def build_url(connection: ConnectionFields, scheme: str, database: str, options: dict[str, Any]) -> str:
    """Return the URL of `connection`, and mask its secrets. `database` must already be percent-encoded."""
    user = quote_component(connection.login)
    if connection.password:
        user += f":{quote_component(connection.password)}"
        _mask_user_info(connection, user)
    connection.mask_secrets([str(value) for name, value in options.items() if _SECRET_PARAMETER.search(name)])
    path = f"/{database}" if database else ""
    return f"{scheme}://{user}{'@' if user else ''}{build_address(connection)}{path}{build_query(connection, options)}"


def build_address(connection: ConnectionFields) -> str:
    host = connection.host.strip("[]")
    if not re.fullmatch(r"[\w.\\-]*|[\da-fA-F.]*:[\da-fA-F.]*:[\da-fA-F:.]*", host):
        connection.raise_error(
            "has more than a name or an address as its host. Put the rest in the port, schema and extra"
        )
    return (f"[{host}]" if ":" in host else host) + (f":{connection.port}" if connection.port else "")


def build_query(connection: ConnectionFields, options: dict[str, Any]) -> str:
    object_names = [name for name, value in options.items() if isinstance(value, dict)]
    connection.reject_extras(object_names, "A URL holds only text")
    # libpq does not read + as a space.
    return "?" + urlencode(options, doseq=True, quote_via=quote) if options else ""


def quote_characters(text: str, characters: str) -> str:
    """Percent-encode only `characters` in `text`."""
    return "".join(quote_component(character) if character in characters else character for character in text)
