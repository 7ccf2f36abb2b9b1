"""Tests of packages that come from a URL with a query, or from a project's directory of wheels."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from uv import find_uv_bin

from dagwire.environments.entries import write_to_image
from dagwire.environments.environment import lease_environment
from dagwire.environments.lock_files import compute_lock_path, index_direct_urls, load_lock_file
from dagwire.environments.lock_writer import build_lock_text, write_lock_file
from dagwire.environments.projects.inputs import read_project_inputs
from dagwire.environments.spec import EnvironmentSpec
from tests.support.wheels import serve_private_index, write_wheel

URL = "https://host.invalid/a.whl"


@pytest.fixture(autouse=True)
def isolate_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))


@pytest.mark.parametrize(
    ("lines", "expected_urls"),
    [
        ([f"{URL}?t=1"], {URL: f"{URL}?t=1"}),
        (["a[b]@https://user:secret@host.invalid/a.whl?t=1#sha256=0"], {URL: f"{URL}?t=1"}),
        ([f"a @ {URL}?t=1; os_name == 'posix'"], {URL: f"{URL}?t=1"}),
        ([f"a @ {URL}?id=1 ; os_name == 'posix'", f"a @ {URL}?id=2 ; os_name == 'nt'"], {}),
        ([f"--find-links {URL}?t=1", "a"], {}),
    ],
)
def test_direct_urls_are_keyed_without_their_queries(lines, expected_urls):
    assert index_direct_urls(lines) == expected_urls


def test_query_of_a_direct_url_reaches_neither_the_lock_nor_the_environment(tmp_path):
    wheel = write_wheel(tmp_path / "files", "zqalpha")
    with serve_private_index(wheel.parent, "user", "secret") as url:
        requirement = f"zqalpha @ {url.replace('//', '//user:secret@')}{wheel.name}?token=t0ken"
        spec = EnvironmentSpec((requirement,), install_method="uv", lock_directory=str(tmp_path))
        text = build_lock_text(spec, [], print, should_upgrade=False)
        write_lock_file(lock_path := compute_lock_path(spec), text)
        os.close(lease_environment(spec, print).leases[0].lock)
    assert tomllib.loads(text)["packages"][0]["archive"]["url"] == f"{url}{wheel.name}"
    assert load_lock_file(lock_path, spec)["packages"][0]["archive"]["url"] == f"{url}{wheel.name}?token=t0ken"
    (origin_path,) = (tmp_path / "cache").rglob("zqalpha-1.0.dist-info/direct_url.json")
    assert "t0ken" not in origin_path.read_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_project_digest_covers_a_rebuilt_wheel_from_find_links(tmp_path, newline):
    write_wheel((project := tmp_path / "project") / "local whéels", "zqalpha")
    document = {
        "project": {"name": "zqproject", "version": "1", "dependencies": ["zqalpha"]},
        "tool": {"uv": {"no-index": True, "find-links": ["local whéels"]}},
    }
    (project / "pyproject.toml").write_text(tomli_w.dumps(document))
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--python", sys.executable], cwd=project, check=True)
    (project / "uv.lock").write_text((project / "uv.lock").read_text(), newline=newline)
    previous_digest = read_project_inputs(str(project)).digest
    write_wheel(project / "local whéels", "zqalpha", files={"zqalpha.py": "VERSION = 'rebuilt'"})
    assert read_project_inputs(str(project)).digest != previous_digest


def test_project_follows_a_rebuilt_wheel_in_an_absolute_directory_that_a_synced_worker_lacks(tmp_path):
    def read_installed_module():
        leased = lease_environment(EnvironmentSpec(project=str(project), system_site_packages=False), print)
        for lease in leased.leases:
            os.close(lease.lock)
        return next(Path(leased.python).parent.parent.glob("lib/*/site-packages/zqalpha.py")).read_text()

    write_wheel(wheel_directory := tmp_path / "local whéels", "zqalpha")
    document = {
        "project": {"name": "zqproject", "version": "1", "requires-python": ">=3.11", "dependencies": ["zqalpha"]},
        "tool": {"uv": {"no-index": True, "find-links": [str(wheel_directory)]}},
    }
    (project := tmp_path / "project").mkdir()
    (project / "pyproject.toml").write_text(tomli_w.dumps(document))
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--python", sys.executable], cwd=project, check=True)
    read_installed_module()
    write_wheel(wheel_directory, "zqalpha", files={"zqalpha.py": "VERSION = 'rebuilt'"})
    assert read_installed_module() == "VERSION = 'rebuilt'"
    write_wheel(wheel_directory, "zqalpha", files={"zqalpha.py": "VERSION = 'synced'"})
    with write_to_image():
        read_installed_module()
    shutil.rmtree(wheel_directory)
    assert read_installed_module() == "VERSION = 'synced'"
