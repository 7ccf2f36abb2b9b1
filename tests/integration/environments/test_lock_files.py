"""The name of an environment's lock file, and its lookup on a worker."""

import hashlib
import os
import tomllib
from pathlib import Path

import pytest

from dagwire.environments.lock_files import compute_lock_path, find_lock_file, load_lock_file
from dagwire.environments.lock_writer import build_lock_text
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from tests.support.wheels import serve_private_index, write_wheel


def build_spec(directory, *requirements, **fields):
    return EnvironmentSpec(requirements, lock_directory=str(directory), **fields)


@pytest.mark.parametrize(
    ("requirements", "equivalent_requirements"),
    [
        (["a==1", "b"], ["\ufeffb  # comment\r\n", "", "a==1"]),
        (["a @ https://user:one@host.invalid/a.whl"], ["a @ https://user:two@host.invalid/a.whl"]),
        (["--find-links /laptop/my dags/wheels", "a"], ["--find-links /opt/1f2e/wheels", "a"]),
        (["a @ file:///laptop/a.whl ; os_name == 'posix'"], ["a @ file:///opt/dags/a.whl ; os_name == 'posix'"]),
    ],
)
def test_name_ignores_formatting_credentials_and_directories(requirements, equivalent_requirements):
    paths = {compute_lock_path(build_spec("/dags", *lines)) for lines in (requirements, equivalent_requirements)}
    assert len(paths) == 1


def test_name_depends_on_each_input_of_the_resolution():
    spec = build_spec("/dags", "a")
    changes = {"requirements": ("a<2",), "python_version": "3.12", "install_options": ("--pre",)}
    changes["declared_indexes"] = ("private",)
    specs = [spec, *(spec._replace(**{name: value}) for name, value in changes.items())]
    assert len(set(map(compute_lock_path, specs))) == len(specs)


def test_name_depends_on_the_content_of_nested_includes(tmp_path):
    (tmp_path / "outer.txt").write_text("-c inner.txt\na")
    (tmp_path / "inner.txt").write_text("a<2")
    spec = build_spec(tmp_path, f"-r {tmp_path}/outer.txt")
    previous_path = compute_lock_path(spec)
    (tmp_path / "inner.txt").write_text("a<3")
    assert compute_lock_path(spec) != previous_path


def test_directory_without_a_lock_file_of_dagwire_is_unlocked(tmp_path):
    (tmp_path / "pylock.toml").touch()
    assert find_lock_file(build_spec(tmp_path, "a")) is None


def test_changed_requirements_fail_in_a_locked_directory(tmp_path):
    Path(compute_lock_path(build_spec(tmp_path, "a"))).touch()
    with pytest.raises(DagwireError, match=r"out of date.*Run `dagwire lock`"):
        find_lock_file(build_spec(tmp_path, "a", "b"))


def test_wheel_outside_a_moved_dag_directory_is_found_through_the_spec(tmp_path):
    (wheel := tmp_path / "a.whl").touch()
    (path := tmp_path / "pylock.toml").write_text('packages = [{name = "a", wheels = [{path = "../old/a.whl"}]}]')
    document = load_lock_file(str(path), build_spec(tmp_path, "a", install_options=("--find-links", str(tmp_path))))
    assert document["packages"][0]["wheels"] == [{"path": str(wheel)}]


def test_wheel_from_a_local_index_of_pip_is_locked_at_its_remote_url(tmp_path, monkeypatch):
    wheel = write_wheel(tmp_path / "index/dagwire-pinned", "dagwire_pinned")
    link = f'<a href="{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}">wheel</a>'
    wheel.with_name("index.html").write_text(link)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "index").as_uri())
    with serve_private_index(tmp_path / "index", "user", "secret") as url:
        monkeypatch.setenv("PIP_INDEX_URL", url.replace("//", "//user:secret@"))
        spec = build_spec(tmp_path, "dagwire_pinned", install_method="pip")
        text = build_lock_text(spec, [], print, should_upgrade=False)
    assert f'url = "{url}dagwire-pinned/{wheel.name}"' in text


def test_lock_starts_at_the_oldest_python_that_has_a_solution(tmp_path):
    metadata = "Metadata-Version: 2.1\nName: dagwire_pinned\nVersion: 1.0\nRequires-Python: >=3.12\n"
    write_wheel(tmp_path / "wheels", "dagwire_pinned", files={"dagwire_pinned-1.0.dist-info/METADATA": metadata})
    options = "--no-index", f"--find-links={tmp_path}/wheels"
    spec = build_spec(tmp_path, "dagwire_pinned", install_options=options, install_method="uv")
    document = tomllib.loads(build_lock_text(spec, [], print, should_upgrade=False))
    assert document["requires-python"] == ">=3.12"
    assert document["packages"][0]["wheels"][0]["path"] == "wheels/dagwire_pinned-1.0-py3-none-any.whl"
