"""Each tested library gives the same results warm and cold, with separate random numbers and working threads."""

import os
import time
from contextlib import closing

import pytest
from msgspec import msgpack

from dagwire.host.bundle_file import BundleFile
from dagwire.host.supervisor import Supervisor
from dagwire.host.warm.forked_process import ForkedProcessHandle
from dagwire.runtime.forkserver.tested_libraries import TESTED_PACKAGES, is_tested_module
from tests.integration.forkserver.preloading import start_preload_driver
from tests.integration.pack.conftest import ENTRY, write_tree
from tests.support.packed import build_code_startup
from tests.support.packing import build_pyproject, pack_project
from tests.support.scripts import Scripts
from tests.support.warm import ServerTracker

pytestmark = pytest.mark.preload

SCRIPTS = Scripts(__file__)
# The workloads by the modules that the server preloads for them.
WORKLOADS = {
    "boto3": SCRIPTS.start_echo_server() + SCRIPTS.read_s3_objects(),
    "duckdb": SCRIPTS.query_duckdb_table(),
    "httpx": SCRIPTS.start_echo_server() + SCRIPTS.send_httpx_requests(),
    "numpy.random": SCRIPTS.multiply_numpy_arrays(),
    "pandas": SCRIPTS.multiply_pandas_frames(),
    "pyarrow.compute pyarrow.csv": SCRIPTS.aggregate_arrow_table(),
    "pydantic.main": SCRIPTS.validate_pydantic_models(),
    "requests": SCRIPTS.start_echo_server() + SCRIPTS.send_requests_requests(),
    "scipy.fft scipy.linalg scipy.stats": SCRIPTS.solve_scipy_systems(),
    "sklearn.ensemble sklearn.model_selection": SCRIPTS.fit_sklearn_models(),
    "sqlalchemy.orm": SCRIPTS.query_sqlalchemy_engine(),
}
UNTESTED_WORKLOADS = {"grpc": SCRIPTS.call_grpc_server()}
DISTRIBUTIONS = [
    *sorted(TESTED_PACKAGES - {"sklearn"}),
    *["scikit-learn", "gevent", "grpcio", "polars", "pydantic-settings", "sympy"],
]
VARIABLES = {"AWS_EC2_METADATA_DISABLED": "true", "WAREHOUSE_DSN": "postgresql://warehouse"}
SETTINGS_CLASS = (
    "import pydantic, pydantic_settings\nclass Settings(pydantic_settings.BaseSettings{}): {}\nS = Settings()"
)


class LibraryBundle:
    """One bundle with all of DISTRIBUTIONS, so that they are installed once."""

    def __init__(self, directory):
        files = {"app.py": ENTRY, "pyproject.toml": build_pyproject(*DISTRIBUTIONS)}
        self._path = str(pack_project(write_tree(directory / "project", files)))
        self._environment = {**os.environ, **VARIABLES, "DAGWIRE_CACHE": str(directory / "cache")}

    def run_task(self, code, preload=(), servers=None):
        """Return the result of `code`, whether it started warm, and the logged reasons for a cold start."""
        requests, records = [], []

        def record_request(body):
            requests.append(msgpack.decode(body))
            return None, None

        launch_spec = BundleFile(self._path).build_launch_spec(self._environment, preload=preload)
        launch_spec = servers.track_spec(launch_spec) if servers else launch_spec
        with Supervisor(launch_spec, record_request, records.append, may_fork=bool(servers)) as supervisor:
            supervisor.send_first_frame(build_code_startup(code))
            supervisor.serve_until_exit()
        assert "SucceedTask" in [request["type"] for request in requests], records
        (result,) = (request["value"] for request in requests if request["type"] == "SetXCom")
        reasons = [record["event"] for record in records if "start cold" in record["event"]]
        return result, isinstance(supervisor._process, ForkedProcessHandle), reasons

    def run_warm_tasks(self, code, preload, task_count):
        """Return the results of `task_count` runs of `code`, forked from one server that has imported `preload`."""
        deadline, is_warm = time.monotonic() + 120, False
        with closing(ServerTracker()) as servers:
            while not is_warm:
                assert time.monotonic() < deadline
                time.sleep(0.2)
                _, is_warm, reasons = self.run_task("result = 1", preload, servers)
                assert reasons == []
            assertion = f"import sys; assert sys.modules.keys() >= {set(preload)}\n"
            return [self.run_task(assertion + code, preload, servers)[0] for _ in range(task_count)]


@pytest.fixture(scope="module")
def library_bundle(tmp_path_factory):
    return LibraryBundle(tmp_path_factory.mktemp("libraries"))


@pytest.fixture(scope="module")
def library_preloader(library_bundle):
    site_directories = library_bundle.run_task(SCRIPTS.get_site_directories())[0]
    with start_preload_driver(**VARIABLES) as preload_modules:
        yield lambda *args, **kwargs: preload_modules(*args, **kwargs, site_directories=site_directories)


@pytest.mark.parametrize(("names", "workload"), (WORKLOADS | UNTESTED_WORKLOADS).items(), ids=lambda text: text[:12])
def test_warm_results_equal_the_cold_result(library_bundle, names, workload):
    code = SCRIPTS.draw_random_value() + workload + "result = [computed_value, random_values]"
    cold_value, _ = library_bundle.run_task(code)[0]
    computed_values, random_values = zip(*library_bundle.run_warm_tasks(code, names.split(), 3), strict=True)
    assert computed_values == (cold_value,) * 3
    assert {len(set(map(str, draws))) for draws in zip(*random_values, strict=True)} == {3}


@pytest.mark.parametrize("package", sorted(TESTED_PACKAGES))
def test_the_tested_submodules_leave_no_thread_descriptor_or_output(
    library_bundle, library_preloader, tmp_path, package
):
    names = list(filter(is_tested_module, library_bundle.run_task(SCRIPTS.list_public_submodules(package=package))[0]))
    response = library_preloader(tmp_path, {}, [package, *names])
    assert response["reason"] is None
    assert response["names"] == [package, *names]


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        ("import sympy", "random"),
        ("import polars", "starts threads"),
        ("import gevent.monkey; gevent.monkey.patch_all()", "gevent"),
        ("import numpy; GENERATOR = numpy.random.default_rng()", "random"),
        ("import numpy; numpy.random.seed(0)", "random"),
        ("import pandas; ROWS = pandas.Series(range(9)).sample(2)", "random"),
        (SETTINGS_CLASS.format("", "airflow_ctx_dag_id: str = ''"), "environment variables"),
        (SETTINGS_CLASS.format(", env_prefix='airflow_ctx_'", "dag_id: str = ''"), "environment variables"),
        (
            SETTINGS_CLASS.format("", "dag: str = pydantic.Field('', alias='AIRFLOW_CTX_DAG_ID')"),
            "environment variables",
        ),
    ],
)
def test_a_library_that_keeps_state_of_its_process_is_refused(library_preloader, tmp_path, source, expected_reason):
    assert expected_reason in library_preloader(tmp_path, {"site/sample.py": source})["reason"]


def test_settings_that_are_built_on_import_have_the_workers_variables(library_preloader, tmp_path):
    files = {"site/sample.py": SETTINGS_CLASS.format(", env_file='.env'", "warehouse_dsn: str = 'sqlite://'")}
    code = "import sample; result = sample.S.warehouse_dsn; open('.env', 'w').close()"
    assert library_preloader(tmp_path, files, after_preload=code) == {
        "reason": None,
        "names": ["sample"],
        "is_current": [True, False],
        "result": VARIABLES["WAREHOUSE_DSN"],
    }


def test_a_pandas_server_uses_under_120_mebibytes(library_bundle):
    assert library_bundle.run_warm_tasks(SCRIPTS.get_parent_memory(), ["pandas"], 1)[0] < 120 * 2**20
