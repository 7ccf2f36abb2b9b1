import itertools
import sys
import textwrap
from pathlib import Path

import freezegun
import pytest
from hypothesis import HealthCheck, settings

from harness.servers import kill_fork_servers
from tests.support import airflow_schema
from tests.support.coordinators import COORDINATORS
from tests.support.peer import TRANSPORTS, build_startup, run_bundle
from tests.support.services import http_mock, postgres, s3  # noqa: F401

pytest_plugins = ["tests.support.selection"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
freezegun.configure(extend_ignore_list=["kubernetes"])  # freeze_time would import its lazy modules, which then fail

ENTRY_HEADER, ENTRY_FOOTER = (Path(__file__).parent / "support/fragments/entry.py").read_text().split("# SOURCE\n")


def pytest_addoption(parser):
    parser.addoption("--own-schema", action="store_true", help="check requests against dagwire's schema, not Airflow's")


def pytest_configure(config):
    airflow_schema.uses_own_schema = config.getoption("--own-schema")


@pytest.fixture(scope="session", autouse=True)
def _short_lived_fork_servers(tmp_path_factory):
    """Shorten the idle timeout of fork servers, and kill the remaining ones at the end, since they are detached."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DAGWIRE_SERVER_IDLE", "15")
        yield
    kill_fork_servers(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _isolated_cache_directory(request, tmp_path_factory, monkeypatch):
    if not request.node.get_closest_marker("live"):  # consecutive tests share this cache, and each may start a server
        monkeypatch.setenv("DAGWIRE_MAX_SERVERS", "64")
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture(scope="session", params=COORDINATORS)
def coordinator(request):
    return request.param


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def script(tmp_path):
    """A function that writes an entry script and returns its command. `source` defines `dag` or `run_task`."""
    import dagwire

    indexes = itertools.count()

    def write_script(source):
        names = [name for name in dagwire.__all__ if name in source] + ["Bundle", "TaskHandler"]
        header = ENTRY_HEADER.replace("Bundle, TaskHandler", ", ".join(names))
        path = tmp_path / f"entry{next(indexes)}.py"
        path.write_text(header + textwrap.dedent(source) + "\n" + ENTRY_FOOTER)
        return [sys.executable, "-m", "dagwire.runtime", str(path)]

    return write_script


@pytest.fixture
def run(script):
    """A function that runs the entry script for `source` in a subprocess and returns the transcript."""
    return lambda source, first=None, answers=None, **options: run_bundle(
        script(source), first or build_startup(), answers, **options
    )
