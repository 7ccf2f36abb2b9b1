"""The handlers that `pack` stores in a bundle, and when a host queries the bundle instead."""

import json
import os
import subprocess
import sys

import pytest

from dagwire.host import handler_discovery
from dagwire.host.bundle_file import BundleFile
from dagwire.host.handler_discovery import read_stored_handlers
from dagwire.local.api_server import LocalApiServer
from dagwire.local.database import InMemoryDatabase
from dagwire.pack.build import pack_entry_script
from dagwire.runtime.parse.inputs import ImportInputs, read_inputs
from tests.integration.pack.conftest import write_tree
from tests.support.cli import run_cli
from tests.support.peer import TRANSPORTS, build_parse_request, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
# With no variable set, the script has no other input. Each import appends a character to the file $IMPORT_LOG.
ENTRY = SCRIPTS.serve_bundle()


@pytest.fixture(scope="module")
def handler_bundle(tmp_path_factory):
    directory = write_tree(tmp_path_factory.mktemp("stored") / "project", {"app.py": ENTRY})
    pack_entry_script(directory / "app.py", directory.parent / "app")
    return directory.parent / "app"


def get_handler_name(handler_bundle, **variables):
    """Return the task id of the `sales` handler in `handler_bundle`, with an empty cache as in a new Dag processor."""
    handler_discovery._entry_cache.clear()
    return handler_discovery.load_handlers(
        str(handler_bundle), LocalApiServer(InMemoryDatabase(variables), None).handle_request
    )["sales"][0].task_id


def test_a_host_lists_stored_handlers_without_unpacking(handler_bundle, cache_directory):
    assert get_handler_name(handler_bundle) == "fixed"
    assert not cache_directory.exists()


def test_the_pack_time_environment_does_not_change_the_stored_handlers(handler_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDLER_SOURCE", "other")
    pack_entry_script(handler_bundle.parent / "project/app.py", tmp_path / "app")
    stored = read_stored_handlers(BundleFile(str(tmp_path / "app")))
    assert stored == read_stored_handlers(BundleFile(str(handler_bundle)))
    assert stored.unset_variables == {"HANDLER_SOURCE", "IMPORT_LOG"}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_launcher_returns_the_runtimes_parse_response_without_unpacking(handler_bundle, cache_directory, transport):
    requests = [
        build_parse_request(callback_requests=[]),
        build_parse_request("TaskHandlerParseRequest", dag_ids=["sales", "x" * 300]),
        build_parse_request("TaskHandlerParseRequest"),
    ]
    stored = [run_bundle([str(handler_bundle)], request, transport=transport) for request in requests]
    assert not list(cache_directory.rglob("*.py"))
    assert [transcript.code for transcript in stored] == [0] * 3
    imported = [run_bundle([str(handler_bundle)], request, env={"HANDLER_SOURCE": "fixed"}) for request in requests]
    assert list(cache_directory.rglob("app.py"))
    assert [transcript.requests for transcript in stored] == [transcript.requests for transcript in imported]


def test_a_bundle_is_queried_again_only_when_an_input_changes(handler_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("IMPORT_LOG", str(log := tmp_path / "log"))
    monkeypatch.setenv("HANDLER_SOURCE", "first")
    names = [get_handler_name(handler_bundle)]
    monkeypatch.setenv("UNRELATED", "1")
    names.append(get_handler_name(handler_bundle))
    monkeypatch.setenv("HANDLER_SOURCE", str(settings := tmp_path / "settings"))
    names.append(get_handler_name(handler_bundle))
    settings.write_text("from_file")
    names += [get_handler_name(handler_bundle), get_handler_name(handler_bundle)]
    assert names == ["first", "first", "absent", "from_file", "from_file"]
    assert log.read_text() == "xxx"


def test_a_handler_id_read_from_a_variable_reflects_the_current_value(handler_bundle, monkeypatch):
    monkeypatch.setenv("HANDLER_SOURCE", "variable")
    assert [get_handler_name(handler_bundle, handler_name=name) for name in ("a", "b")] == ["a", "b"]
    for name in ("c", "d"):
        monkeypatch.setenv("AIRFLOW_VAR_HANDLER_NAME", name)
        assert get_handler_name(handler_bundle) == name


@pytest.mark.parametrize(
    ("project_code", "library_code", "expected"),
    [
        (SCRIPTS.access_untracked_files(), "", ImportInputs()),
        (SCRIPTS.read_environment_variables(), "", ImportInputs(variables={"A", "B", "C"})),
        ("library.read('HOME')", SCRIPTS.read_variables_in_library(), ImportInputs({"HOME", "A"})),
        (SCRIPTS.list_entry_points(), "", ImportInputs()),
        ("dict(os.environ)", "", ImportInputs(iterates_environment=True)),
        ("os.path.exists('/etc/a')", "os.path.exists('/etc/b')", ImportInputs(paths={"/etc/a"})),
        (SCRIPTS.check_path_access(), "", ImportInputs(paths={"/etc/a", "/etc/b"})),
        (SCRIPTS.resolve_script_path(), "", ImportInputs()),
        (
            SCRIPTS.search_missing_directory(),
            "",
            ImportInputs(paths={"/absent"}),
        ),
        (SCRIPTS.read_host_name(), "", ImportInputs(is_volatile=True)),
        (SCRIPTS.run_subprocess(), "", ImportInputs(is_volatile=True)),
        ("", SCRIPTS.read_airflow_variable(), ImportInputs(is_volatile=True)),
    ],
)
def test_the_inputs_of_an_import_are_recorded(tmp_path, project_code, library_code, expected):
    sources = {"project/app.py": f"import os, library\n{project_code}", "lib/library.py": f"import os\n{library_code}"}
    write_tree(tmp_path, sources)
    code = SCRIPTS.track_import_inputs(project_directory=str(tmp_path / "project"), prefix=str(tmp_path / "lib"))
    environment = os.environ | {"_DAGWIRE_LIBRARIES": sys.prefix}
    subprocess.run([sys.executable, "-c", code, "--airflow-metadata"], cwd=tmp_path, env=environment, check=True)
    inputs = read_inputs(str(tmp_path / "report"))
    assert inputs.is_volatile if expected.is_volatile else inputs == expected


def test_inspect_lists_private_libraries_and_runs_code_only_for_dags(handler_bundle, tmp_path):
    environment = {"IMPORT_LOG": str(log := tmp_path / "log")}
    report = json.loads(run_cli("inspect", handler_bundle, "--json", env=environment).stdout)
    assert {"Jinja2", "MarkupSafe", "dagwire", "msgspec"} <= report["dependencies"].keys()
    assert report["handlers"]["sales"][0]["task_id"] == "fixed"
    assert not log.exists()
    assert run_cli("inspect", handler_bundle, "--dags", env=environment).returncode == 0
    assert log.exists()
