"""Tasks connect to the local services, and derived secrets are masked in their logs."""

import base64
import json
import logging
import os
import subprocess
import sys

import pytest

from dagwire import Context, InvalidValue, UsageError, storage_path
from dagwire.pack.build import pack_entry_script
from dagwire.testing import Kit
from harness.airflow import ROOT
from tests.support.docs import extract_code_blocks
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def build_role_connection(s3, sts_extra, seconds=7200):
    extra = s3.connection["extra"] | sts_extra | {"assume_role_kwargs": {"DurationSeconds": seconds}}
    return s3.connection | {"extra": extra}


def test_documented_tasks_copy_rows_from_an_api_through_s3_to_postgres(postgres, s3, http_mock):
    http_mock.routes["/page/orders"] = [1, 2]
    postgres.run_query("create table raw_orders (orders json)")
    exec(dict(extract_code_blocks(ROOT / "docs/data.md"))["python"], namespace := {"__name__": __name__})
    shop = {"conn_type": "http", "host": f"{http_mock.url}/page"}
    kit = Kit(connections={"shop": shop, "lake": s3.connection, "warehouse": postgres.connection})
    assert kit.call(namespace["load"], kit.call(namespace["fetch"], s3.create_bucket()).value).state == "success"
    assert postgres.run_query("select orders from raw_orders") == [([1, 2],)]


@pytest.mark.parametrize(("seconds", "is_renewed"), [(7200, False), (900, True)])
def test_role_is_assumed_again_only_near_expiration(s3, sts_extra, http_mock, seconds, is_renewed):
    bucket = s3.create_bucket()

    def count_renewals(send_request):
        send_request()
        initial_count = len(http_mock.get_requests("/sts/"))
        send_request()
        return len(http_mock.get_requests("/sts/")) - initial_count

    def run_task(ctx: Context):
        client = ctx.client.get_connection("lake").aws_client("s3")
        return [
            count_renewals(lambda: client.put_object(Bucket=bucket, Key="a", Body=b"text")) > 0,
            count_renewals(lambda: storage_path(f"s3://{bucket}/a", "lake").read_bytes()) > 0,
            storage_path(f"s3://lake@{bucket}") / "a" == storage_path(f"s3://lake@{bucket}/a", "overridden"),
        ]

    assert Kit(connections={"lake": build_role_connection(s3, sts_extra, seconds)}).call(run_task).value == [
        is_renewed,
        is_renewed,
        True,
    ]


def test_derived_secrets_are_masked(s3, sts_extra, http_mock):
    bucket = s3.create_bucket()
    http_mock.routes[f"/{bucket}/a"] = b""
    role = build_role_connection(s3, sts_extra)
    role["extra"]["endpoint_url"] = http_mock.url
    connections = {
        "db": {"conn_type": "postgres", "host": "127.0.0.1", "login": "etl", "password": "x/y"},
        "odbc": "mssql+pyodbc://127.0.0.1/shop?PWD=made-up%2Fword",
        "api": {"conn_type": "http", "host": "127.0.0.1", "login": "me", "password": "pässword", "extra": {"X-Auth": "Bearer made-up-pass"}},
        "chat": {"conn_type": "slackwebhook", "host": "https://chat.invalid/services/made-up-path"},
        "client": role,
        "path": role,
    }  # fmt: skip

    def run_task(ctx: Context):
        log_warning, get_connection = logging.getLogger("task").warning, ctx.client.get_connection
        log_warning(
            "%s %s %s",
            get_connection("db").dsn(),
            get_connection("db").sqlalchemy_url(),
            get_connection("odbc").sqlalchemy_url(),
        )
        log_warning("%s", get_connection("api").http_options()["auth"])
        log_warning("%s", get_connection("chat").http_options()["base_url"])
        log_warning("Basic %s made-up-pass", base64.b64encode("me:pässword".encode("latin-1")).decode())
        get_connection("client").aws_client("s3").put_object(Bucket=bucket, Key="a")
        storage_path(f"s3://path@{bucket}/a").write_bytes(b"")
        for token in {request.headers["X-Amz-Security-Token"] for request in http_mock.get_requests(f"/{bucket}/a")}:
            log_warning("%s %s", token, token.replace("ticket", "hush"))

    result = Kit(connections=connections).call(run_task)
    assert result.value is None
    assert [entry.event for entry in result.logs if entry.logger == "task"] == [
        "postgresql://***@127.0.0.1 postgresql+psycopg://***@127.0.0.1 mssql+pyodbc://127.0.0.1/shop?PWD=***",
        "(b'me', b'***')", "https://chat.invalid/***", "Basic *** ***", "*** ***", "*** ***",
    ]  # fmt: skip


def test_connection_supports_forking_and_pickling(run):
    source = SCRIPTS.fork_and_pickle_connection()
    assert run(source, env={"AIRFLOW_CONN_DB": "postgres://me:made-up@127.0.0.1"}).state == "success"


def test_bundle_omits_optional_libraries_and_reports_the_missing_dependency(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/app.py").write_text(SCRIPTS.serve_bundle_without_optional_libraries())
    pack_entry_script(tmp_path / "project/app.py", tmp_path / "app")
    imported_modules, dsn, boto3_error, upath_error = (
        Kit(connections={"db": "sqlite:///a.db"}).run_dag(tmp_path / "app").tasks["call_optional_libraries"].value
    )
    assert imported_modules == []
    assert dsn == "/a.db"
    assert 'Add "boto3" to its dependencies' in boto3_error
    assert "`uv add universal-pathlib`" in upath_error


@pytest.mark.parametrize(("scheme", "library"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_storage_path_reports_a_missing_filesystem_library(scheme, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UsageError, match=f"uv add {library}"):
        storage_path(f"{scheme}://bucket/key")


def test_local_path_requires_no_connection(tmp_path):
    file = tmp_path / "é a@b #1?.txt"
    file.write_text("text")
    for url in (file, str(file), f"file://{file}", f"file://lake@{file}", storage_path(file)):
        assert storage_path(url, "lake").read_text() == "text"


def test_special_characters_in_keys_are_preserved_and_listings_are_not_cached(s3):
    bucket, keys = s3.create_bucket(), ["in/a@b é+%41.txt", "in/day=1#2?.txt"]

    def run_task():
        listings = []
        for key in keys:
            s3.create_client().put_object(Bucket=bucket, Key=key, Body=key.encode())
            assert storage_path(f"s3://{bucket}/{key}", "lake").read_text() == key
            listings.append(len(list(storage_path(f"s3://lake@{bucket}/in").iterdir())))
        return listings

    assert Kit(connections={"lake": s3.connection}).call(run_task).value == [1, 2]


@pytest.mark.parametrize(
    ("url", "problem"), [("s3://key:made-up@bucket/a", "no keys in the URL"), ("ftp://127.0.0.1/a", "not ftp://")]
)
def test_unsupported_url_is_rejected(url, problem):
    with pytest.raises(InvalidValue, match=problem) as exc_info:
        storage_path(url)
    assert "made-up" not in str(exc_info.value)


def test_gcs_is_read_as_the_connections_service_account(http_mock, tmp_path):
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import rsa

    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption()
    )
    key = {
        "type": "service_account",
        "project_id": "p",
        "client_email": "etl@example.invalid",
        "private_key": pem.decode(),
        "token_uri": f"{http_mock.url}/gcs/token",
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    http_mock.routes |= {
        "/gcs/token": {"access_token": "made-up", "expires_in": 3600},
        "/download/storage/v1/b/lake/o/a": b"text",
        "/storage/v1/b/lake/o/a": {"name": "a", "size": "4", "bucket": "lake"},
    }
    extras = {
        "text": {
            "extra__google_cloud_platform__keyfile_dict": json.dumps(key),
            "extra__google_cloud_platform__key_secret_name": "",
        },
        "file": {
            "key_path": str(tmp_path / "key.json"),
            "scope": "https://www.googleapis.com/auth/devstorage.read_only",
            "gcs.access": "full_control",
        },
        "anonymous": {"is_anonymous": True},
        "escaped": {"keyfile_dict": key | {"private_key": pem.decode().replace("\n", "\\n")}},
        "default": {"project": "other"},
    }
    connections = {
        name: {"conn_type": "google_cloud_platform", "extra": extra | {"gcs.endpoint": http_mock.url}}
        for name, extra in extras.items()
    }
    script = SCRIPTS.read_gcs_object(connections=connections)
    # The first variable disables gcsfs's gRPC client, which ignores the endpoint. The proxy keeps other requests local.
    environment = {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "NO_GCE_CHECK": "true", "no_proxy": "127.0.0.1"}
    environment |= dict.fromkeys(("http_proxy", "https_proxy"), http_mock.url)
    environment["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path / "key.json")
    process = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    expected = [
        ("full_control", "p"),
        ("read_only", "p"),
        ("full_control", ""),
        ("full_control", "p"),
        ("full_control", "other"),
    ]
    assert process.stdout == f"{[['text', access, project] for access, project in expected]}\n", process.stderr
    reads = http_mock.get_requests("/download/storage/v1/b/lake/o/a")
    token = "Bearer made-up"
    assert [request.headers["Authorization"] for request in reads] == [token, token, None, token, token]
