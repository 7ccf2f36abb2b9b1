"""A task runs the build that its host opened, whatever has changed since its fork server started."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dagwire.host.bundle_file import BundleFile
from dagwire.pack.build import pack_entry_script
from dagwire.runtime.cache.image import is_in_image
from dagwire.runtime.cache.pool import remove_directory
from harness.pythons import ensure_other_python
from tests.integration.forkserver.conftest import FILES
from tests.integration.forkserver.worker import build_packed_spec
from tests.integration.pack.conftest import write_tree
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
GET_VALUE = SCRIPTS.get_helper_value()


@pytest.fixture(scope="module")
def bundle_paths(project_directory, tmp_path_factory):
    """The paths of two builds, by `helper.VALUE`. Their sources differ only in that value."""
    files = FILES | {"helper.py": FILES["helper.py"].replace("VALUE = 1", "VALUE = 2")}
    directory = write_tree(tmp_path_factory.mktemp("replacing") / "project", files)
    pack_entry_script(directory / "app.py", directory.parent / "app")
    return {1: project_directory.parent / "app", 2: directory.parent / "app"}


@pytest.fixture
def build_deployer(bundle_paths, tmp_path, monkeypatch):
    """A function that moves a build to the deployed path, and returns that path."""
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    return lambda value: str(shutil.copy(bundle_paths[value], tmp_path / "next").replace(tmp_path / "current"))


def test_the_opened_build_is_verified_and_run_after_its_path_is_replaced(build_deployer, worker_factory):
    bundle_file = BundleFile(build_deployer(1))
    build_deployer(2)
    bundle_file.verify_checksums()
    assert worker_factory(bundle_file.build_launch_spec(dict(os.environ))).run_task(GET_VALUE, cold=True).result == 1


def test_server_started_during_a_deployment_runs_the_build_of_its_key(build_deployer, worker_factory):
    worker = worker_factory(BundleFile(build_deployer(1)).build_launch_spec(dict(os.environ)))
    build_deployer(2)
    worker.warm_up_server()
    worker.launch_spec = BundleFile(build_deployer(1)).build_launch_spec(dict(os.environ))
    assert worker.run_warm_task(GET_VALUE).result == 1


def overwrite_in_place(path, content):
    with open(path, "wb") as file:
        file.write(content)


def test_replacement_overwrite_and_rollback_run_their_build_on_one_server(build_deployer, bundle_paths, worker_factory):
    worker = worker_factory(build_packed_spec(path := build_deployer(1)))
    server = worker.warm_up_server()
    results = []
    for value, is_in_place in [(2, False), (1, False), (2, True), (1, True)]:
        if is_in_place:
            overwrite_in_place(path, bundle_paths[value].read_bytes())
        else:
            build_deployer(value)
        worker.launch_spec = build_packed_spec(path)
        with worker.start_task(GET_VALUE) as task:
            results.append((task.wait_for_exit().result, task.parent_pid))
    assert results == [(value, server.pid) for value in (2, 1, 2, 1)]


def test_server_that_booted_from_an_overwritten_file_is_replaced(build_deployer, bundle_paths, worker_factory):
    bundle_file = BundleFile(path := build_deployer(1))
    worker = worker_factory(bundle_file.build_launch_spec(dict(os.environ)))
    identity = bundle_file.config["environment"].encode()
    overwrite_in_place(path, bundle_paths[2].read_bytes().replace(identity, identity[::-1]))
    stale_server = worker.warm_up_server()
    overwrite_in_place(path, bundle_paths[1].read_bytes())
    assert worker.run_task(GET_VALUE).result == 1
    assert worker.warm_up_server() != stale_server


def test_evicted_cache_entry_is_rebuilt_for_a_new_server(build_deployer, worker_factory, tmp_path):
    worker = worker_factory(build_packed_spec(build_deployer(1)))
    stale_server = worker.warm_up_server()
    for pool in (tmp_path / "cache").glob("deps.*"):
        remove_directory(str(pool))
    assert worker.run_task(GET_VALUE, cold=True).result == 1  # rebuilds the entry at the same path
    assert worker.warm_up_server() != stale_server


def test_changed_interpreter_gets_a_new_server(build_deployer, worker_factory, tmp_path, monkeypatch):
    def write_wrapper(label):
        wrapper.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@" # {label}\n')
        wrapper.chmod(0o755)

    monkeypatch.setenv("DAGWIRE_PYTHON", str(wrapper := tmp_path / "python"))
    write_wrapper("old")
    worker = worker_factory(build_packed_spec(build_deployer(1)))
    stale_server = worker.warm_up_server()
    write_wrapper("upgraded")
    assert worker.warm_up_server() != stale_server


@pytest.mark.long
def test_server_runs_from_an_unpacked_image(build_deployer, worker_factory):
    subprocess.run(
        ["/bin/sh", path := build_deployer(1), "--unpack"], check=True, env=build_packed_spec(path).environment
    )
    worker = worker_factory(build_packed_spec(path))
    worker.warm_up_server()
    assert is_in_image(str(Path(worker.run_warm_task(SCRIPTS.get_library_path()).result).parents[5]))


@pytest.mark.long
def test_bundle_for_another_python_starts_warm(project_directory, worker_factory, tmp_path, monkeypatch):
    version, interpreter = ensure_other_python()
    pack_entry_script(project_directory / "app.py", tmp_path / "app", python=version)
    monkeypatch.setenv("DAGWIRE_PYTHON", interpreter)
    worker = worker_factory(build_packed_spec(tmp_path / "app"))
    worker.warm_up_server()
    assert worker.run_warm_task(SCRIPTS.get_python_version()).result == version


def test_bundle_of_an_earlier_release_has_no_server(bundle_paths):
    bundle_file = BundleFile(str(bundle_paths[1]))
    bundle_file.config["hosting"] = 2
    assert bundle_file.build_launch_spec({}, preload=["numpy"]).server is None


def test_coordinator_of_an_earlier_release_is_told_to_start_cold(bundle_paths):
    launch_spec = build_packed_spec(bundle_paths[1])
    host_socket, server_socket = socket.socketpair()
    with host_socket, server_socket:
        subprocess.run(
            [*launch_spec.command, f"--serve=fd:{server_socket.fileno()}"],
            env=launch_spec.environment,
            pass_fds=[server_socket.fileno(), *launch_spec.inherited_descriptors],
            check=True,
        )
        assert host_socket.recv(4096, socket.MSG_DONTWAIT).startswith(b"cold the bundle is newer")


def test_padding_changes_the_file_size_of_builds_with_equal_part_sizes(bundle_paths):
    paddings = [BundleFile(str(path)).config["parts"]["padding"][1] for path in bundle_paths.values()]
    assert paddings[0] != paddings[1]
    assert bundle_paths[1].stat().st_size != bundle_paths[2].stat().st_size
