"""Tests of resolving, building and caching the environments of inline tasks, against local indexes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote

import pytest
import tomli_w
from uv import find_uv_bin

from dagwire.environments import environment
from dagwire.environments.entries import write_to_image
from dagwire.environments.installation import packages
from dagwire.environments.installation.packages import resolve_requirements
from dagwire.environments.interpreters import inspect_interpreter
from dagwire.environments.lock_files import compute_lock_path
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from dagwire.runtime.cache.procfs import read_stat_fields
from tests.support.scripts import Scripts
from tests.support.wheels import serve_private_index, write_wheel

SCRIPTS = Scripts(__file__)
PASSWORD = 'pa55 w@rd/"é'
LOCAL_PROJECT = {
    "project": {"name": "zqlocal", "version": "1"},
    "build-system": {"requires": [], "build-backend": "backend", "backend-path": ["."]},
}


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """The default index of both uv and pip. It has zqalpha 1.0, and a small pip that is quick to install."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    directory = create_index(tmp_path / "index", "1.0")
    write_wheel(directory / "pip", "pip")
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "caché dir"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", directory.as_uri())
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    return directory


def create_index(directory, version):
    """Add zqalpha `version` to the index in `directory`, and return `directory`."""
    write_wheel(directory / "zqalpha", "zqalpha", version)
    return directory


@pytest.fixture
def lease(tmp_path):
    """A function that leases and releases the environment of its arguments, and returns it."""

    def lease_and_release(*requirements, report_output=print, **fields):
        write_index_pages(tmp_path)
        spec = EnvironmentSpec(requirements, **{"install_method": "uv"} | fields)
        leased = environment.lease_environment(spec, report_output)
        for entry_lease in leased.leases:
            os.close(entry_lease.lock)
        return leased

    return lease_and_release


def write_index_pages(directory):
    for package in {wheel.parent for wheel in directory.glob("*/*/*.whl")}:
        links = (f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in package.glob("*.whl"))
        (package / "index.html").write_text("".join(links))


def get_version(leased, module="zqalpha"):
    command = [leased.python, "-Bc", f"import {module}; print({module}.VERSION)"]
    return subprocess.check_output(command, text=True).strip()


def write_local_project(directory, pid_path=None):
    directory.mkdir()
    (directory / "pyproject.toml").write_text(tomli_w.dumps(LOCAL_PROJECT))
    (directory / "backend.py").write_text(SCRIPTS.define_backend(pid_path=pid_path))
    (directory / "zqlocal.py").write_text("VERSION = 1")
    return directory


def start_script(source, **options):
    return subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, text=True, **options)


def wait_until(predicate):
    deadline = time.monotonic() + 30
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_resolution_is_reused_until_it_expires(lease, index, monkeypatch):
    lease("zqalpha")
    create_index(index, "2.0")
    assert get_version(lease("zqalpha", report_output=None)) == "1.0"
    monkeypatch.setattr(environment, "RESOLUTION_LIFETIME_SECONDS", 0)
    assert get_version(lease("zqalpha")) == "2.0"
    shutil.rmtree(index)
    with pytest.raises(DagwireError, match="zqalpha"):
        lease("zqalpha")


def test_resolution_in_cache_directory_expires_only_with_cache_key(lease, index, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "RESOLUTION_LIFETIME_SECONDS", 0)
    lease("zqalpha", cache_directory="venvs")
    create_index(index, "2.0")
    shutil.rmtree(os.environ["DAGWIRE_CACHE"])
    leased = lease("zqalpha", cache_directory="venvs")
    assert get_version(leased) == "1.0"
    assert Path(leased.python).is_relative_to(tmp_path / "venvs")
    assert get_version(lease("zqalpha", cache_directory="venvs", cache_key="2")) == "2.0"


def test_equal_resolutions_share_an_environment_and_dagwire_is_dropped(lease):
    assert lease("zqalpha").python == lease("\ufeffzqalpha<2  # comment\r\n", "dagwire==99").python


def test_ready_environment_imports_no_installer(lease):
    lease("zqalpha")
    process = start_script(SCRIPTS.list_ready_imports(fields={"requirements": ("zqalpha",), "install_method": "uv"}))
    assert process.communicate()[0] == "\n"


def test_modified_environment_is_not_reused(lease):
    module = next(Path(lease("zqalpha").python).parent.parent.glob("lib/*/site-packages/zqalpha.py"))
    module.write_text("VERSION = '6.6'")
    assert get_version(lease("zqalpha")) == "1.0"


def test_console_script_runs_and_pip_is_seeded_without_an_index(lease, index):
    files = {
        "zqtool.py": "main = lambda: 7",
        "zqtool-1.0.dist-info/entry_points.txt": "[console_scripts]\nzq=zqtool:main",
    }
    wheel = write_wheel(index / "zqtool", "zqtool", files=files)
    shutil.rmtree(index / "pip")
    scripts_directory = Path(lease(str(wheel)).python).parent
    assert subprocess.call([scripts_directory / "zq"]) == 7
    assert (scripts_directory / "pip").exists()


def test_changed_included_file_gives_a_new_environment(lease, index, tmp_path):
    create_index(index, "2.0")
    (tmp_path / "base.txt").write_text("-c pins.txt\nzqalpha")
    for version in ("1.0", "2.0"):
        (tmp_path / "pins.txt").write_text(f"zqalpha=={version}")
        assert get_version(lease(f"-r {tmp_path}/base.txt")) == version


def test_changed_local_directory_gives_a_new_environment(lease, tmp_path):
    project = write_local_project(tmp_path / "project")
    lease("./project")
    (project / "zqlocal.py").write_text("VERSION = 2")
    assert get_version(lease("./project"), "zqlocal") == "2"


def test_wrong_hash_fails_although_the_version_is_cached(lease):
    lease("zqalpha==1.0")
    with pytest.raises(DagwireError, match="Hash mismatch"):
        lease(f"zqalpha==1.0 \\\n  --hash=sha256:{'0' * 64}", install_options=("--require-hashes",))


@pytest.mark.parametrize(("install_method", "expected"), [("uv", "2.0"), ("pip", "3.0")])
def test_index_priority_is_that_of_the_stock_installer(lease, tmp_path, install_method, expected):
    urls = tuple(create_index(tmp_path / version, version).as_uri() for version in ("3.0", "2.0"))
    assert get_version(lease("zqalpha", index_urls=urls, install_method=install_method)) == expected


def test_index_of_pip_applies_only_if_pip_is_selected(lease, tmp_path):
    (tmp_path / "config/pip").mkdir(parents=True)
    url = create_index(tmp_path / "other", "0.5").as_uri()
    (tmp_path / "config/pip/pip.conf").write_text(f"[global]\nindex_url = {url}\n")
    assert get_version(lease("zqalpha", install_method="pip")) == "0.5"
    assert get_version(lease("zqalpha", install_method="uv")) == "1.0"
    with pytest.raises(DagwireError, match="index lookups were disabled"):
        lease("zqalpha", install_method="pip", index_urls=())


@pytest.mark.parametrize(
    "create_fields",
    [
        lambda url: {"requirements": ("zqalpha",), "index_urls": (url,)},
        lambda url: {"requirements": ("zqalpha",), "install_options": ("--extra-index-url", url)},
        lambda url: {"requirements": (f"--extra-index-url {url.replace('http', 'HTTP')}", "zqalpha")},
        lambda url: {"requirements": (f"zqalpha @ {url}zqalpha/zqalpha-2.0-py3-none-any.whl",)},
    ],
    ids=["index_urls", "install_options", "option_line", "direct_url"],
)
@pytest.mark.parametrize("is_locked", [False, pytest.param(True, marks=pytest.mark.long)])
def test_credentials_reach_no_output_file_or_command(lease, tmp_path, monkeypatch, create_fields, is_locked):
    texts, start_process = [], subprocess.Popen

    def record_command(command, **options):
        texts.append(str(command))
        return start_process(command, **options)

    monkeypatch.setattr(subprocess, "Popen", record_command)
    with serve_private_index(create_index(tmp_path / "private", "2.0"), "user", PASSWORD) as url:
        fields = create_fields(url.replace("//", f"//user:{quote(PASSWORD, safe='')}@"))
        if is_locked:
            spec = EnvironmentSpec(**fields, install_method="uv", lock_directory=str(tmp_path))
            lock = resolve_requirements(spec, None, texts.append, is_universal=True)
            Path(compute_lock_path(spec)).write_text(tomli_w.dumps(lock | {"requires-python": ">=3.11"}))
            create_index(tmp_path / "private", "3.0")
            shutil.rmtree(tmp_path / "uv")
        leased = lease(*fields.pop("requirements"), **fields, lock_directory=str(tmp_path), report_output=texts.append)
    assert get_version(leased) == "2.0"
    files = [path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in files if b"pa55" in path.read_bytes()] == []
    assert [text for text in texts if "pa55" in text] == []


@pytest.mark.parametrize("userinfo", ["user:pa55word", "pa55token", "user:pa55/word", "user:pa55#w@rd", "user:a pa55"])
def test_error_has_no_credentials(lease, tmp_path, userinfo):
    with serve_private_index(tmp_path, "user", PASSWORD) as url, pytest.raises(DagwireError) as error:
        lease("zqmissing", index_urls=(url.replace("//", f"//{userinfo}@"),))
    assert "pa55" not in str(error.value)


def test_concurrent_first_tasks_resolve_and_build_once(tmp_path):
    write_index_pages(tmp_path)
    source = SCRIPTS.lease_and_report(fields={"requirements": ("zqalpha",), "install_method": "uv"})
    outputs = [process.communicate()[0] for process in [start_script(source) for _ in range(6)]]
    assert len({output.splitlines()[-1] for output in outputs}) == 1
    assert "".join(outputs).count("Building an environment") == 1
    assert "".join(outputs).count("Resolved 1 package") == 2  # `uv pip compile` and `uv pip install`


def test_killed_build_leaves_no_process_and_a_wait_for_it_is_interruptible(lease, tmp_path):
    def raise_timeout(*_):
        raise KeyboardInterrupt

    write_index_pages(tmp_path)
    write_local_project(tmp_path / "project", str(pid_path := tmp_path / "pids"))
    source = SCRIPTS.lease_and_report(fields={"requirements": ("./project",), "install_method": "uv"})
    with start_script(source, env=os.environ | {"BLOCK_BUILD": "1"}) as builder:
        previous_handler = signal.signal(signal.SIGVTALRM, raise_timeout)
        try:
            wait_until(pid_path.exists)
            with subprocess.Popen(["sh", "-c", f"sleep 0.3; kill -s VTALRM {os.getpid()}"]):  # noqa: SIM117
                with pytest.raises(KeyboardInterrupt):
                    lease("./project")
        finally:
            signal.signal(signal.SIGVTALRM, previous_handler)
            builder.kill()
    wait_until(lambda: all(read_stat_fields(int(pid))[:1] in ([], [b"Z"]) for pid in pid_path.read_text().split()))
    assert get_version(lease("./project"), "zqlocal") == "1"


def test_image_needs_no_index_and_does_not_expire(lease, index, monkeypatch):
    with write_to_image():
        python = lease("zqalpha").python
    shutil.rmtree(index)
    monkeypatch.setattr(environment, "RESOLUTION_LIFETIME_SECONDS", 0)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri() + "/other")
    subprocess.check_call([lease("zqalpha", report_output=None).python, "-c", "import zqalpha"])
    assert lease("zqalpha", report_output=None).python == python
    paths = [path for path in Path(os.environ["DAGWIRE_CACHE"]).glob("image*/**/*") if path.name != "complete"]
    assert [path for path in paths if not path.stat().st_mode & 0o004] == []


def test_size_limit_evicts_an_idle_environment(lease, index, monkeypatch):
    monkeypatch.setenv("DAGWIRE_CACHE_SIZE", "1KB")
    python = lease("zqalpha").python
    lease()
    assert not os.path.lexists(python)


@pytest.mark.parametrize(("version", "message"), [("3.9", "3.11 or later"), ("3.99", "cannot find or install")])
def test_unusable_python_version_is_reported(lease, version, message):
    with pytest.raises(DagwireError, match=message):
        lease(python_version=version)


def test_uv_on_path_does_not_discard_an_index_that_only_pip_has(lease, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(find_uv_bin()), prepend=os.pathsep)
    monkeypatch.setenv("PIP_INDEX_URL", create_index(tmp_path / "other", "0.5").as_uri())
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    messages = []
    assert get_version(lease("zqalpha", install_method="auto", report_output=messages.append)) == "0.5"
    assert "Using the index in pip's settings, since uv's settings have none" in messages


@pytest.mark.parametrize(("install_method", "expected"), [("pip", "1.0"), ("uv", "2.0")])
def test_version_of_a_system_package_is_kept_only_under_pip(index, tmp_path, monkeypatch, install_method, expected):
    write_index_pages(create_index(index, "2.0").parent)
    shutil.unpack_archive(write_wheel(tmp_path, "zqalpha"), tmp_path / "system", "zip")
    monkeypatch.setattr(packages, "probe_interpreter", lambda _: {"import_paths": [str(tmp_path / "system")]})
    spec = EnvironmentSpec(("zqalpha",), install_method=install_method, index_urls=(index.as_uri(),))
    lock = resolve_requirements(spec, inspect_interpreter(sys.executable, print), print)
    assert [package["version"] for package in lock["packages"]] == [expected]
