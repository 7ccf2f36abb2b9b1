"""A shared bundle that contains Airflow's providers, and the servers that its hooks connect to."""

import fcntl
import json
import os
import shutil
from contextlib import contextmanager

from aiosmtpd.controller import Controller

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, find_free_port
from tests.live.operator.deployment import Mailbox
from tests.support.packing import build_pyproject

PACKED_AIRFLOW_VERSION = os.environ.get("PACKED_AIRFLOW", "3.4.1")
PROVIDERS = [f"apache-airflow-providers-{name}" for name in ("amazon[s3fs]", "http", "postgres", "slack")]
SETTINGS = """
[tool.dagwire]
preload = ["airflow.providers.postgres.hooks.postgres"]
[tool.uv]
exclude-dependencies = {}
"""
EXPECTED_HOOK_RESULTS = {
    "query": 42,
    "object": "from the hook",
    "status": 200,
    "variables": ["north", "north", {"rows": 2}],
    "connections": ["http", "The conn_id `absent` isn't defined"],
    "debugs": False,
}


def pack_hooks_bundle(tmp_path_factory):
    """Pack the bundle and return its path. A file lock ensures that only one pytest worker packs it."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "hooks"
    (project := directory / "project").mkdir(parents=True, exist_ok=True)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "hooks").exists():
            excluded_packages = ["mysqlclient"]  # no Linux wheel; MySqlHook imports it only to connect
            requirements = f"apache-airflow=={PACKED_AIRFLOW_VERSION}", "psycopg[binary]", *PROVIDERS
            (project / "pyproject.toml").write_text(
                build_pyproject(*requirements, extra_toml=SETTINGS.format(excluded_packages))
            )
            shutil.copy(ROOT / "tests/integration/airflow_shim/bundles/app.py", project)
            pack_entry_script(project / "app.py", directory / "hooks")
    return directory / "hooks"


@contextmanager
def serve_hook_targets(postgres, s3, http_mock):
    """Run an SMTP server, and yield the bundle's Connections and a function that lists the received alerts."""
    mailbox, port = Mailbox(), find_free_port()
    server = Controller(mailbox, hostname="127.0.0.1", port=port, server_hostname="localhost")
    smtp_extra = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.invalid"}
    connections = {
        "hooks_db": postgres.connection,
        "hooks_s3": s3.connection | {"extra": json.dumps(s3.connection["extra"])},
        "hooks_api": http_mock.connection,
        "hooks_slack": {"conn_type": "slackwebhook", "password": f"{http_mock.url}/slack/{port}"},
        "hooks_smtp": {"conn_type": "smtp", "host": "127.0.0.1", "port": port, "extra": json.dumps(smtp_extra)},
    }

    def list_alerts():
        slack_texts = [request.parse_json()["text"] for request in http_mock.get_requests(f"/slack/{port}")]
        return slack_texts + mailbox.list_subjects("team@example.invalid")

    server.start()
    try:
        yield connections, list_alerts
    finally:
        server.stop()
