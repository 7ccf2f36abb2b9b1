"""dagwire and the provider hooks must resolve each Connection to the same target."""

import asyncio
import json
import os
import sqlite3
import subprocess
from pathlib import Path
from urllib.parse import quote, unquote

import httpx
import psycopg
import pytest
import requests
import sqlalchemy
from fsspec.asyn import sync
from s3fs import S3FileSystem

from dagwire import storage_path
from dagwire.testing import Kit
from dagwire.values.connection import parse_connection
from harness.airflow import ROOT
from tests.integration.connect import observations
from tests.support.services import load_certificate_authority, run_http_mock

SPECIAL_CHARACTERS = "p@ss:w/rd?#&=+ %41'\"\\é"
DEFAULT_HEADERS = ("host", "accept", "accept-encoding", "connection", "user-agent")


def build_connections(base, **variants):
    """Return a Connection definition for each of `variants`: a URI, or fields and extras merged into `base`."""
    return {
        name: variant if isinstance(variant, str) else json.dumps(base | variant | {"extra": base.get("extra", {}) | variant.get("extra", {})})
        for name, variant in variants.items()
    }  # fmt: skip


def build_postgres_connections(server, wrong_ca):
    server.run_query(psycopg.sql.SQL('create user "o\'neil@corp" password {}').format(SPECIAL_CHARACTERS))
    server.run_query('create database "sales é@2"')
    uri = f"postgresql://admin:{quote(server.password, safe='')}@127.0.0.1:{server.port}/postgres"
    common_connections = build_connections(
        server.connection,
        plain={},
        special_characters={"login": "o'neil@corp", "password": SPECIAL_CHARACTERS, "schema": "sales é@2"},
        socket={"host": str(server.directory)},
        for_hooks={"extra": {"cursor": "dictcursor", "iam": False, "aws_conn_id": "aws_default"}},
    )
    return {
        "engine": common_connections | build_connections(server.connection, query={"extra": {"team": "data", "sqlalchemy_scheme": "postgresql+psycopg", "sqlalchemy_query": {"sslmode": "disable", "application_name": "a b"}}}),
        "postgres": common_connections | build_connections(
            server.connection,
            uri=f"{uri}?sslmode=disable&application_name=nightly+load",
            options={"extra": {"options": "-c search_path=mart,public", "keepalives_idle": 30, "connect_timeout": 5}},
            verified={"extra": {"sslmode": "verify-full", "sslrootcert": str(server.directory / "ca.pem")}},
            wrong_ca={"extra": {"sslmode": "verify-full", "sslrootcert": wrong_ca}},
            wrong_password={"password": "made-up-and-wrong"},
            hosts={"host": "127.0.0.1,127.0.0.1", "extra": {"target_session_attrs": "read-write"}},
            overridden={"port": None, "extra": {"dbname": "sales é@2", "port": server.port, "user": "o'neil@corp", "password": SPECIAL_CHARACTERS}},
        ),
    }  # fmt: skip


def build_aws_connections(s3, sts_extra, directory, ca):
    (directory / "credentials").write_text(
        "[team]\naws_access_key_id = team-key\naws_secret_access_key = team-secret\n"
    )
    (directory / "identity").write_text("made-up-identity")
    no_keys, keys = (
        {"login": None, "password": None},
        {"aws_access_key_id": "other-key", "aws_secret_access_key": SPECIAL_CHARACTERS},
    )
    web_identity_extra = {
        "assume_role_method": "assume_role_with_web_identity",
        "assume_role_with_web_identity_federation": "file",
        "assume_role_with_web_identity_token_file": str(directory / "identity"),
    }
    return build_connections(
        s3.connection,
        plain={},
        uri=f"aws://key:a%2Fb%2Bc@/?region_name=eu-west-1&endpoint_url={quote(s3.url, safe='')}",
        keys_in_extra=no_keys | {"extra": keys | {"aws_session_token": "made-up-token"}},
        login_precedence={"extra": keys},
        session_kwargs=no_keys | {"extra": {"session_kwargs": keys | {"aws_session_token": "made-up-token"}}},
        profile=no_keys | {"extra": {"profile_name": "team"}},
        ambient=no_keys,
        service_endpoint={"extra": {"service_config": {"s3": {"endpoint_url": f"{s3.url}/own", "bucket_name": "b"}}}},
        config={"extra": {"config_kwargs": {"retries": {"mode": "standard", "max_attempts": 9}, "s3": {"addressing_style": "path"}, "read_timeout": 7, "region_name": "eu-north-1"}}},
        unsigned={"extra": {"config_kwargs": {"signature_version": "unsigned"}}},
        unverified={"extra": {"verify": False}},
        custom_ca={"extra": {"verify": ca}},
        role={"extra": sts_extra},
        role_of_profile=no_keys | {"extra": sts_extra | {"profile_name": "team"}},
        external_id={"extra": sts_extra | {"assume_role_kwargs": {"ExternalId": "made-up", "DurationSeconds": 7200}}},
        web_identity=no_keys | {"extra": sts_extra | web_identity_extra | {"assume_role_kwargs": {"RoleSessionName": "pod"}}},
        **{"Role Für-Prod.1": {"extra": sts_extra}},
    )  # fmt: skip


def echo_request(request):
    headers = {name.lower(): value for name, value in request.headers.items() if name.lower() not in DEFAULT_HEADERS}
    return [request.path, headers]


class EchoRoutes(dict):
    """Routes of an HttpMock that echo each request whose path has no entry."""

    def get(self, path, default=None):
        return super().get(path, echo_request)


def build_target_connections(server):
    return build_connections(
        {"conn_type": "http"},
        target_bare=server.connection,
        target_slash={"host": f"{server.url}/"},
        target_path={"host": f"{server.url}/hooks/abc"},
        target_directory={"host": f"{server.url}/v2/"},
        target_no_scheme={"host": f"127.0.0.1:{server.port}/v2"},
        target_encoded={"host": f"{server.url}/é b/a%2Fb"},
        target_query={"host": f"{server.url}/run?code=a%2Bb==&flag"},
        target_query_slash={"host": f"{server.url}/run?prefix=a/"},
        target_query_only={"host": f"{server.url}?code=KEY"},
        target_fragment={"host": f"{server.url}/v2#section"},
    )


def build_redirect_connections(origin, other_origin):
    locations = {
        "same": "/echo",
        "slash": "/slash/",
        "other": f"{other_origin.url}/echo",
        "schemeless": f"//127.0.0.1:{other_origin.port}/echo",
        "second_hop": "/other",
        "within_other": f"{other_origin.url}/same",
        "return": f"{other_origin.url}/return",
    }
    origin.routes |= {f"/{name}": (307, "moved", {"Location": location}) for name, location in locations.items()}
    other_origin.routes["/same"] = 302, "moved", {"Location": "/echo"}
    other_origin.routes["/return"] = 302, "moved", {"Location": f"{origin.url}/echo"}
    headers = {"X-Api-Key": "made-up-key", "X-Team": "data", "Authorization": "Bearer made-up"}
    return build_connections(
        {"conn_type": "http", "extra": headers},
        **{f"redirect_{name}": {"host": f"{origin.url}/{name}"} for name in locations},
    )


def build_http_connections(mock, tls_server, ca, wrong_ca, client):
    for path in ("/echo", "/v2/echo", "http://127.0.0.1:9/echo"):
        mock.routes[path] = tls_server.routes[path] = echo_request
    mock.routes["/old/echo"] = 302, "moved", {"Location": "/echo"}
    return build_connections(
        mock.connection,
        plain={"schema": None},
        uri=f"http://me:{quote(SPECIAL_CHARACTERS, safe='')}@127.0.0.1:{mock.port}/?X-Team=data",
        basic={"login": "me@corp", "password": "p@ss:word"},
        path_in_host={"host": f"{mock.url}/v2", "port": None},
        headers={"extra": {"Authorization": "Bearer made-up", "X-Api-Key": "k", "timeout": 9, "check_response": True}},
        login_precedence={"login": "me", "password": "secret", "extra": {"Authorization": "Bearer made-up"}},
        redirected={"host": f"{mock.url}/old/", "port": None},
        not_redirected={"host": f"{mock.url}/old", "port": None, "extra": {"allow_redirects": False}},
        proxied={"port": 9, "extra": {"proxies": {"http": mock.url}}},
    ) | build_connections(
        tls_server.connection,
        custom_ca={"extra": {"verify": ca, "cert": client}},
        other_name={"extra": {"verify_ssl": ca, "cert": client}},
        unverified={"extra": {"verify": False, "cert": client}},
        wrong_ca={"extra": {"verify": wrong_ca, "cert": client}},
        unknown_ca={"extra": {"cert": client}},
    )


def build_sqlite_connections(directory):
    for name in ("a.db", "é b.db", "a?#%.db"):
        sqlite3.connect(directory / name).execute("create table t(a)")
    return build_connections(
        {"conn_type": "sqlite"},
        host={"host": str(directory / "a.db")},
        special_characters={"host": str(directory / "é b.db")},
        uri=f"sqlite://{directory}/a.db",
        read_only={"host": str(directory / "é b.db"), "extra": {"mode": "ro"}},
        memory={"host": ":memory:"},
        query_in_host={"host": f"{directory}/a.db?mode=ro"},
        parameters_in_host={"host": f"{directory}/é b.db?cache=private&mode=r%6F"},
        slash_before_query={"host": f"{directory}/a.db/?mode=ro"},
        empty_query={"host": f"{directory}/a.db?"},
        fragment={"host": f"{directory}/a.db#main"},
        encoded={"host": f"{directory}/a%3F%23%25.db"},
        encoded_read_only={"host": f"{directory}/a%3F%23%25.db?mode=ro"},
        authority={"host": f"//localhost{directory}/a.db"},
        file_in_schema={"host": str(directory), "schema": "a.db?mode=ro"},
        uri_with_query=f"sqlite://{directory}/a.db?mode=ro",
        shared_memory={"host": ":memory:?cache=shared"},
    )


MYSQL = build_connections(
    {
        "conn_type": "mysql",
        "host": "127.0.0.1",
        "port": 3307,
        "login": "me@corp",
        "password": SPECIAL_CHARACTERS,
        "schema": "shop",
    },
    plain={},
    defaults={"host": None, "port": None, "password": None},
    socket={"extra": {"unix_socket": "/run/my sql.sock", "charset": "utf8mb4"}},
    tls={"extra": {"ssl": {"ca": "/ca.pem", "cert": "/c.pem", "key": "/k.pem"}, "ssl_mode": "VERIFY_IDENTITY"}},
    tls_as_text="mysql://me:pw@127.0.0.1/shop?ssl=%7B%22ca%22%3A+%22%2Fca.pem%22%7D",
    connector={"extra": {"client": "mysql-connector-python", "ssl_ca": "/ca.pem", "ssl_verify_cert": True}},
)
GENERIC = build_connections(
    {"host": "127.0.0.1", "port": 1521, "login": "me@corp", "password": SPECIAL_CHARACTERS, "schema": "shop"},
    plain={"conn_type": "oracle+oracledb"},
    extra={"conn_type": "trino+rest", "extra": {"source": "nightly load"}},
    with_driver="mssql+pyodbc://me:pw@127.0.0.1/shop?driver=ODBC+Driver+18&Encrypt=yes",
)
SERVER_FIELDS = {"host": "127.0.0.1", "port": 1433, "login": "me@corp", "password": "p@ss:w/rd?#é", "schema": "shop"}
FIELD_VARIANTS = {
    "plain": {},
    "no_port": {"port": None},
    "no_password": {"password": None},
    "no_user": {"login": None, "password": None},
    "no_schema": {"schema": None},
    "special_fields": {"login": "CORP\\o'neil:é", "schema": "sales_é@2"},
}
SNOWFLAKE_EXTRA = {"account": "org-account", "database": "SALES", "role": "LOADER"}
URL_VARIANTS = {
    "postgres": {"special_password": {"password": SPECIAL_CHARACTERS}, "ipv6": {"host": "::1"}, "scheme": {"extra": {"sqlalchemy_scheme": "postgresql+psycopg2"}}},
    "mysql": {"no_host": {"host": None}, "client": {"extra": {"client": "pymysql", "charset": "utf8mb4"}}},
    "mssql": {
        "special_password": {"password": SPECIAL_CHARACTERS},
        "no_host": {"host": None, "port": None},
        "instance": {"host": "127.0.0.1\\SQLEXPRESS", "port": None},
        "extras": {"extra": {"encryption": "require", "appname": "nightly load", "tds_version": "7.4"}},
        "scheme": {"extra": {"SQLAlchemy_Scheme": "mssql+pyodbc", "driver": "ODBC Driver 18", "Encrypt": "yes"}},
        "pymssql": {"extra": {"dbapi_driver": "pymssql"}},
        "mssql_python": {"extra": {"DBAPI_Driver": "MSSQL_Python", "Encrypt": "yes", "placeholder": "?", "APP": "", "PacketSize": 512}},
    },
    "snowflake": {
        "special_password": {"password": SPECIAL_CHARACTERS.replace("%", "")},
        "no_host": {"host": None, "port": None},
        "no_database": {"schema": None, "extra": {"database": ""}},
        "region": {"extra": {"region": "eu-west-1.aws", "warehouse": "LOAD WH&1", "database": "a/b é"}},
        "form": {"extra": {"insecure_mode": False, "private_key_file": "", "proxy_port": None, "authenticator": " "}},
        "ignored": {"extra": {"insecure_mode": True, "client_request_mfa_token": True, "ocsp_fail_open": True, "team": "data"}},
        "legacy_prefix": {"extra": {"extra__snowflake__warehouse": "LOAD"}},
        "extra_host": {"extra": {"host": "127.0.0.1", "region": "eu-west-1"}},
        "extra_host_port": {"extra": {"host": "127.0.0.1", "port": "8443"}},
        "extra_port": {"extra": {"port": 8443}},
        "authenticator": {"extra": {"authenticator": "username_password_mfa"}},
        "access_token": {"extra": {"authenticator": "PROGRAMMATIC_ACCESS_TOKEN"}},
        "workload_identity": {"password": None, "extra": {"authenticator": "WORKLOAD_IDENTITY", "workload_identity_provider": "OIDC", "token": "made-up"}},
    },
}  # fmt: skip
URLS = build_connections(
    SERVER_FIELDS,
    **{
        f"{conn_type}_{name}": fields | {"conn_type": conn_type, "extra": (SNOWFLAKE_EXTRA if conn_type == "snowflake" else {}) | fields.get("extra", {})}
        for conn_type, variants in URL_VARIANTS.items()
        for name, fields in (FIELD_VARIANTS | variants).items()
    },
    mssql_uri="mssql://me:pw@127.0.0.1:1433/shop?charset=utf8",
    snowflake_uri="snowflake://me:pw@/PUBLIC?account=org-account&database=SALES&warehouse=LOAD",
)  # fmt: skip


@pytest.fixture(scope="module")
def hook_results(postgres, s3, sts_extra, http_mock, tmp_path_factory):
    """Lists of (Connection, hook result) tuples, by hook type."""
    directory, bucket = tmp_path_factory.mktemp("hooks"), s3.create_bucket()
    ca, wrong_ca, client = (str(directory / name) for name in ("ca.pem", "wrong.pem", "client.pem"))
    load_certificate_authority().cert_pem.write_to_path(ca)
    type(load_certificate_authority())().cert_pem.write_to_path(wrong_ca)
    load_certificate_authority().issue_cert("client").private_key_and_cert_chain_pem.write_to_path(client)
    with run_http_mock(mutual_tls=True) as tls_server, run_http_mock() as origin, pytest.MonkeyPatch.context() as patch:
        origin.routes = EchoRoutes()
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(directory / "credentials"))
        patch.setenv("AWS_ACCESS_KEY_ID", "workers-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "workers-secret")
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            patch.delenv(name, raising=False)
        variants = build_postgres_connections(postgres, wrong_ca) | {
            "mysql": MYSQL,
            "generic": GENERIC,
            "sqlite": build_sqlite_connections(directory),
            "url": URLS,
            "target": build_target_connections(origin),
            "redirect": build_redirect_connections(origin, http_mock),
        }
        variants |= {
            "aws": build_aws_connections(s3, sts_extra, directory, ca),
            "http": build_http_connections(http_mock, tls_server, ca, wrong_ca, client),
        }
        variants["storage"] = {name: variants["aws"][name] for name in ("plain", "profile", "role")}
        process = subprocess.run(
            [ROOT / ".venv-hooks/bin/python", Path(__file__).with_name("query_hooks.py"), directory / "results.json", bucket],
            input=json.dumps(variants), env=os.environ | {"AIRFLOW_HOME": str(directory)}, capture_output=True, text=True,
        )  # fmt: skip
        assert process.returncode == 0, process.stderr[-5000:]
        results = json.loads((directory / "results.json").read_text())
        yield {
            kind: [
                (parse_connection(name, definition), results[kind][name]) for name, definition in variants[kind].items()
            ]
            for kind in variants
        }


def assert_matches_hooks(expected_results, get_actual):
    assert {connection.conn_id: get_actual(connection) for connection, _ in expected_results} == {
        connection.conn_id: expected for connection, expected in expected_results
    }


def list_rejected_conn_ids(expected_results):
    return [connection.conn_id for connection, expected in expected_results if expected == "rejected"]


def test_dsn_opens_the_same_session_as_postgreshook(hook_results):
    assert_matches_hooks(
        hook_results["postgres"],
        lambda connection: observations.describe_postgres_session(lambda: psycopg.connect(connection.dsn())),
    )
    assert list_rejected_conn_ids(hook_results["postgres"]) == ["wrong_ca", "wrong_password"]


def test_engine_matches_the_hooks_engine_and_also_applies_the_extras(hook_results):
    assert_matches_hooks(
        hook_results["engine"],
        lambda connection: observations.describe_engine(sqlalchemy.create_engine(connection.sqlalchemy_url())),
    )

    def describe_engine_session(connection):
        engine = sqlalchemy.create_engine(connection.sqlalchemy_url())
        _, arguments = engine.dialect.create_connect_args(engine.url)
        return observations.describe_postgres_session(lambda: psycopg.connect(**arguments))

    assert_matches_hooks(hook_results["postgres"], describe_engine_session)


def test_mysql_driver_arguments_match_mysqlhook(hook_results):
    def normalize_arguments(arguments):
        names = {"passwd": "password", "db": "database"}
        return {"port": 3306} | {names.get(name, name): value for name, value in arguments.items() if value}

    def get_driver_arguments(connection):
        url = sqlalchemy.make_url(connection.sqlalchemy_url())
        return normalize_arguments(url.get_dialect()().create_connect_args(url)[1] | {"buffered": None})

    assert_matches_hooks(
        [(connection, normalize_arguments(expected)) for connection, expected in hook_results["mysql"]],
        get_driver_arguments,
    )


def test_sqlite_dsn_and_url_open_the_same_file_as_sqlitehook(hook_results):
    assert_matches_hooks(
        hook_results["sqlite"],
        lambda connection: observations.describe_sqlite_database(sqlite3.connect(connection.dsn(), uri=True)),
    )
    assert_matches_hooks(
        hook_results["sqlite"],
        lambda connection: observations.describe_sqlite_database(
            sqlalchemy.create_engine(connection.sqlalchemy_url()).raw_connection()
        ),
    )


def test_url_matches_dbapihook_if_conn_type_includes_a_driver(hook_results):
    expected_results = [(connection, sqlalchemy.make_url(expected)) for connection, expected in hook_results["generic"]]
    assert_matches_hooks(expected_results, lambda connection: sqlalchemy.make_url(connection.sqlalchemy_url()))


def test_sqlalchemy_url_matches_the_provider_hook_uri(hook_results):
    def parse_url(text):
        url = sqlalchemy.make_url(text)
        # MsSqlHook percent-encodes the backslash of a named instance, which SQLAlchemy does not decode.
        return [url.drivername, url.username, url.password, unquote(url.host or ""), url.port, url.database, url.query]

    expected = [(connection, parse_url(uri)) for connection, uri in hook_results["url"]]
    assert_matches_hooks(expected, lambda connection: parse_url(connection.sqlalchemy_url()))


def test_boto3_client_configuration_matches_s3hook(hook_results):
    assert_matches_hooks(
        hook_results["aws"], lambda connection: observations.describe_aws_client(connection.aws_client("s3"))
    )
    assert sum(str(expected["credentials"]).count("ASIA") for _, expected in hook_results["aws"]) == 5


def test_storage_path_client_configuration_matches_s3hook(hook_results):
    S3FileSystem.clear_instance_cache()  # other tests cached instances with a different environment

    def describe_s3fs_client(connection):
        filesystems = []
        Kit(connections={connection.conn_id: connection}).call(
            lambda: filesystems.append(storage_path("s3://b/k", connection.conn_id).fs)
        )
        (fs,) = filesystems
        credentials = fs.s3._get_credentials()
        keys = credentials and list(sync(fs.loop, credentials.get_frozen_credentials))[:3]
        return [fs.s3.meta.endpoint_url, fs.s3.meta.region_name, fs.s3._endpoint.http_session._verify, keys]

    names = ("endpoint", "region", "verify", "credentials")
    assert_matches_hooks(
        [(connection, [expected[name] for name in names]) for connection, expected in hook_results["aws"]],
        describe_s3fs_client,
    )


def test_storage_path_reads_a_file_written_by_objectstoragepath(hook_results):
    for connection, path in hook_results["storage"]:
        result = Kit(connections={connection.conn_id: connection}).call(
            lambda url: storage_path(url).read_text(), f"s3://{connection.conn_id}@{path}"
        )
        assert result.value == connection.conn_id


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_httpx_and_requests_send_the_same_request_as_httphook(hook_results):
    def request_echo_with_httpx(connection):
        with httpx.Client(**connection.http_options()) as client:
            return client.get("echo")

    assert_matches_hooks(
        hook_results["http"],
        lambda connection: observations.describe_http_response(lambda: request_echo_with_httpx(connection)),
    )
    assert_matches_hooks(
        hook_results["http"],
        lambda connection: observations.describe_http_response(
            lambda: requests.get(**connection.http_options("requests", "echo"))
        ),
    )
    assert list_rejected_conn_ids(hook_results["http"]) == ["wrong_ca", "unknown_ca"]
    assert all(expected == "rejected" or expected[0] in (200, 302) for _, expected in hook_results["http"])


def send_httpx_request(options, endpoint="", params=None):
    with httpx.Client(**options | {"verify": False}) as client:  # loading the CA bundle is slow, and no server has TLS
        return client.get(endpoint, params=params).json()


def test_request_target_matches_httphook(hook_results):
    def get_requests_targets(connection):
        return [
            requests.get(**connection.http_options("requests", endpoint), params=params).json()[0]
            for endpoint, params in observations.HTTP_CALLS
        ]

    def get_httpx_targets(connection):
        return [
            send_httpx_request(connection.http_options("httpx", endpoint), "", params)[0]
            for endpoint, params in observations.HTTP_CALLS
        ]

    assert_matches_hooks(hook_results["target"], get_requests_targets)
    assert_matches_hooks(hook_results["target"], get_httpx_targets)


@pytest.mark.parametrize("endpoint", ["orders", "orders/", "orders?since=5"])
def test_httpx_client_resolves_a_relative_url_like_httphook(hook_results, endpoint):
    index = observations.HTTP_CALLS.index((endpoint, None))
    expected = [
        (connection, targets[index]) for connection, targets in hook_results["target"] if "#" not in connection.host
    ]
    assert_matches_hooks(expected, lambda connection: send_httpx_request(connection.http_options(), endpoint)[0])


def test_redirected_request_headers_match_httpasynchook(hook_results):
    async def send_async_request(connection):
        async with httpx.AsyncClient(**connection.http_options() | {"verify": False}) as client:
            return (await client.get("")).json()

    expected_results = hook_results["redirect"]
    assert_matches_hooks(expected_results, lambda connection: send_httpx_request(connection.http_options()))
    assert_matches_hooks(expected_results, lambda connection: asyncio.run(send_async_request(connection)))
    assert_matches_hooks(
        expected_results, lambda connection: requests.get(**connection.http_options("requests")).json()
    )
    ids_with_key = [connection.conn_id for connection, (_, headers) in expected_results if "x-api-key" in headers]
    assert ids_with_key == ["redirect_same", "redirect_slash", "redirect_return"]
