from functools import partial

import pytest

from dagwire.pack.build import pack_entry_script
from tests.integration.forkserver.worker import FakeWorker, build_packed_spec, build_script_spec
from tests.integration.pack.conftest import ENTRY, write_tree

FILES = {"app.py": ENTRY, "helper.py": "VALUE = 1\ndef double(x): return 2 * x"}


@pytest.fixture(scope="session")
def project_directory(tmp_path_factory):
    directory = write_tree(tmp_path_factory.mktemp("warm") / "project", FILES)
    pack_entry_script(directory / "app.py", directory.parent / "app")
    return directory


@pytest.fixture
def preloader(preload_driver, tmp_path):
    """The test module's `preload_driver`, for this test's directory."""
    return partial(preload_driver, tmp_path)


@pytest.fixture
def worker_factory():
    created_workers = []
    yield lambda launch_spec: created_workers.append(FakeWorker(launch_spec)) or created_workers[-1]
    for worker in created_workers:
        worker.servers.close()


@pytest.fixture
def packed_worker(project_directory, worker_factory):
    return worker_factory(build_packed_spec(project_directory.parent / "app"))


@pytest.fixture
def unpacked_worker(project_directory, worker_factory):
    return worker_factory(build_script_spec(project_directory / "app.py"))


@pytest.fixture(params=["packed", "unpacked"])
def fake_worker(request):
    return request.getfixturevalue(f"{request.param}_worker")
