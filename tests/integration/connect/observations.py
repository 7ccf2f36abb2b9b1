"""Comparable descriptions of a connection's target, used for both dagwire and the provider hooks."""

import sqlite3
from contextlib import closing

SESSION_QUERY = """
select current_user::text, current_database()::text, current_setting('search_path'), current_setting('application_name'),
    (select ssl from pg_stat_ssl where pid = pg_backend_pid()), inet_server_addr() is null
"""
# The endpoint and the query parameters of each request whose target is compared.
HTTP_CALLS = [
    (endpoint, params)
    for endpoint in ("", "orders", "/orders", "orders/", "/", "orders?since=5", "?since=5", "é b/a%2Fb?q=a+b%20c&flag")
    for params in (None, {"page": "2"})
]


def describe_postgres_session(connect):
    import psycopg

    try:
        with closing(connect()) as database:
            return list(psycopg.Cursor(database, row_factory=psycopg.rows.tuple_row).execute(SESSION_QUERY).fetchone())
    except psycopg.OperationalError:
        return "rejected"


def describe_engine(engine):
    with engine.connect() as database:
        row = list(database.exec_driver_sql(SESSION_QUERY).one())
    engine.dispose()
    return row


def describe_sqlite_database(database):
    file = database.execute("pragma database_list").fetchone()[2]
    try:
        database.execute("pragma user_version = 1")
    except sqlite3.OperationalError:
        return [file, "read-only"]
    return [file, "writable"]


def describe_aws_client(client):
    config, credentials = client.meta.config, client._get_credentials()
    return {
        "endpoint": client.meta.endpoint_url,
        "region": client.meta.region_name,
        "verify": client._endpoint.http_session._verify,
        "config": [config.retries, config.s3, config.read_timeout, config.proxies],
        "credentials": credentials and list(credentials.get_frozen_credentials())[:3],
    }


def describe_http_response(send):
    try:
        response = send()
    except Exception as error:
        return "rejected" if "CERTIFICATE_VERIFY_FAILED" in str(error) else repr(error)
    return [response.status_code, response.json()]
