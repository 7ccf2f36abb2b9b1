import textwrap

import pytest

from dagwire.pack.build import pack_entry_script
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
ENTRY = SCRIPTS.serve_exec_bundle()


def write_tree(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    return directory


@pytest.fixture
def project_factory(tmp_path):
    """A function that writes a project with `files` and an app.py whose handler executes its `code` argument."""
    return lambda files=None, name="project": write_tree(tmp_path / name, {"app.py": ENTRY, **(files or {})})


@pytest.fixture(scope="session")
def minimal_bundle(tmp_path_factory):
    directory = write_tree(tmp_path_factory.mktemp("plain") / "project", {"app.py": ENTRY, "helper.py": "VALUE = 1"})
    pack_entry_script(directory / "app.py", directory.parent / "app")
    return directory.parent / "app"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "cache"
