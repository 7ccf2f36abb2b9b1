import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagwire.host.bundle_metadata import read_bundle
from dagwire.launcher import unpacker
from dagwire.pack.archive import write_archive
from dagwire.pack.build import pack_entry_script
from harness.airflow import wait_until
from harness.pythons import ensure_other_python
from tests.support.packed import list_cached_copies, run_code
from tests.support.packing import list_archive_members
from tests.support.parsers import build_archive, extract_archive
from tests.support.peer import FakeSupervisor, build_parse_request, build_startup, encode_frame, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
GET_HELPER_PATH = SCRIPTS.get_helper_path()


def read_change_times(cache_directory):
    return {path: path.lstat().st_ctime_ns for path in cache_directory.glob("*/*/files/**/*")}


def test_a_warm_start_neither_unpacks_hashes_nor_compiles(minimal_bundle, cache_directory, transport):
    run_code(minimal_bundle)
    assert not list(cache_directory.rglob("*.snapshot")), (
        "writing a snapshot would add latency to a pod that starts only once"
    )
    run_code(minimal_bundle)
    change_times = read_change_times(cache_directory)
    transcript = run_code(minimal_bundle, SCRIPTS.list_loaded_modules(), transport=transport)
    assert read_change_times(cache_directory) == change_times
    assert not {"zipfile", "hashlib", "shutil"} & set(transcript.result)


def test_a_cold_start_compiles_only_modules_that_the_project_does_not_import(
    project_factory, cache_directory, tmp_path
):
    files = {"helper.py": SCRIPTS.define_lazy_packaging_helper(), "requirements.txt": "packaging==24.2"}
    pack_entry_script(project_factory(files) / "app.py", tmp_path / "app")
    code = SCRIPTS.list_compiled_files()
    assert run_code(tmp_path / "app", code).result == [["_elffile.py"], True]
    pack_entry_script(project_factory({**files, "helper.py": "import packaging.tags"}) / "app.py", tmp_path / "app")
    assert run_code(tmp_path / "app").result == 1
    assert len(list_cached_copies(cache_directory, "deps")) == 1


def test_bytecode_matches_the_packed_source_if_a_file_changes_during_a_pack(project_factory, tmp_path, monkeypatch):
    directory = project_factory({"helper.py": "VALUE = 1"})

    def write_archive_and_edit_source(files, destination):
        sizes = write_archive(files, destination)
        if "helper.py" in files:
            (directory / "helper.py").write_text("VALUE = 2")
        return sizes

    monkeypatch.setattr("dagwire.pack.parts.write_archive", write_archive_and_edit_source)
    pack_entry_script(directory / "app.py", tmp_path / "app")
    transcript = run_code(tmp_path / "app", SCRIPTS.get_helper_value_and_source())
    assert transcript.result == [1, "VALUE = 1"]


def test_an_import_for_bytecode_selection_does_not_write_to_the_home_directory(
    project_factory, cache_directory, tmp_path
):
    (tmp_path / "home").mkdir()
    wheel = tmp_path / "project/home_writer-1-py3-none-any.whl"
    directory = project_factory({"helper.py": SCRIPTS.define_lazy_home_writer_helper(), "requirements.txt": str(wheel)})
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("home_writer.py", SCRIPTS.create_file_in_home_directory())
        archive.writestr("home_writer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: home_writer\nVersion: 1")
        archive.writestr("home_writer-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("home_writer-1.dist-info/RECORD", "")
    pack_entry_script(directory / "app.py", tmp_path / "app")
    assert any("/home_writer." in name for name in list_archive_members(tmp_path / "app", "compiled"))
    assert not (tmp_path / "home/marker").exists()


def test_a_cold_start_connects_before_it_unpacks(minimal_bundle, cache_directory):
    run_code(minimal_bundle)
    (copy,) = list_cached_copies(cache_directory, "deps")
    shutil.rmtree(copy)
    lock_descriptor = os.open(copy.parent / "lock", os.O_RDWR | os.O_CREAT)
    fcntl.flock(lock_descriptor, fcntl.LOCK_EX)  # unpacking cannot begin, and the peer still accepts both connections
    peer = FakeSupervisor([str(minimal_bundle)])
    assert not copy.exists()
    os.close(lock_descriptor)
    with peer:
        peer.send_bytes(encode_frame(0, build_startup(arguments={"code": "result = 1"}), None))
        assert peer.serve_requests().result == 1


def test_repacking_reuses_the_dependencies_and_does_not_affect_a_running_task(
    project_factory, cache_directory, tmp_path
):
    bundle = tmp_path / "app"
    old_bundle = pack_entry_script(project_factory({"helper.py": "VALUE = 'old'"}) / "app.py", bundle)
    code = SCRIPTS.import_helper_after_signal(signal_path=str(tmp_path / "resume"))
    with FakeSupervisor([str(bundle)]) as peer:
        peer.send_bytes(encode_frame(0, build_startup(arguments={"code": code}), None))
        peer.wait_for_output("ready")
        pack_entry_script(project_factory({"helper.py": "VALUE = 'new'"}) / "app.py", bundle)
        (first_copy,) = list_cached_copies(cache_directory, "app")
        os.utime(first_copy, (1, 1))  # old enough for eviction, but still in use
        assert run_code(bundle, "from helper import VALUE as result").result == "new"
        (tmp_path / "resume").touch()
        transcript = peer.serve_requests()
    assert transcript.result == "old"
    assert f"build {old_bundle.build_id}" in transcript.text
    assert len(list_cached_copies(cache_directory, "app")) == 2
    assert len(list_cached_copies(cache_directory, "deps")) == 1
    os.utime(first_copy, (1, 1))
    pack_entry_script(project_factory({"helper.py": "VALUE = 'third'"}) / "app.py", bundle)
    run_code(bundle)
    assert len(list_cached_copies(cache_directory, "app")) == 2, "the first copy is evicted once no task uses it"
    assert not first_copy.exists(), "the first copy is evicted once no task uses it"


def test_concurrent_cold_starts_share_one_copy_of_the_dependencies(minimal_bundle, cache_directory):
    with ThreadPoolExecutor(20) as threads:
        results = list(threads.map(lambda _: run_code(minimal_bundle, SCRIPTS.get_sys_prefix()).result, range(20)))
    assert len(set(results)) == 1
    assert len(list_cached_copies(cache_directory, "deps")) == 1
    assert cache_directory.stat().st_mode & 0o077 == 0


def test_the_launcher_recovers_from_an_interrupted_unpack(minimal_bundle, cache_directory):
    with FakeSupervisor([str(minimal_bundle)]) as peer:
        wait_until("the unpack to start", lambda: list(cache_directory.glob("deps.*/0000/files/lib")), 30, 0.001)
        peer.process.send_signal(signal.SIGKILL)
    assert run_code(minimal_bundle).result == 1
    assert len(list_cached_copies(cache_directory, "deps")) == 1


@pytest.mark.parametrize(
    "pattern",
    [
        "app.*/0000/files/helper.py",
        "deps.*/**/msgspec",
        "deps.*/0000/files/bin/python",
        "*/0000/seal",
        "*/0000/files",
        "*",
    ],
)
def test_deleted_cache_files_are_restored(minimal_bundle, cache_directory, pattern):
    run_code(minimal_bundle)
    time.sleep(0.05)  # ctime has the resolution of the kernel's tick
    assert list(cache_directory.glob(pattern))
    for path in list(cache_directory.glob(pattern)):
        parent_status = path.parent.stat()
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        os.utime(path.parent, ns=(parent_status.st_atime_ns, parent_status.st_mtime_ns))
    assert (
        run_code(
            minimal_bundle,
            SCRIPTS.import_msgspec_in_subprocess(),
        ).result
        == 0
    )


@pytest.mark.parametrize("home", ["", "/proc/nowhere"])
def test_the_cache_falls_back_to_a_private_temporary_directory_without_a_usable_home(
    minimal_bundle, cache_directory, tmp_path, home
):
    transcript = run_code(minimal_bundle, GET_HELPER_PATH, env={"DAGWIRE_CACHE": "", "HOME": home})
    assert transcript.result.startswith(f"{tmp_path}/dagwire-{os.geteuid()}/")


def test_the_launcher_reports_a_full_disk_and_removes_the_partial_copy(minimal_bundle, cache_directory):
    # A file size limit emulates a full disk: writes fail in every cache directory.
    transcript = run_bundle(["sh", "-c", 'ulimit -f 200; exec "$0" "$@"', str(minimal_bundle)], build_startup())
    (line,) = transcript.stderr.splitlines()
    assert "cannot unpack" in line
    assert list_cached_copies(cache_directory) == []
    assert run_code(minimal_bundle).result == 1


@pytest.mark.parametrize("writable_pattern", ["", "app.*"])
def test_a_world_writable_cache_directory_is_not_used(minimal_bundle, cache_directory, tmp_path, writable_pattern):
    run_code(minimal_bundle)
    next(cache_directory.glob("app.*/0000/files/helper.py")).write_text("VALUE = 6")
    (next(cache_directory.glob(writable_pattern)) if writable_pattern else cache_directory).chmod(0o777)
    transcript = run_code(minimal_bundle, "from helper import VALUE as result")
    assert transcript.result == 1
    assert "DAGWIRE_CACHE is not usable" in transcript.stdout


def test_a_directory_of_another_user_is_not_private(tmp_path, monkeypatch):
    from dagwire.launcher.launcher import is_private

    assert is_private(str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert not is_private(str(tmp_path))


def test_a_task_and_its_children_import_only_the_bundles_packages(minimal_bundle, cache_directory, tmp_path):
    site = tmp_path / f"home/.local/lib/python3.{sys.version_info[1]}/site-packages"
    site.mkdir(parents=True)
    (site / "from_user_site.py").touch()
    (tmp_path / "from_pythonpath.py").touch()
    code = SCRIPTS.find_modules_in_child_processes()
    env = {"DAGWIRE_PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    assert run_code(minimal_bundle, code, env=env, cwd=tmp_path).result == [[False, False, False, True, True]] * 4


def test_an_incompatible_or_missing_interpreter_is_reported_in_one_line(minimal_bundle, cache_directory):
    version, python = ensure_other_python()
    for interpreter, expected_message in (
        (python, f"is Python {version} on"),
        ("/no/python", "/no/python does not exist"),
    ):
        env = {"DAGWIRE_PYTHON": interpreter}
        (line,) = run_code(minimal_bundle, env=env).stderr.splitlines()
        assert expected_message in line
        assert "set DAGWIRE_PYTHON" in line
        assert run_bundle([str(minimal_bundle)], build_parse_request(), env=env).requests[0]["import_errors"] == {
            "team/app": line
        }
    process = subprocess.run([minimal_bundle], env={"PATH": "/nowhere"}, capture_output=True, text=True, check=False)
    assert process.returncode == 127
    assert "and none was found" in process.stderr


@pytest.mark.parametrize(
    ("part", "pool"), [("deps", "deps"), ("compiled", "deps"), ("libraries", "libraries"), ("app", "app")]
)
def test_a_corrupt_bundle_is_not_unpacked(minimal_bundle, cache_directory, tmp_path, part, pool):
    data = bytearray(minimal_bundle.read_bytes())
    offset, size, _ = read_bundle(minimal_bundle).config["parts"][part]
    data[len(data) - len(data.split(b"\0", 3)[3]) + offset + size // 2] ^= 1
    shutil.copy(minimal_bundle, tmp_path / "corrupt").write_bytes(data)
    assert f"the checksum of its {part} part is wrong" in run_code(tmp_path / "corrupt").stderr
    assert list_cached_copies(cache_directory, pool) == []


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside", "a//b"])
def test_an_archive_entry_is_never_extracted_outside_the_cache(tmp_path, name):
    with (
        tempfile.TemporaryFile(buffering=0) as file,
        pytest.raises(unpacker.CorruptBundleError, match="it holds the path"),
    ):
        file.write(data := build_archive(name))
        extract_archive(file, data, str(tmp_path / "files"))
    assert list(tmp_path.iterdir()) == []


def test_bundle_and_cache_paths_may_contain_special_characters(minimal_bundle, tmp_path):
    directory = tmp_path / 'l\'été $(touch x) "dags"'
    directory.mkdir()
    assert run_code(
        shutil.copy(minimal_bundle, directory), GET_HELPER_PATH, env={"DAGWIRE_CACHE": str(directory / "c")}
    ).result.startswith(str(directory))


def test_a_legacy_cache_entry_is_evicted_only_when_unused(minimal_bundle, cache_directory):
    cache_directory.mkdir(0o700)
    used_entry, unused_entry = (cache_directory / f"app-{digit * 24}" for digit in "01")
    for entry in (used_entry, unused_entry):
        entry.mkdir()
        (entry / "ready").touch()
        os.utime(entry, (1, 1))
    os.utime(unused_entry / "ready", (1, 1))
    run_code(minimal_bundle)
    assert used_entry.exists()
    assert not unused_entry.exists()
