"""Tests of the entries that `dagwire sync` writes, after a copy that changes their ctimes as an image layer does."""

import os
import shutil

from dagwire.environments.entries import lease_entry, write_to_image


def test_copied_image_entry_needs_no_build(tmp_path, monkeypatch):
    def create_files(directory):
        os.makedirs(f"{directory}/package")

    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "build"))
    with write_to_image():
        os.close(lease_entry("deps", "0" * 32, create_files).lock)
    monkeypatch.setenv("DAGWIRE_CACHE", str(shutil.copytree(tmp_path / "build", tmp_path / "worker")))
    lease = lease_entry("deps", "0" * 32, None)
    os.close(lease.lock)
    assert lease.files_directory.startswith(f"{tmp_path}/worker/image.")
