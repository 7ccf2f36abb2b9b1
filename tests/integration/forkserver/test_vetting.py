"""A server preloads a library only if tasks cannot tell, and retires when a direct start would load other files."""

import os

import pytest

from dagwire.runtime.forkserver.tested_libraries import TESTED_PACKAGES, is_tested_module
from tests.integration.forkserver.preloading import start_preload_driver
from tests.integration.forkserver.test_preload_libraries import WORKLOADS

CREATE_MARKER = "open('marker', 'w').close()"


@pytest.fixture(scope="module")
def preload_driver():
    with start_preload_driver(WAREHOUSE_DSN="secret-value") as preload_modules:
        yield preload_modules


@pytest.mark.parametrize(
    ("source", "expected_reason"),
    [
        ("import os; RUN = os.getenv('AIRFLOW_CTX_DAG_RUN_ID')", "reads AIRFLOW_CTX_DAG_RUN_ID"),
        ("import os; RUN = b'AIRFLOW_CTX_TASK_ID' in os.environb", "reads AIRFLOW_CTX_TASK_ID"),
        ("import os; VARIABLES = os.environ.copy()", "reads all environment variables"),
        ("import tempfile; DIRECTORY = tempfile.TemporaryDirectory()", "creates or changes files"),
        ("import os; os.mkdir('scratch')", "creates or changes files"),
        ("import uuid; ID = uuid.uuid4()", "random"),
        ("import secrets; TOKEN = secrets.token_hex()", "random"),
        ("import random; GENERATOR = random.Random()", "random"),
        ("import random; SHARD = random.randrange(9)", "random"),
        ("import random; random.seed(1)", "random"),
        ("from time import time; START = time()", "clock"),
        ("import collections, time; START = collections.defaultdict(time.monotonic)[0]", "clock"),
        ("import datetime; START = datetime.datetime.now()", "clock"),
        ("import datetime; DAY = datetime.date.today()", "clock"),
        ("import os; PID = os.getpid()", "process's id"),
        ("import pathlib; STATUS = pathlib.Path('/proc/self/stat').read_text()", "process's id"),
        ("import threading; threading.Timer(9, int).start()", "starts threads"),
        ("import socket; PAIR = socket.socketpair()", "opens a socket"),
        ("FILE = open(__file__)", "opens a socket or file"),
        ("import subprocess; subprocess.run(['true'])", "starts a process"),
        ("import atexit, os; atexit.register(os.mkdir, 'scratch')", "exit handler that creates or changes files"),
        ("import signal; signal.signal(signal.SIGTERM, print)", "signal handler"),
        ("import logging; logging.root.setLevel(5)", "root logger"),
        ("import os; os.chdir('site')", "working directory"),
        ("import os; print(os.environ['WAREHOUSE_DSN'])", "prints"),
        ("import os; os.write(2, b'text')", "prints"),
        ("import warnings; warnings.warn('text')", "warns"),
        ("import logging; logging.getLogger('sample').info('text')", "logs"),
        ("import os; raise ValueError(os.environ['WAREHOUSE_DSN'])", "raised ValueError"),
        ("import os; os._exit(0)", "ends its process"),
        ("import clock", "imports clock, which reads the clock"),
        ("import gevent.monkey", "gevent or eventlet"),
    ],
)
def test_an_import_that_tasks_cannot_share_is_refused_without_a_value(preloader, source, expected_reason):
    files = {"site/clock.py": "import time; START = time.time()", "site/gevent/monkey.py": "saved = {'socket': {}}"}
    reason = preloader({"site/sample.py": source, **files})["reason"]
    assert expected_reason in reason
    assert "secret-value" not in reason


@pytest.mark.parametrize(
    "source",
    [
        "import os; DSN = os.environ['WAREHOUSE_DSN']",
        "import multiprocessing, random, uuid",
        "import random; NUMBER = random.Random(1).random()",
        "import tempfile; DIRECTORY = tempfile.gettempdir()",
        "import atexit; atexit.register([].clear)",
        "import logging; logging.getLogger('sample').debug('text')",
        "import requests",
        "import fsspec.implementations.local",
    ],
)
def test_an_import_that_keeps_nothing_of_the_process_is_preloaded(preloader, source):
    response = preloader({"site/sample.py": source, "site/requests.py": "import time; time.time()"})
    assert response == {"reason": None, "names": ["sample"], "is_current": [True, True], "result": None}


def test_a_refused_import_has_no_effect(preloader, tmp_path):
    assert "creates or changes files" in preloader({"site/sample.py": CREATE_MARKER})["reason"]
    assert not (tmp_path / "marker").exists()


def test_the_server_keeps_no_patch_of_the_trial_import(preloader):
    code = "import os, sys, time; result = [sys.getprofile(), type(time.time) is type(os.stat) is type(len)]"
    assert preloader({"site/sample.py": ""}, after_preload=code)["result"] == [None, True]


def test_a_tested_library_is_imported_once(preloader, tmp_path):
    preloader({"site/requests.py": "with open('marker', 'a') as file: file.write('x')"}, ["requests"])
    assert (tmp_path / "marker").read_text() == "x"


@pytest.mark.parametrize("path", ["dags/requests.py", "dags/requests/__init__.py"])
def test_preloading_ends_at_a_tested_name_that_is_a_users_module(preloader, tmp_path, path):
    files = {path: CREATE_MARKER, "site/boto3.py": "", "site/httpx.py": "", "site/requests.py": ""}
    assert preloader(files, ["boto3", "requests", "httpx"])["names"] == ["boto3"]
    assert not (tmp_path / "marker").exists()


def test_a_missing_tested_library_is_left_to_the_task_until_it_is_added(preloader):
    assert preloader({}, ["sklearn"], "open('site/sklearn.py', 'w').close()") == {
        "reason": None,
        "names": [],
        "is_current": [True, False],
        "result": None,
    }


@pytest.mark.parametrize("name", ["requests", "sample", "helper"])
def test_a_users_module_is_never_run_by_another_import(preloader, tmp_path, name):
    files = {"dags/helper.py": CREATE_MARKER, "site/requests.py": "import helper", "site/sample.py": "import helper"}
    assert "would run helper" in preloader(files, [name])["reason"]
    assert not (tmp_path / "marker").exists()


def test_a_library_that_is_installed_in_a_pythonpath_directory_is_preloaded(preloader):
    files = {"dags/requests/__init__.py": "", "dags/requests-1.dist-info/RECORD": "requests/__init__.py,,\n"}
    assert preloader(files, ["requests"])["names"] == ["requests"]


WATCHED_FILES = {
    "site/sample/__init__.py": "from . import optional, settings",
    "site/sample/optional.py": "import importlib.util as u; u.find_spec('speedups'); u.find_spec('sample.native')",
    "site/sample/settings.py": "import os, pathlib, cached; os.path.exists('.env'), os.listdir('plugins'), "
    "pathlib.Path('settings.cfg').read_text()",
    "site/editable.pth": "",
    "cache/cached.py": "",
    "dags/sample/data.csv": "",
    "plugins/first": "",
    "settings.cfg": "",
}


@pytest.mark.parametrize(
    ("path", "is_current"),
    [
        ("site/sample/optional.py", False),
        ("site/sample/native.py", False),
        ("site/added-1.dist-info", False),
        ("site/editable.pth", False),
        ("site/added.pth", False),
        ("site/sitecustomize.py", False),
        ("dags/sample.py", False),
        ("dags/sample/__init__.py", False),
        ("dags/speedups.py", False),
        ("dags/json.py", False),
        ("settings.cfg", False),
        (".env", False),
        ("plugins/second", False),
        ("dags/dag.py", True),
        ("dags/added_dag.py", True),
        ("cache/cached.py", True),
        ("unrelated.cfg", True),
    ],
)
def test_a_server_retires_only_for_a_change_that_a_direct_start_would_load(preloader, path, is_current):
    response = preloader(WATCHED_FILES, after_preload=f"with open({path!r}, 'a') as file: file.write('#')")
    assert response["is_current"] == [True, is_current]


def test_another_hard_link_to_an_installed_file_is_no_change(preloader, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sample.py").touch()
    os.link(tmp_path / "site/sample.py", tmp_path / "first")
    assert preloader({}, after_preload="import os; os.link('first', 'second')")["is_current"] == [True, True]


def test_a_file_that_airflow_reads_on_import_is_watched(preloader):
    source = "import os, pathlib; os.makedirs('logs', exist_ok=True), pathlib.Path('airflow.cfg').read_text()"
    files = {"site/airflow/__init__.py": source, "site/airflow/sdk.py": "", "airflow.cfg": ""}
    assert preloader(files, ["airflow.sdk"], "import os; os.remove('airflow.cfg')")["is_current"] == [True, False]


def test_a_fork_finds_a_module_that_was_added_without_a_new_modification_time(preloader):
    statements = [
        "import os; status = os.stat('dags'); open('dags/added.py', 'w').close()",
        "os.utime('dags', ns=(status.st_atime_ns, status.st_mtime_ns))",
        "preloaded.refresh_library_state(); import added; result = os.path.basename(added.__file__)",
    ]
    assert preloader({"site/sample.py": ""}, after_preload=os.linesep.join(statements))["result"] == "added.py"


def test_each_tested_library_has_a_workload():
    assert TESTED_PACKAGES - {name.partition(".")[0] for name in WORKLOADS} == set()


@pytest.mark.parametrize(
    ("name", "is_tested"),
    [
        ("scipy.stats", True),
        ("airflow.sdk.bases.hook", True),
        ("pandas.tests.io", False),
        ("numpy.f2py.__main__", False),
        ("pandas_gbq", False),
        ("airflow.models", False),
    ],
)
def test_only_public_submodules_of_the_tested_list_are_tested(name, is_tested):
    assert is_tested_module(name) is is_tested
