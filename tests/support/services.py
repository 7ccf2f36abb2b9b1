"""PostgreSQL, S3 and an HTTP server, each on 127.0.0.1 with fake credentials.

Each service has a `connection` property (an Airflow Connection as a JSON dict) and a context manager for use outside
pytest.
"""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.airflow import find_free_port, kill_process_tree, wait_until


@contextmanager
def run_service(command, output=subprocess.DEVNULL, **options):
    with subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGINT)  # after SIGTERM, PostgreSQL would wait for its clients
            kill_process_tree(process)


@cache
def load_certificate_authority():
    """Return the certificate authority that signs the test servers' certificates."""
    import trustme

    return trustme.CA()


@dataclass
class Postgres:
    port: int
    directory: Path
    """The directory of the Unix socket and `ca.pem`."""
    login: str = "admin"
    password: str = "made-up-p@ss/word"
    database: str = "postgres"

    @property
    def connection(self):
        fields = {"conn_type": "postgres", "host": "127.0.0.1", "port": self.port, "schema": self.database}
        return fields | {"login": self.login, "password": self.password}

    def run_query(self, statement, *values):
        import psycopg

        address = {"host": "127.0.0.1", "port": self.port, "dbname": self.database}
        with psycopg.connect(**address, user=self.login, password=self.password, autocommit=True) as database:
            cursor = database.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None


@contextmanager
def run_postgres():
    """Run a PostgreSQL server with password authentication and optional TLS."""
    bin_path = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL cannot run as root
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        server, data, key = Postgres(find_free_port(), directory), directory / "data", directory / "server.pem"
        (directory / "password").write_text(server.password)
        load_certificate_authority().cert_pem.write_to_path(directory / "ca.pem")
        load_certificate_authority().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
        key.chmod(0o600)
        for path in [directory, *directory.iterdir()] if user else []:
            shutil.chown(path, "nobody")
        initdb = [bin_path / "initdb", "-D", data, "-U", server.login, "--pwfile=password", "-A", "scram-sha-256"]
        subprocess.run([*initdb, "-E", "UTF8", "--no-sync"], check=True, capture_output=True, cwd=directory, **user)
        address = ["-h", "127.0.0.1", "-p", str(server.port)]
        tls = ["--ssl=on", f"--ssl_cert_file={key}", f"--ssl_key_file={key}"]
        with run_service(
            [bin_path / "postgres", "-D", data, *address, "-k", directory, "-F", *tls], cwd=directory, **user
        ):
            wait_until(
                "PostgreSQL", lambda: subprocess.call([bin_path / "pg_isready", "-q", *address]) == 0, interval=0.05
            )
            yield server


@dataclass
class S3:
    """A moto server for the S3 and STS APIs."""

    url: str
    log: Path
    """The access log, with a line for each request."""
    key: str = "made-up-key"
    secret: str = "made-up-secret"

    @property
    def connection(self):
        extra = {"endpoint_url": self.url, "region_name": "us-east-1"}
        return {"conn_type": "aws", "login": self.key, "password": self.secret, "extra": extra}

    @property
    def environment(self):
        """Environment variables that isolate boto3 from AWS and the developer's account, even with no Connection."""
        files = dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"), os.devnull)
        return files | {"AWS_ENDPOINT_URL": self.url, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}

    def create_client(self):
        import boto3

        return boto3.Session(self.key, self.secret).client("s3", "us-east-1", endpoint_url=self.url)

    def create_bucket(self, name=None):
        """Create the bucket `name`, by default with a random name, and return the name."""
        name = name or f"bucket-{uuid.uuid4().hex}"
        self.create_client().create_bucket(Bucket=name)
        return name


@contextmanager
def run_s3():
    """Run an S3 server, and add its `environment` to `os.environ` until the context exits."""
    port = find_free_port()

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with pytest.MonkeyPatch.context() as patch, tempfile.NamedTemporaryFile() as log:
        server = S3(f"http://127.0.0.1:{port}", Path(log.name))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        with run_service([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], log):
            wait_until("the S3 server", is_listening, interval=0.1)
            yield server


@dataclass
class HttpRequest:
    method: str
    path: str
    """The path, including the query string."""
    headers: Message
    body: bytes

    def parse_json(self):
        return json.loads(self.body)


@dataclass
class HttpMock:
    scheme: str
    port: int = 0
    routes: dict = field(default_factory=dict)
    """Responses by path: JSON data, bytes, `(status, content)` or `(status, content, headers)`.

    A route may also be a function from an HttpRequest to one of these. Any other path returns 200 and `{}`.
    """
    requests: list[HttpRequest] = field(default_factory=list)

    @property
    def url(self):
        return f"{self.scheme}://127.0.0.1:{self.port}"

    @property
    def connection(self):
        return {"conn_type": "http", "host": "127.0.0.1", "port": self.port, "schema": self.scheme}

    def get_requests(self, path):
        return [request for request in self.requests if request.path.partition("?")[0] == path]


class _MockRequestHandler(BaseHTTPRequestHandler):
    def send_reply(self):
        request = HttpRequest(
            self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        self.server.mock.requests.append(request)
        route = self.server.mock.routes.get(self.path.partition("?")[0], {})
        response = route(request) if callable(route) else route
        status, content, *headers = response if isinstance(response, tuple) else (200, response)
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(body)} | dict(*headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = send_reply

    def log_message(self, *_):
        pass


@contextmanager
def run_http_mock(*, mutual_tls=False):
    with ThreadingHTTPServer(("127.0.0.1", 0), _MockRequestHandler) as server:
        server.mock = HttpMock("https" if mutual_tls else "http", server.server_port)
        if mutual_tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED
            load_certificate_authority().configure_trust(context)
            load_certificate_authority().issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.mock
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with run_s3() as server:
        yield server


@pytest.fixture(scope="session")
def http_mock():
    with run_http_mock() as server:
        yield server
