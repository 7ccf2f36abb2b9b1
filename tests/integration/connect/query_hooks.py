"""A script for the Airflow environment with the providers, which reports how their hooks use each Connection."""

import asyncio
import json
import os
import sys
from pathlib import Path

import observations
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.common.sql.hooks.sql import DbApiHook
from airflow.providers.http.hooks.http import HttpAsyncHook, HttpHook
from airflow.providers.mysql.hooks.mysql import MySqlHook
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.providers.sqlite.hooks.sqlite import SqliteHook
from airflow.sdk import BaseHook, ObjectStoragePath


class GenericHook(DbApiHook):
    conn_name_attr = "conn_id"


def get_mysql_config(conn_id):
    hook = MySqlHook(conn_id)
    is_connector = hook.connection.extra_dejson.get("client") == "mysql-connector-python"
    get_config = hook._get_conn_config_mysql_connector_python if is_connector else hook._get_conn_config_mysql_client
    return get_config(hook.connection)


def write_storage_path(conn_id):
    path = ObjectStoragePath(f"s3://{conn_id}@{sys.argv[2]}/from hook/{conn_id} é.txt")
    path.write_text(conn_id)
    return path.path


def get_request_targets(conn_id):
    hook = HttpHook("GET", conn_id)
    return [hook.run(endpoint, data=params).json()[0] for endpoint, params in observations.HTTP_CALLS]


async def follow_redirects(conn_id):
    async with HttpAsyncHook("GET", conn_id).session() as session:
        return await (await session.run()).json()


HOOK_CALLS = {
    "postgres": lambda conn_id: observations.describe_postgres_session(PostgresHook(conn_id).get_conn),
    "engine": lambda conn_id: observations.describe_engine(PostgresHook(conn_id).get_sqlalchemy_engine()),
    "mysql": get_mysql_config,
    "sqlite": lambda conn_id: observations.describe_sqlite_database(SqliteHook(conn_id).get_conn()),
    "generic": lambda conn_id: GenericHook(conn_id).get_uri(),
    "url": lambda conn_id: BaseHook.get_hook(conn_id).get_uri(),
    "target": get_request_targets,
    "redirect": lambda conn_id: asyncio.run(follow_redirects(conn_id)),
    "aws": lambda conn_id: observations.describe_aws_client(S3Hook(conn_id).get_conn()),
    "http": lambda conn_id: observations.describe_http_response(lambda: HttpHook("GET", conn_id).run("echo")),
    "storage": write_storage_path,
}

results = {}
for kind, definitions in json.load(sys.stdin).items():
    for conn_id, definition in definitions.items():
        os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = definition
        results.setdefault(kind, {})[conn_id] = HOOK_CALLS[kind](conn_id)
Path(sys.argv[1]).write_text(json.dumps(results))
