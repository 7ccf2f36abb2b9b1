"""An Airflow deployment with backends, a listener and a mail server, and dagwire installed but not configured."""

import email
import email.policy
import json
import shutil
import sys
from pathlib import Path
from urllib.parse import urlparse

from aiosmtpd.controller import Controller

from harness.airflow import Airflow, get_host_bin
from harness.pythons import ensure_other_python
from harness.runs import format_instance_name

SOURCE_DIRECTORY = Path(__file__).parent
LOGICAL_DATE = "2026-03-04T05:06:07+00:00"
CONFIG_TEMPLATE = """
[core]
xcom_backend = airflow.providers.common.io.xcom.backend.XComObjectStorageBackend
[workers]
min_heartbeat_interval = 2
secrets_backend = blocking_backend.BlockingBackend
secrets_backend_kwargs = {{"variables_file_path": "{home}/variables.json", "connections_file_path": "{home}/connections.json"}}
state_store_backend = airflow.providers.common.io.state_store.backend.StateStoreObjectStorageBackend
[common.io]
xcom_objectstorage_path = file://{home}/xcoms
xcom_objectstorage_threshold = 100
state_store_objectstorage_path = file://{home}/state
[email]
from_email = airflow@example.invalid
subject_template = {home}/subject
[smtp]
smtp_host = 127.0.0.1
smtp_port = {smtp_port}
smtp_starttls = False
"""
# Other users may be unable to read Airflow's interpreter, so this `sudo` changes only the user name.
FAKE_SUDO_SCRIPT = '#!/bin/sh\nexport USER="$4" LOGNAME="$4"\nshift 4\nexec "$@"\n'


class Mailbox:
    """An aiosmtpd handler that records each received email."""

    def __init__(self):
        self._mails = []

    def start_server(self, port, request):
        server = Controller(self, hostname="127.0.0.1", port=port, server_hostname="localhost")
        server.start()
        request.addfinalizer(server.stop)

    async def handle_DATA(self, server, session, envelope):
        self._mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"

    def list_subjects(self, recipient):
        return sorted(mail["Subject"] for recipients, mail in self._mails if recipients == [recipient])


def write_configuration(home, smtp_port):
    smtp_extra = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.invalid"}
    connections = {
        "warehouse": {"conn_type": "postgres", "host": "db.invalid", "port": 5432, "password": "w4rehouse-pass"},
        "smtp_default": {"conn_type": "smtp", "host": "127.0.0.1", "port": smtp_port, "extra": json.dumps(smtp_extra)},
    }
    (home / "bin").mkdir()
    (home / "config").mkdir(exist_ok=True)
    for name, text in {
        "airflow.cfg": CONFIG_TEMPLATE.format(home=home, smtp_port=smtp_port),
        "variables.json": json.dumps({"colour": "teal", "api_key": "k3y-from-backend"}),
        "connections.json": json.dumps(connections),
        "subject": "{{ ti.task_id }}, try {{ ti.try_number }}",
        "bin/sudo": FAKE_SUDO_SCRIPT,
        "config/blocking_backend.py": (SOURCE_DIRECTORY / "blocking_backend.py").read_text(),
    }.items():
        (home / name).write_text(text)
    (home / "bin/sudo").chmod(0o755)


class Deployment(Airflow):
    def __init__(self, home, version, bundle_directory, smtp_port):
        python_version, python = ensure_other_python()
        settings = {
            "AIRFLOW__API_AUTH__JWT_SECRET": "made-up" * 10,
            "AIRFLOW__CORE__FERNET_KEY": "",
            "AIRFLOW__CORE__PARALLELISM": "5",
            f"DAGWIRE_PYTHON_{python_version.replace('.', '_')}": python,
            "ON_WORKER": "too",
            "NUMPY_PYTHON": sys.executable,
        }
        if (get_host_bin(version) / "python").resolve() != Path(sys.executable).resolve():
            settings["DAGWIRE_PYTHON_{}_{}".format(*sys.version_info)] = str(Path(sys.executable).resolve())
        super().__init__(home, settings, triggerer=True, bin=get_host_bin(version), coordinators=False)
        self.version = tuple(int(part) for part in version.split("."))
        self.mailbox = Mailbox()
        self.environment["PATH"] = f"{home}/bin:{self.environment['PATH']}"
        write_configuration(home, smtp_port)
        shutil.copytree(SOURCE_DIRECTORY / "plugins", home / "plugins")
        for directory in (SOURCE_DIRECTORY / "stock", bundle_directory):
            shutil.copytree(directory, self.dags, dirs_exist_ok=True)
        shutil.copy(SOURCE_DIRECTORY / "bundles/bodies.py", self.dags)

    def read_journal(self, kind, run):
        """Return the journal entries of `kind` for `run`: the try number and details of each call, by task instance."""
        calls = {}
        for line in (self.home / "journal").read_text().splitlines():
            entry_kind, dag_id, run_id, task_id, index, *details = json.loads(line)
            if (entry_kind, dag_id, run_id) == (kind, run.dag_id, run.run_id):
                calls.setdefault(format_instance_name(task_id, index), []).append(tuple(details))
        return calls

    def list_asset_events(self, run):
        events = self.api.fetch_all_pages(
            "/assets/events", "asset_events", source_dag_id=run.dag_id, source_run_id=run.run_id
        )
        return [(event["source_task_id"], event["name"], event["extra"]) for event in events]


def is_in_backend(stored_value):
    return isinstance(stored_value, str) and stored_value.startswith("file://")


def resolve_xcom(stored_value):
    """Return `stored_value`, or the content of the XCom backend's file if `stored_value` is a reference."""
    return json.loads(Path(urlparse(stored_value).path).read_text()) if is_in_backend(stored_value) else stored_value
