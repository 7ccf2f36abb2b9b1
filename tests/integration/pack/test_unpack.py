"""The `dagwire unpack` command, which populates a cache for a container image."""

import multiprocessing
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from dagwire.bundle_format import TRAILER, compute_executable_checksum
from tests.integration.pack.conftest import ENTRY, write_tree
from tests.support.packed import build_code_startup, list_cached_copies, run_code
from tests.support.packing import pack_project
from tests.support.peer import run_bundle
from tests.support.scripts import Scripts
from tests.support.warm import run_tasks

SCRIPTS = Scripts(__file__)
IS_ROOT = os.geteuid() == 0
NOBODY_ID = 65534
CURRENT_PYTHON = Path(sys.executable).resolve()
IS_IN_ROOTS_HOME = IS_ROOT and not all(directory.stat().st_mode & stat.S_IXOTH for directory in CURRENT_PYTHON.parents)
PYTHON = str(Path("/usr/bin/python3").resolve() if IS_IN_ROOTS_HOME else CURRENT_PYTHON)
PYTHON_VERSION = subprocess.check_output([PYTHON, "-c", SCRIPTS.print_python_version()], text=True)
GET_PREFIX = SCRIPTS.get_sys_prefix()
# The edit preserves the file's size and mtime.
EDIT_DEPENDENCY = SCRIPTS.edit_dependency()
IS_EDITED = SCRIPTS.is_dependency_edited()


def run_unpack_command(bundle, **variables):
    command = [sys.executable, "-m", "dagwire", "unpack", bundle]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False, umask=0o077)


def find_dependency_copy(cache_directory):
    return next(copy for copy in list_cached_copies(cache_directory, "image") if (copy / "files/bin").exists())


@pytest.fixture(scope="module")
def image_root(tmp_path_factory):
    """A world-readable directory with the bundle `app` and its unpacked cache in `layer`."""
    project = write_tree(tmp_path_factory.mktemp("built") / "project", {"app.py": ENTRY, "helper.py": "VALUE = 1"})
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        directory = Path(name)
        directory.chmod(0o755)
        shutil.copy(pack_project(project, python=PYTHON_VERSION), directory / "app")
        process = run_unpack_command(directory / "app", DAGWIRE_CACHE=str(directory / "cache"), DAGWIRE_PYTHON=PYTHON)
        assert process.returncode == 0, process.stderr
        (directory / "cache").rename(directory / "layer")
        yield directory


@pytest.fixture
def image_dependency_copy(image_root, monkeypatch):
    """The dependencies in a copy of the cache with new inodes and timestamps, as in a new pod."""
    shutil.copytree(image_root / "layer", image_root / "cache", symlinks=True, copy_function=shutil.copy)
    (image_root / "tmp").mkdir()
    (image_root / "tmp").chmod(0o1777)
    for name, value in {"DAGWIRE_CACHE": "cache", "TMPDIR": "tmp", "HOME": "app"}.items():
        monkeypatch.setenv(name, str(image_root / value))
    monkeypatch.setenv("DAGWIRE_PYTHON", PYTHON)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    yield find_dependency_copy(image_root / "cache")
    subprocess.run(["chmod", "-R", "u+w", image_root / "cache"], check=True)
    shutil.rmtree(image_root / "cache")
    shutil.rmtree(image_root / "tmp")


def run_code_as_read_only_user(bundle, code, **options):
    """Run `code` in `bundle` without write access to the cache: as another user if root, otherwise after a chmod."""
    if not IS_ROOT:
        subprocess.run(["chmod", "-R", "a-w", os.environ["DAGWIRE_CACHE"]], check=True)
    setpriv_command = (
        ["/usr/bin/setpriv", f"--reuid={NOBODY_ID}", f"--regid={NOBODY_ID}", "--clear-groups"] if IS_ROOT else []
    )
    return run_bundle([*setpriv_command, str(bundle)], build_code_startup(code), cwd="/", **options)


def list_unpacked_parts(image_root):
    return sorted(pool.name.partition(".")[0] for pool in image_root.glob("tmp/dagwire-*/*"))


def become_read_only_user():
    """Remove this process's write access to the cache. Only a host of the same user can use a fork server."""
    if IS_ROOT:
        os.setgroups([])
        os.setgid(NOBODY_ID)
        os.setuid(NOBODY_ID)
        sys.executable = PYTHON  # it starts the server, and root's interpreter may be unreadable
    else:
        subprocess.run(["chmod", "-R", "a-w", os.environ["DAGWIRE_CACHE"]], check=True)


def run_warm_code(bundle, startup_message):
    transcript = run_bundle([str(bundle)], startup_message, cwd="/", transport="warm")
    return transcript.result, transcript.text


def test_another_user_unpacks_only_the_project_and_compiles_nothing(image_root, image_dependency_copy):
    transcript = run_code_as_read_only_user(image_root / "app", SCRIPTS.collect_image_startup_state())
    assert transcript.result == [str(image_dependency_copy / "files"), [], "_SnapshotLoader", False]
    assert "DAGWIRE_CACHE" not in transcript.text
    assert list_unpacked_parts(image_root) == ["app"]


def test_fork_server_of_another_user_runs_from_the_image(image_root, image_dependency_copy):
    startup_message = build_code_startup(SCRIPTS.collect_image_startup_state())
    run_warm_code(image_root / "app", startup_message)  # imports the modules that the other user may be unable to read
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), become_read_only_user) as executor:
        result, text = executor.submit(run_warm_code, image_root / "app", startup_message).result()
    assert result == [str(image_dependency_copy / "files"), [], "_SnapshotLoader", False]
    assert "DAGWIRE_CACHE" not in text
    assert list_unpacked_parts(image_root) == ["app", "servers"]


@pytest.fixture(scope="module")
def changed_bundle(tmp_path_factory):
    files = {"app.py": ENTRY, "helper.py": "VALUE = 2"}
    return pack_project(write_tree(tmp_path_factory.mktemp("later") / "project", files), python=PYTHON_VERSION)


def test_an_image_cache_is_used_by_a_bundle_with_changed_code(image_root, image_dependency_copy, changed_bundle):
    transcript = run_code_as_read_only_user(
        shutil.copy(changed_bundle, image_root / "tmp"), SCRIPTS.get_prefix_and_value()
    )
    assert transcript.result == [str(image_dependency_copy / "files"), 2]
    assert list_unpacked_parts(image_root) == ["app"]


@pytest.fixture(scope="module")
def param_bundle(tmp_path_factory):
    files = {"app.py": ENTRY, "helper.py": "from dagwire import Param"}
    return pack_project(write_tree(tmp_path_factory.mktemp("param") / "project", files), python=PYTHON_VERSION)


def test_an_image_cache_is_used_by_a_bundle_that_needs_more_private_libraries(
    image_root, image_dependency_copy, param_bundle
):
    code = SCRIPTS.get_prefix_and_validate_param()
    transcript = run_code_as_read_only_user(shutil.copy(param_bundle, image_root / "tmp"), code)
    assert transcript.result == [str(image_dependency_copy / "files"), "1 is not of type 'string'"]
    assert list_unpacked_parts(image_root) == ["app", "libraries"]
    assert "DAGWIRE_CACHE" not in transcript.text


def test_a_write_to_an_image_cache_does_not_affect_later_tasks(image_root, image_dependency_copy):
    assert [run_code(image_root / "app", GET_PREFIX).result for _ in range(2)] == [
        str(image_dependency_copy / "files")
    ] * 2
    assert run_code(image_root / "app", EDIT_DEPENDENCY + IS_EDITED).result is True
    assert run_code_as_read_only_user(image_root / "app", IS_EDITED).result is False
    assert run_code(image_root / "app", IS_EDITED).result is False


def test_a_forked_tasks_write_to_an_image_cache_does_not_affect_later_tasks(image_root, image_dependency_copy):
    _, warm_results, reasons = run_tasks(image_root / "app", GET_PREFIX)
    assert warm_results == [str(image_dependency_copy / "files")] * 2
    assert reasons == []
    assert run_code(image_root / "app", EDIT_DEPENDENCY + IS_EDITED, transport="warm").result is True
    assert run_code(image_root / "app", IS_EDITED, transport="warm").result is False


@pytest.mark.parametrize("directory", ["../..", "..", ".", "files"])
def test_a_group_writable_image_cache_is_skipped(image_root, image_dependency_copy, directory):
    (image_dependency_copy / directory).chmod(0o775)
    assert "/deps." in run_code(image_root / "app", GET_PREFIX).result


def test_an_incomplete_image_cache_is_skipped_until_it_is_unpacked_again(image_root, image_dependency_copy):
    (image_dependency_copy / "complete").unlink()
    assert "/deps." in run_code(image_root / "app", GET_PREFIX).result
    assert run_unpack_command(image_root / "app").returncode == 0
    assert run_code_as_read_only_user(image_root / "app", GET_PREFIX).result == str(image_dependency_copy / "files")


def test_the_warning_suggests_unpack_unless_the_directory_permissions_are_insecure(image_root, image_dependency_copy):
    image_dependency_copy.parent.rename(image_dependency_copy.parent.with_name("image.of-another-bundle"))
    transcript = run_code_as_read_only_user(image_root / "app", GET_PREFIX)
    assert "/deps." in transcript.result
    assert "Run `dagwire unpack` on this bundle again" in transcript.stdout
    (image_root / "cache").chmod(0o775)
    transcript = run_bundle([str(image_root / "app")], build_code_startup(GET_PREFIX))
    assert "another user owns or can write to" in transcript.stdout
    assert "dagwire unpack" not in transcript.stdout


def test_eviction_skips_an_image_cache(image_root, image_dependency_copy):
    for path in (image_dependency_copy, image_dependency_copy.parent):
        os.utime(path, (0, 0))
    run_code(image_root / "app")
    assert (image_dependency_copy / "complete").exists()


def test_unpack_reports_the_cause_of_a_failure(minimal_bundle, cache_directory, tmp_path):
    assert "is a script. Pack it first" in run_unpack_command(minimal_bundle.parent / "project/app.py").stderr
    (old_bundle := tmp_path / "old").write_bytes(
        minimal_bundle.read_bytes().replace(b"'cache.image'", b"'cache.other'")
    )
    assert "is damaged" in run_unpack_command(old_bundle).stderr
    with old_bundle.open("r+b") as file:
        checksum = compute_executable_checksum(file)
        file.seek(12 - TRAILER.size, os.SEEK_END)
        file.write(checksum)
    assert "packed by an older dagwire" in run_unpack_command(old_bundle).stderr
    cache_directory.mkdir()
    cache_directory.chmod(0o777)
    process = run_unpack_command(minimal_bundle)
    assert process.returncode == 1
    assert list(cache_directory.iterdir()) == []
    assert "another user owns or can write to" in process.stderr
