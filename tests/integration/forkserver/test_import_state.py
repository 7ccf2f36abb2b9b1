"""A fork has no stale state from a clock, a data file, a plugin or startup code, and runs its libraries' finalizers."""

import pytest

from tests.integration.forkserver.preloading import start_preload_driver

PLUGIN_LOADERS = {
    "entry point": "from importlib.metadata import EntryPoint; EntryPoint('name', 'plugin.hooks', 'group').load()",
    "configuration": "import_string = lambda: __import__('plugin.hooks')\n"
    "import_string.__code__ = import_string.__code__.replace(co_qualname='import_string'); import_string()",
}


@pytest.fixture(scope="module")
def preload_driver():
    with start_preload_driver(TZ="zone", TZDIR="zones") as preload_modules:
        yield preload_modules


@pytest.mark.parametrize(
    ("expression", "is_refused"),
    [("pandas.Timestamp.now()", True), ("pandas.to_datetime('today')", True), ("pandas.to_datetime('2020')", False)],
)
def test_a_native_read_of_the_clock_is_refused(preloader, expression, is_refused):
    stub = "import types; to_datetime = str; Timestamp = types.SimpleNamespace(now=int)"
    response = preloader({"site/pandas.py": stub, "site/sample.py": f"import pandas; DAY = {expression}"})
    assert ("reads the clock" in str(response["reason"])) is is_refused


@pytest.mark.parametrize("function", ["os.path.realpath", "os.readlink"])
def test_a_server_retires_when_a_link_to_a_directory_changes(preloader, tmp_path, function):
    (tmp_path / "current").symlink_to("site")
    files = {"site/sample.py": f"import os; MODEL = {function}('current')"}
    code = "import os; os.remove('current'); os.symlink('dags', 'current')"
    assert preloader(files, after_preload=code)["is_current"] == [True, False]


@pytest.mark.parametrize("path", ["a b.db", "a b.db-wal", "zones/zone", "site/certifi/cacert.pem"])
def test_a_server_retires_when_a_file_of_native_code_changes(preloader, path):
    source = "import certifi, sqlite3; sqlite3.connect('file:a%20b.db?mode=ro', uri=True).close()"
    files = {"site/sample.py": source, "site/certifi/__init__.py": "", "a b.db": "", "zones/zone": ""}
    assert preloader(files, after_preload=f"open({path!r}, 'wb', 0).write(b'1')")["is_current"] == [True, False]


@pytest.mark.parametrize("loader", PLUGIN_LOADERS)
def test_a_plugin_of_a_tested_library_is_vetted(preloader, loader):
    files = {"site/pydantic.py": PLUGIN_LOADERS[loader], "site/plugin/hooks.py": "import uuid; ID = uuid.uuid4()"}
    assert "loads the plugin plugin.hooks, which draws random values" in preloader(files, ["pydantic"])["reason"]


def test_a_file_that_a_plugin_reads_is_watched(preloader):
    source = "import pathlib; TEXT = pathlib.Path('plugin.cfg').read_text()"
    files = {"site/pydantic.py": PLUGIN_LOADERS["entry point"], "site/plugin/hooks.py": source, "plugin.cfg": ""}
    assert preloader(files, ["pydantic"], "import os; os.remove('plugin.cfg')")["is_current"] == [True, False]


def test_the_finalizer_of_a_preloaded_object_runs_before_the_interpreter_exits(preloader):
    source = "CALLS = []; BUFFER = type('Buffer', (), {'__del__': lambda self: CALLS.append(1)})()"
    code = (
        "import gc, sample; from dagwire.runtime.process.shutdown import run_finalizers; "
        "gc.freeze(); run_finalizers(closes_generators=False); result = sample.CALLS"
    )
    assert preloader({"site/sample.py": source}, after_preload=code)["result"] == [1]
