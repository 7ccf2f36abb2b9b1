"""Rejected extras, and intentional differences from the provider hooks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import make_url

from dagwire import Connection, InvalidValue
from dagwire.connect.aws import build_s3fs_options
from dagwire.connect.gcs import build_gcsfs_options
from dagwire.values.connection import get_connection_fields

SECRET = "made-up-value"
CALLS = {
    "dsn": Connection.dsn,
    "url": Connection.sqlalchemy_url,
    "httpx": Connection.http_options,
    "requests": lambda connection: connection.http_options("requests"),
    "boto3": lambda connection: connection.aws_client("s3"),
    "s3fs": lambda connection: build_s3fs_options(get_connection_fields(connection)),
    "gcsfs": lambda connection: build_gcsfs_options(get_connection_fields(connection)),
}
REJECTED_EXTRAS = [
    ("postgres", "dsn url", {"iam": True}, "iam"),
    ("postgres", "dsn url", {"ssl_mode": SECRET}, "ssl_mode"),
    ("postgres", "dsn", {"autocommit": True}, "autocommit"),
    ("postgres", "dsn url", {"sqlalchemy_query": SECRET}, "sqlalchemy_query"),
    ("mysql", "dsn url", {"iam": "true"}, "iam"),
    ("mysql", "dsn", {"ssl": {"ca": SECRET}}, "ssl_ca"),
    ("mysql", "dsn url", {"ssl": True}, "ssl"),
    ("mysql", "url", {"client": "pymysql", "ssl_mode": SECRET}, "ssl_mode"),
    ("mysql", "url", {"client": SECRET}, "client"),
    ("sqlite", "dsn url", {"key": SECRET}, "key"),
    ("snowflake", "dsn url", {"private_key_content": SECRET}, "private_key_content"),
    ("snowflake", "dsn url", {"role": SECRET}, "no 'account'"),
    ("snowflake", "url", {"account": f"{SECRET}/"}, "invalid 'account'"),
    ("snowflake", "url", {"account": "a", "host": "127.0.0.1", "port": SECRET}, "'port'"),
    ("snowflake", "url", {"account": "a", "authenticator": "OAuth"}, "authenticator.*SnowflakeHook"),
    ("snowflake", "url", {"account": "a", "extra__snowflake__refresh_token": SECRET}, "refresh_token"),
    ("snowflake", "url", {"account": "a", "session_parameters": {"TIMEZONE": SECRET}}, "session_parameters"),
    ("snowflake", "url", {"account": "a", "ocsp_fail_open": False}, "ocsp_fail_open"),
    ("snowflake", "url", {"account": "a", "proxy_host": SECRET}, "proxy_host"),
    ("mssql", "dsn", {}, "sqlalchemy_url"),
    ("mssql", "url", {"dbapi_driver": SECRET}, "dbapi_driver"),
    ("trino+rest", "dsn url", {"session": {"a": SECRET}}, "session"),
    ("oracle", "dsn url", {"service_name": SECRET}, "'oracle'.*get_hook"),
    ("odbc", "dsn url", {"sqlalchemy_scheme": "mssql+pyodbc"}, "'odbc'.*get_hook"),
    ("redshift", "dsn url", {"sqlalchemy_scheme": "postgresql"}, "'redshift'.*get_hook"),
    ("google_cloud_platform", "gcsfs", {"keyfile_dict": {"private_key": SECRET}}, "key in 'keyfile_dict'"),
    ("http", "httpx requests", {"ssl_verify": SECRET}, "ssl_verify"),
    ("http", "httpx requests", {"auth_type": SECRET}, "auth_type"),
    ("http", "httpx requests", {"srv_lookup": "true"}, "srv_lookup"),
    ("http", "httpx requests", {"headers": {"a": SECRET}}, "headers"),
    ("http", "httpx requests", {"X-Token": f"{SECRET}\r\n"}, "X-Token"),
    ("http", "httpx requests", {"timeout": SECRET}, "timeout"),
    ("http", "requests", {"trust_env": False}, "trust_env"),
    ("aws", "boto3 s3fs", {"role_arn": SECRET, "assume_role_method": "assume_role_with_saml"}, "assume_role_method"),
    ("aws", "boto3 s3fs", {"role_arn": SECRET, "assume_role_method": "assume_role_with_web_identity", "assume_role_with_web_identity_federation": "google"}, "federation"),
    ("aws", "boto3 s3fs", {"aws_iam_role": SECRET, "external_id": SECRET}, "'aws_iam_role', 'external_id'"),
    ("aws", "boto3 s3fs", {"host": SECRET}, "host"),
    ("aws", "boto3 s3fs", {"session_kwargs": {"profile_name": SECRET}}, "profile_name"),
    ("aws", "boto3 s3fs", {"service_config": {"s3": {"signer": SECRET}}}, "signer"),
    ("aws", "boto3 s3fs", {"aws_secret_access_key": SECRET}, "part of an access key"),
    ("aws", "boto3 s3fs", {"config_kwargs": {"retry": SECRET}}, "retry"),
    ("google_cloud_platform", "gcsfs", {"impersonation_chain": SECRET}, "impersonation_chain"),
    ("google_cloud_platform", "gcsfs", {"extra__google_cloud_platform__key_secret_name": SECRET}, "key_secret_name"),
    ("google_cloud_platform", "gcsfs", {"scope": SECRET}, "scope"),
    ("generic", "dsn url", {}, "sqlalchemy_scheme"),
]  # fmt: skip


def build_connection(conn_type, extra=None, **fields):
    return Connection("c", conn_type, **{"host": "127.0.0.1"} | fields, extra=json.dumps(extra))


@pytest.mark.parametrize(
    ("conn_type", "calls", "extra", "name"), REJECTED_EXTRAS, ids=[f"{case[0]}-{case[3]}" for case in REJECTED_EXTRAS]
)
def test_unsupported_extra_is_rejected_by_name_without_its_value(conn_type, calls, extra, name, s3):
    for call in calls.split():
        with pytest.raises(InvalidValue, match=f"Connection 'c' .*{name}") as exc_info:
            CALLS[call](build_connection(conn_type, extra))
        assert SECRET not in str(exc_info.value)


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@given(TEXT, TEXT, TEXT, TEXT)
def test_arbitrary_field_text_round_trips(login, password, schema, options):
    connection = build_connection(
        "postgres", {"options": options}, login=login, password=password, schema=schema, host="::1", port=5
    )
    expected = {"user": login, "password": password, "dbname": schema, "options": options, "host": "::1", "port": "5"}
    assert conninfo_to_dict(connection.dsn()) == expected
    url = make_url(connection.sqlalchemy_url())
    assert [url.username, url.password, url.database, url.query["options"], url.host, str(url.port)] == [
        *expected.values()
    ]


def test_dsn_includes_every_libpq_parameter():
    extra = {option.keyword.decode(): "1" for option in pq.Conninfo.get_defaults()}
    assert conninfo_to_dict(build_connection("postgres", extra).dsn()) == extra


@pytest.mark.parametrize(
    ("get_actual", "expected"),
    [
        (lambda: build_connection("postgres").sqlalchemy_url("psycopg2"), "postgresql+psycopg2://127.0.0.1"),
        (lambda: build_connection("postgresql+psycopg2").sqlalchemy_url(), "postgresql+psycopg2://127.0.0.1"),
        (lambda: build_connection("postgres", {"sqlalchemy_query": {"sslmode": "require"}}).dsn(), "postgresql://127.0.0.1?sslmode=require"),
        (lambda: build_connection("generic", {"sqlalchemy_scheme": "postgresql+pg8000"}).dsn(), "postgresql://127.0.0.1"),
        (lambda: build_connection("mysql", {"charset": "utf8", "cursor": "sscursor"}, login="me", schema="a").dsn(), "mysql://me@127.0.0.1/a?charset=utf8"),
        (lambda: build_connection("mysql", {"ssl": {"ca": "ca"}}).sqlalchemy_url("pymysql"), "mysql+pymysql://127.0.0.1?ssl_ca=ca"),
        (lambda: build_connection("mssql", {"sqlalchemy_query": {"Encrypt": "yes"}}).sqlalchemy_url(), "mssql+pymssql://127.0.0.1?Encrypt=yes"),
        (lambda: build_connection("mssql", {"timeout": 5, "autocommit": False}).sqlalchemy_url(), "mssql+pymssql://127.0.0.1?timeout=5"),
        (lambda: build_connection("mssql").sqlalchemy_url("pyodbc"), "mssql+pyodbc://127.0.0.1"),
        (lambda: build_connection("generic", {"sqlalchemy_scheme": "clickhouse"}).sqlalchemy_url(), "clickhouse://127.0.0.1"),
        (lambda: make_url(build_connection("snowflake", {"account": "a"}, password="100%41").sqlalchemy_url()).password, "100%41"),
        (lambda: build_connection("sqlite", {"cache": "shared"}, host="file:///a.db?mode=ro").dsn(), "file:/a.db?mode=ro&cache=shared"),
        (lambda: build_connection("https").http_options()["base_url"], "https://127.0.0.1"),
        (lambda: build_connection("http", host="https://127.0.0.1/v2", port=8).http_options()["base_url"], "https://127.0.0.1:8/v2"),
        (lambda: build_connection("http", login="key").http_options()["auth"], ("key", "")),
        (lambda: build_connection("http").http_options()["timeout"], 300),
        (lambda: build_connection("http", {"timeout": "2.5"}).http_options()["timeout"], 2.5),
        (lambda: build_connection("http", {"verify": "False"}).http_options()["verify"], False),
        (lambda: build_connection("http", {"cert": ["a", "b"]}).http_options("requests")["cert"], ("a", "b")),
    ],
)  # fmt: skip
def test_connection_without_an_equivalent_hook_returns_the_expected_options(get_actual, expected):
    assert get_actual() == expected
