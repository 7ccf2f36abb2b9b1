"""The digest of a source tree, which is read from a record while the status of each file is unchanged."""

import pytest

from dagwire.environments import records


@pytest.fixture
def source_tree(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(records, "_CLOCK_RESOLUTION_SECONDS", -1)
    (tmp_path / "tree/package").mkdir(parents=True)
    (tmp_path / "tree/package/module.py").write_text("value = 1\n")
    return tmp_path / "tree"


def test_edit_changes_a_recorded_digest(source_tree):
    digest = records.compute_path_digest(str(source_tree))
    (source_tree / "package/module.py").write_text("value = 22\n")
    assert records.compute_path_digest(str(source_tree)) != digest


@pytest.mark.parametrize("target", [".", ".."])
def test_symbolic_link_cycle_adds_no_file(source_tree, target):
    digest = records.compute_path_digest(str(source_tree))
    (source_tree / "package/link").symlink_to(target)
    assert records.compute_path_digest(str(source_tree)) == digest
