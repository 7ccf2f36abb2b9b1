"""Error reporting for a bundle that is corrupt or was replaced by a Git LFS pointer."""

import pytest

from dagwire.bundle_format import TRAILER, describe_damage, read_manifest
from dagwire.errors import DagError
from dagwire.host.bundle_file import BundleFile
from tests.support.cli import run_cli

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


def invert_byte(data, index):
    return data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]


CORRUPTIONS = {
    "lfs_pointer": (lambda data: LFS_POINTER, "Git LFS pointer"),
    "half": (lambda data: data[: len(data) // 2], "truncated"),
    "last_byte_missing": (lambda data: data[:-1], "truncated"),
    "twenty_bytes": (lambda data: data[:20], "truncated"),
    "crlf": (lambda data: data.replace(b"\n", b"\r\n"), "line endings"),
    "payload": (lambda data: invert_byte(data, len(data) // 2), "checksum does not match"),
    "source": (lambda data: invert_byte(data, data.rindex(b"from dagwire import Bundle")), "source file app.py"),
    "manifest": (lambda data: invert_byte(data, len(data) - TRAILER.size - 1), "manifest is invalid"),
    "trailer": (lambda data: invert_byte(data, len(data) - 10), "trailer is invalid"),
}


def write_corrupt_bundle(bundle, directory, corruption):
    corrupt_bytes, expected_cause = CORRUPTIONS[corruption]
    (path := directory / "sales").write_bytes(corrupt_bytes(bundle.read_bytes()))
    return path, expected_cause


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_bundle_is_reported_with_its_path_and_cause(minimal_bundle, tmp_path, corruption):
    path, expected_cause = write_corrupt_bundle(minimal_bundle, tmp_path, corruption)
    assert describe_damage(path).startswith(f"{path} ")
    assert expected_cause in describe_damage(path)
    with pytest.raises(DagError, match=expected_cause):
        BundleFile(str(path)).verify_checksums()


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_inspect_and_run_report_a_git_lfs_pointer(minimal_bundle, tmp_path, command):
    path, expected_cause = write_corrupt_bundle(minimal_bundle, tmp_path, "lfs_pointer")
    process = run_cli(command, path)
    assert process.returncode != 0
    assert expected_cause in process.stdout + process.stderr


def test_valid_bundles_and_unrelated_files_are_not_reported_as_corrupt(minimal_bundle, tmp_path):
    files = {"_SUCCESS": b"", "deploy": b"#!/bin/sh\n# A script\n", "stub": b"#!/bin/sh\n", "data.csv": LFS_POINTER}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    paths = [minimal_bundle, tmp_path, tmp_path / "missing", *tmp_path.iterdir()]
    assert read_manifest(minimal_bundle)
    assert [describe_damage(path) for path in paths] == [None] * len(paths)
