"""The cache on a network file system, a noexec mount and a small disk, and after an unpack that was killed.

Mounting needs privileges, so these tests patch the launcher's system calls to emulate those mounts.
"""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dagwire.runtime.cache import eviction, mounts
from dagwire.runtime.cache.pool import lock_entry
from tests.support.packed import build_code_startup, list_cached_copies, pause_task, run_code
from tests.support.peer import run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
GET_PROJECT_DIRECTORY = SCRIPTS.get_project_directory()
NFS_LOCKS = SCRIPTS.emulate_nfs_locks()
NOEXEC_MOUNT = SCRIPTS.emulate_noexec_mount()
KILL_DURING_UNPACK = SCRIPTS.kill_process_during_unpack()
MEGABYTE = 10**6


@pytest.fixture
def launcher_patcher(tmp_path, monkeypatch):
    """A function that prepends `code` to the source of each subsequent launcher process."""
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/bash\nexec {sys.executable} -IS -c "$LAUNCHER_PATCH$3" "${{@:4}}"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("DAGWIRE_PYTHON", str(wrapper))
    return lambda code: monkeypatch.setenv("LAUNCHER_PATCH", code)


def create_cached_copy(root, digit, *, idle_seconds, suffix=".v2", size=MEGABYTE):
    """Create a verified copy of another bundle's project in `root`. An empty `suffix` selects the legacy layout."""
    root.mkdir(0o700, exist_ok=True)
    copy = root / f"app.{digit * 24}.1{suffix}" / "0000"
    (copy / "files").mkdir(parents=True)
    (copy / "files/data").write_bytes(bytes(size))
    for name in ("seal", "checked", *(["lock"] if suffix else [])):
        (copy / name).touch()
    os.utime(copy, (1, time.time() - idle_seconds))
    return copy


def create_empty_copy(root):
    (copy := root / f"app.{'f' * 24}.1.v2" / "0000").mkdir(parents=True)
    (copy / "journal").touch()
    return str(copy)


def test_a_lease_is_exclusive_where_only_regular_files_can_be_locked(minimal_bundle, cache_directory, launcher_patcher):
    launcher_patcher(NFS_LOCKS)
    with pause_task(minimal_bundle, GET_PROJECT_DIRECTORY) as resume_task:
        (copy,) = list_cached_copies(cache_directory, "app")
        assert lock_entry(str(copy), fcntl.LOCK_EX | fcntl.LOCK_NB) is None
        assert run_code(minimal_bundle, GET_PROJECT_DIRECTORY).result == f"{copy.parent}/0001/files"
        assert resume_task().result == f"{copy}/files"


def test_an_image_cache_supports_nfs_locks_and_is_skipped_only_if_mounted_noexec(
    minimal_bundle, cache_directory, launcher_patcher
):
    launcher_patcher(NFS_LOCKS + NOEXEC_MOUNT)
    subprocess.run([minimal_bundle, "--unpack"], check=True)
    code = SCRIPTS.get_sys_prefix()
    assert f"{cache_directory}/image." in run_code(minimal_bundle, code).result
    assert (
        f"{cache_directory}/image." in run_code(minimal_bundle, code, env={"NOEXEC_PATTERN": r"(?!.*/image\.)"}).result
    )
    assert "/deps." in run_code(minimal_bundle, code, env={"NOEXEC_PATTERN": re.escape(str(cache_directory))}).result


@pytest.mark.parametrize(("is_verified", "expected_number"), [(True, "0000"), (False, "0001")])
def test_a_copy_from_another_machine_is_reused_only_if_marked_verified(
    minimal_bundle, cache_directory, is_verified, expected_number
):
    copy = Path(run_code(minimal_bundle, GET_PROJECT_DIRECTORY).result).parent
    (copy / "origin").write_text("another-machine 1")
    (copy / "checked").write_text("another-machine") if is_verified else (copy / "checked").unlink()
    assert Path(run_code(minimal_bundle, GET_PROJECT_DIRECTORY).result).parent.name == expected_number
    assert (copy / "files/helper.py").exists()


@pytest.mark.parametrize("option", ["nolock", "local_lock=flock"])
def test_a_mount_with_local_locks_is_rejected(tmp_path, monkeypatch, option):
    device = tmp_path.stat().st_dev
    line = f"36 1 {os.major(device)}:{os.minor(device)} / /mnt rw shared:1 - nfs4 server:/export rw,{option},hard"
    monkeypatch.setattr(mounts, "read_bytes_or_empty", lambda path: line.encode())
    assert mounts.is_network_file_system(str(tmp_path))
    with pytest.raises(OSError, match=f"mounted with {option}"):
        mounts.check_locking(str(tmp_path))


def test_a_noexec_cache_directory_falls_back_to_the_next_candidate(
    minimal_bundle, cache_directory, tmp_path, launcher_patcher
):
    launcher_patcher(NOEXEC_MOUNT)
    transcript = run_code(
        minimal_bundle, GET_PROJECT_DIRECTORY, env={"NOEXEC_PATTERN": re.escape(str(cache_directory))}
    )
    assert transcript.result.startswith(f"{tmp_path}/home/.cache/dagwire/")
    assert "it is mounted noexec" in transcript.stdout
    assert "it is mounted noexec" in run_code(minimal_bundle, env={"NOEXEC_PATTERN": "/"}).stderr


def test_the_launcher_evicts_idle_copies_above_the_size_limit(minimal_bundle, cache_directory):
    idle_copy, leased_copy = (create_cached_copy(cache_directory, digit, idle_seconds=60) for digit in "01")
    lock = lock_entry(str(leased_copy), fcntl.LOCK_SH)
    assert run_code(minimal_bundle, env={"DAGWIRE_CACHE_SIZE": "1MB"}).result == 1
    os.close(lock)
    assert not idle_copy.exists()
    assert (leased_copy / "files/data").exists()


def test_an_invalid_size_limit_is_reported(minimal_bundle, cache_directory):
    assert "DAGWIRE_CACHE_SIZE is 'large'" in run_code(minimal_bundle, env={"DAGWIRE_CACHE_SIZE": "large"}).stderr


@pytest.mark.parametrize(("text", "expected"), [("0", 0), ("500MB", 5 * 10**8), ("1.5 g", 15 * 10**8), ("2Gi", 2**31)])
def test_size_limits_are_parsed(text, expected):
    assert eviction.parse_size_limit(text) == expected


def test_the_least_recently_used_copies_are_evicted_first(cache_directory):
    newest_copy = create_cached_copy(cache_directory, "0", idle_seconds=10)
    oldest_copy = create_cached_copy(cache_directory, "1", idle_seconds=40)
    legacy_copy = create_cached_copy(cache_directory, "2", idle_seconds=30, suffix="")
    recent_legacy_copy = create_cached_copy(cache_directory, "3", idle_seconds=20, suffix="")
    eviction.reserve_space(create_empty_copy(cache_directory), MEGABYTE, MEGABYTE, int(3.5 * MEGABYTE))
    assert [copy.exists() for copy in (oldest_copy, legacy_copy, recent_legacy_copy, newest_copy)] == [
        False,
        False,
        True,
        True,
    ]


def test_a_copy_that_an_earlier_release_has_locked_is_not_evicted(cache_directory):
    copy = create_cached_copy(cache_directory, "0", idle_seconds=10**7, suffix="")
    lock = os.open(copy, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    eviction.reserve_space(create_empty_copy(cache_directory), 1, 1, 0)
    os.close(lock)
    assert sorted(os.listdir(copy)) == ["checked", "files", "seal"]


def test_a_legacy_copy_on_a_network_file_system_is_evicted_only_if_marked_verified(cache_directory, monkeypatch):
    monkeypatch.setattr(eviction, "is_network_file_system", lambda path: True)
    verified_copy, leased_copy = (
        create_cached_copy(cache_directory, digit, idle_seconds=60, suffix="") for digit in "01"
    )
    (leased_copy / "checked").rename(leased_copy / "taken")
    eviction.reserve_space(create_empty_copy(cache_directory), 1, 1, 0)
    assert verified_copy.exists() is False
    assert leased_copy.exists() is True


def test_eviction_on_a_small_disk_frees_only_the_required_space(cache_directory, monkeypatch):
    def get_disk_status(path):
        free_blocks = (4 * MEGABYTE - eviction.measure_directory(str(cache_directory))) // 1000
        return os.statvfs_result([1000, 1000, 4000, free_blocks, free_blocks, 0, 0, 0, 0, 255])

    existing_copies = [create_cached_copy(cache_directory, digit, idle_seconds=60 - int(digit)) for digit in "012"]
    copy = create_empty_copy(cache_directory)
    monkeypatch.setattr(os, "statvfs", get_disk_status)
    with pytest.raises(OSError, match=r"5\.0 MB are needed"):
        eviction.reserve_space(copy, 5 * MEGABYTE, 5 * MEGABYTE, 10**10)
    assert all(path.exists() for path in existing_copies)
    eviction.reserve_space(copy, MEGABYTE, MEGABYTE, 10**10)
    assert [path.exists() for path in existing_copies] == [False, True, True]


def test_the_launcher_evicts_a_copy_and_retries_when_a_quota_is_exceeded(
    minimal_bundle, cache_directory, launcher_patcher
):
    oldest_copy, newest_copy = (
        create_cached_copy(cache_directory, "0", idle_seconds=60),
        create_cached_copy(cache_directory, "1", idle_seconds=30),
    )
    launcher_patcher(SCRIPTS.emulate_disk_quota(oldest_copy=str(oldest_copy)))
    assert run_code(minimal_bundle, GET_PROJECT_DIRECTORY).result.startswith(f"{cache_directory}/")
    assert oldest_copy.exists() is False
    assert newest_copy.exists() is True


@pytest.mark.parametrize("is_same_file", [True, False])
def test_an_interrupted_unpack_preserves_only_completed_files(
    minimal_bundle, cache_directory, tmp_path, launcher_patcher, is_same_file
):
    launcher_patcher(KILL_DURING_UNPACK)
    assert run_bundle([str(minimal_bundle)], build_code_startup("")).code == -signal.SIGKILL
    (journal,) = cache_directory.glob("deps.*/0000/journal")
    records = [record.partition(b" ")[2].decode() for record in journal.read_bytes().split(b"\0")[1:-1]]
    incomplete_file, *completed_files = (journal.parent / "files" / name for name in records if name.endswith(".py"))
    expected_text, change_times = incomplete_file.read_text(), [path.stat().st_ctime_ns for path in completed_files]
    incomplete_file.write_text(expected_text + "cut")
    (unknown_file := journal.parent / "files/unknown.pth").touch()
    launcher_patcher("")
    assert run_code(minimal_bundle if is_same_file else shutil.copy(minimal_bundle, tmp_path)).result == 1
    assert incomplete_file.read_text() == expected_text
    assert not unknown_file.exists()
    assert not journal.exists()
    assert completed_files
    assert ([path.stat().st_ctime_ns for path in completed_files] == change_times) == is_same_file
