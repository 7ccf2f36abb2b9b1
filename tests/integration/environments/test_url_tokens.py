"""Tests that a token in the path or the query of a URL reaches no lock file, cache file, output or command."""

import os
import subprocess
import tempfile

import pytest
import tomli_w

from dagwire.environments.environment import lease_environment
from dagwire.environments.lock_files import compute_lock_path
from dagwire.environments.lock_urls import create_reference, list_private_urls, resolve_reference
from dagwire.environments.lock_writer import build_lock_text, write_lock_file
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from tests.support.wheels import serve_private_index, write_wheel

TOKEN = "s3cretT0ken"
WHEEL_NAME = "zqalpha-1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("suffix", "link", "create_fields"),
    [
        (f"{TOKEN}/simple/", f"../../{WHEEL_NAME}", lambda url: {"index_urls": (url,)}),
        (f"simple/?token={TOKEN}", f"../../{WHEEL_NAME}?token={TOKEN}", lambda url: {"install_options": ("-i", url)}),
    ],
    ids=["path", "query"],
)
def test_token_reaches_no_file_output_or_command(tmp_path, monkeypatch, suffix, link, create_fields):
    texts, start_process = [], subprocess.Popen

    def record_command(command, **options):
        texts.append(str(command))
        return start_process(command, **options)

    (worker := tmp_path / "worker").mkdir()
    monkeypatch.setattr(subprocess, "Popen", record_command)
    monkeypatch.setattr(tempfile, "tempdir", str(worker))
    monkeypatch.setenv("DAGWIRE_CACHE", str(worker / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(worker / "uv"))
    monkeypatch.delenv("UV_DEFAULT_INDEX", raising=False)
    (index := tmp_path / "server" / suffix.partition("?")[0] / "zqalpha").mkdir(parents=True)
    (index / "index.html").write_text(f'<a href="{link}">{WHEEL_NAME}</a>')
    write_wheel(index.parent.parent, "zqalpha")
    with serve_private_index(tmp_path / "server", "user", "password") as url:
        fields = create_fields(url.replace("//", "//user:password@") + suffix)
        spec = EnvironmentSpec(("zqalpha",), install_method="uv", lock_directory=str(worker), **fields)
        write_lock_file(compute_lock_path(spec), build_lock_text(spec, [], texts.append, should_upgrade=False))
        leased = lease_environment(spec, texts.append)
    os.close(leased.leases[0].lock)
    subprocess.check_call([leased.python, "-Bc", "import zqalpha"])
    files = [path for path in worker.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []
    assert [text for text in texts if TOKEN in text] == []


@pytest.mark.parametrize(("method", "variable"), [("uv", "UV_DEFAULT_INDEX"), ("pip", "PIP_INDEX_URL")])
def test_token_of_the_installers_own_index_is_not_locked(tmp_path, monkeypatch, method, variable):
    (index := tmp_path / TOKEN / "simple/zqalpha").mkdir(parents=True)
    (index / "index.html").write_text(f'<a href="../../{WHEEL_NAME}">{WHEEL_NAME}</a>')
    write_wheel(index.parent.parent, "zqalpha")
    spec = EnvironmentSpec(("zqalpha",), install_method=method, lock_directory=str(tmp_path))
    with serve_private_index(tmp_path, "user", "password") as url:
        monkeypatch.setenv(variable, url.replace("//", "//user:password@") + f"{TOKEN}/simple/")
        with pytest.raises(DagwireError, match=r"cannot lock zqalpha: .* index_urls_from_connection_ids") as error:
            build_lock_text(spec, [], print, should_upgrade=False)
    assert TOKEN not in str(error.value)


def test_reference_follows_a_changed_connection():
    old_urls, new_urls = (
        list_private_urls(EnvironmentSpec(index_urls=(url,), declared_indexes=("connection_id",)))
        for url in ("https://old.invalid/abc/simple/", "https://new.invalid/xyz/simple")
    )
    reference = create_reference("https://old.invalid/abc/files/a.whl", old_urls)
    assert resolve_reference(reference, new_urls) == "https://new.invalid/xyz/files/a.whl"


def test_declared_index_without_a_token_is_locked_verbatim():
    urls = ("https://host.invalid/whl/cpu",)
    private_urls = list_private_urls(EnvironmentSpec(index_urls=urls, declared_indexes=urls))
    assert create_reference(f"{urls[0]}/a.whl", private_urls) == f"{urls[0]}/a.whl"


def test_direct_url_with_a_variable_is_locked_as_a_reference(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    private_urls = list_private_urls(EnvironmentSpec(("a @ https://host.invalid/${TOKEN}/a.whl",)))
    assert create_reference(f"https://host.invalid/{TOKEN}/a.whl", private_urls) == "dagwire-url:0"


@pytest.mark.parametrize("url", [f"https://cdn.invalid/{TOKEN}/a.whl", "https://host.invalid/a.whl?signature=b/c"])
def test_token_that_a_worker_cannot_derive_is_refused(url):
    with pytest.raises(DagwireError, match=r"cannot lock a\.whl: .* Use an index URL with a password"):
        create_reference(url, [f"https://host.invalid/{TOKEN}/simple"])


def test_pins_of_a_lock_with_references_survive_a_change_of_index(tmp_path):
    for version in ("1.0", "2.0"):
        write_wheel(tmp_path / "wheels", "zqalpha", version)
    options = "--no-index", f"--find-links={tmp_path}/wheels"
    spec = EnvironmentSpec(("zqalpha",), install_options=options, install_method="uv", lock_directory=str(tmp_path))
    package = {"name": "zqalpha", "version": "1.0", "wheels": [{"url": f"dagwire-url:0/{WHEEL_NAME}", "hashes": {}}]}
    document = {"lock-version": "1.0", "created-by": "uv", "packages": [package]}
    write_lock_file(compute_lock_path(spec), tomli_w.dumps(document))
    assert f"wheels/{WHEEL_NAME}" in build_lock_text(spec, [], print, should_upgrade=False)
