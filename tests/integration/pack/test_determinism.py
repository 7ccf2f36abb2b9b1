"""Determinism of `pack`: under resource exhaustion, the output is byte-identical or the command fails."""

import sys
from pathlib import Path

import pytest

from dagwire.pack import bytecode
from dagwire.pack.dependencies.uv import Uv
from dagwire.pack.errors import PackError
from dagwire.pack.files.selection import FileSelection
from dagwire.pack.target import choose_target
from tests.integration.pack.conftest import write_tree
from tests.support.packing import pack_project
from tests.support.scripts import Scripts
from tests.support.wheels import write_wheel

SCRIPTS = Scripts(__file__)


@pytest.fixture
def loaded_module_finder(tmp_path, monkeypatch):
    """A function that imports the module `library`, with `source` as its code, as `pack` does to select bytecode."""
    monkeypatch.setattr(bytecode, "_RUN_PATH", [])

    def find_loaded_modules(source):
        launcher = f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site" exec "{sys.executable}" "$@"'
        write_tree(tmp_path, {"bin/python": launcher, "site/library.py": source, "site/extra.py": ""})
        (tmp_path / "bin/python").chmod(0o755)
        files = bytecode.find_loaded_files(tmp_path, tmp_path / "app", [("library",)], set())
        return {Path(file).stem for file in files if file.startswith(f"{tmp_path}/site/")}

    return find_loaded_modules


@pytest.mark.parametrize(
    "source",
    [
        SCRIPTS.kill_current_process(),
        SCRIPTS.exit_process_with_code_0(),
        "raise MemoryError",
        "raise ImportError from BlockingIOError(__import__('errno').EAGAIN, 'fork')",
        'raise RuntimeError("can\'t start new thread")',
        SCRIPTS.exceed_subprocess_timeout(),
    ],
)
def test_pack_fails_if_an_import_fails_from_resource_exhaustion(loaded_module_finder, source):
    with pytest.raises(PackError, match="importing library to select its bytecode"):
        loaded_module_finder(source)


def test_pack_fails_if_an_import_times_out(loaded_module_finder, monkeypatch):
    monkeypatch.setattr(bytecode, "_IMPORT_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(PackError, match=r"importing library .* exceeded 0\.1 s"):
        loaded_module_finder(SCRIPTS.block_import_for_one_minute())


def test_an_import_that_always_fails_is_skipped(loaded_module_finder):
    assert loaded_module_finder("import extra, missing_extra") == {"extra"}


def test_imports_in_background_threads_are_ignored(loaded_module_finder):
    source = SCRIPTS.import_module_in_thread()
    assert loaded_module_finder(source) == {"library"}


def test_a_library_that_crashes_on_import_is_packed_if_imported_dynamically(project_factory, tmp_path):
    wheel = write_wheel(tmp_path, "crashing", files={"crashing.py": SCRIPTS.exit_process_with_code_3()})
    helper = SCRIPTS.define_dynamic_import_helper()
    assert pack_project(project_factory({"requirements.txt": str(wheel), "helper.py": helper})).exists()


def test_a_snapshot_preserves_file_contents_after_the_source_changes(tmp_path):
    selection = FileSelection({"a.py": write_tree(tmp_path, {"a.py": "before"}) / "a.py"})
    selection.create_snapshot(tmp_path / "snapshot", ())
    (tmp_path / "a.py").write_text("after")
    assert selection.files["a.py"].read_text() == "before"


def test_a_file_in_several_wheels_is_installed_from_the_last_wheel_by_name(tmp_path):
    for name in "abcdefgh":
        write_wheel(tmp_path, name, files={"common.py": name})
    uv = Uv(choose_target(None, None), sys.executable, tmp_path)
    uv.install_packages(tmp_path / "prefix", "--no-index", "--find-links", str(tmp_path), *"abcdefgh")
    assert (uv.get_site_packages(tmp_path / "prefix") / "common.py").read_text() == "h"
