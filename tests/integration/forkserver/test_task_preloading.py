"""A bundle with default options preloads a library for the tasks that import it first, and for no other task."""

import json
import os

import pytest
from click.testing import CliRunner
from msgspec import msgpack

from dagwire.cli.commands.inspect import inspect_bundle
from dagwire.host.bundle_file import BundleFile
from dagwire.host.preload_table import TaskReference
from dagwire.local.bundle_process import select_task_server
from dagwire.values.encoding.encode import encode_raw
from tests.integration.forkserver.worker import SupervisedTask
from tests.integration.pack.conftest import write_tree
from tests.support.packing import build_pyproject, pack_project
from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
ARRAYS_TASK, CODE_TASK = TaskReference("d", "arrays"), TaskReference("d", "t")


@pytest.fixture(scope="module")
def bundle_file(tmp_path_factory):
    files = {"app.py": SCRIPTS.serve_bundle(), "pyproject.toml": build_pyproject("numpy")}
    return BundleFile(str(pack_project(write_tree(tmp_path_factory.mktemp("preloading") / "project", files))))


def run_arrays_task(worker, *, may_fork):
    import numpy

    task = SupervisedTask(worker.servers.track_spec(worker.launch_spec), may_fork)
    duration = msgpack.decode(encode_raw(numpy.timedelta64(1, "ns"), "duration"))
    with task.supervisor:
        task.supervisor.send_first_frame(
            build_startup("arrays", arg_bindings=[{"name": "duration", "kind": "given", "value": duration}])
        )
        return task.wait_for_exit().result


def test_leading_import_is_preloaded_and_an_unannotated_value_decodes_as_in_a_cold_start(bundle_file, worker_factory):
    worker = worker_factory(bundle_file.build_launch_spec(dict(os.environ), ARRAYS_TASK))
    worker.warm_up_server()
    assert run_arrays_task(worker, may_fork=True) == [True, True]
    assert run_arrays_task(worker, may_fork=False) == [False, True]


def test_operator_option_is_preloaded_and_counts_as_imported_in_a_cold_start(bundle_file, worker_factory):
    worker = worker_factory(bundle_file.build_launch_spec(dict(os.environ), CODE_TASK, ["numpy"]))
    worker.warm_up_server()
    assert worker.run_warm_task(SCRIPTS.describe_preloading()).result == [True, True, False]
    assert worker.run_task(SCRIPTS.describe_preloading(), cold=True).result == [False, True, False]


@pytest.mark.parametrize(
    ("setting", "task", "option", "expected"),
    [
        ({}, ARRAYS_TASK, None, ("numpy",)),
        ({}, TaskReference("native", "use_numpy"), None, ("numpy",)),
        ({}, CODE_TASK, None, ()),
        ({}, ARRAYS_TASK, [], ()),
        ({"preload": []}, ARRAYS_TASK, None, ()),
        ({"preload": ["numpy.random"]}, CODE_TASK, None, ("numpy.random",)),
        ({"preload": ["numpy.random"]}, CODE_TASK, ["numpy.fft"], ("numpy.fft",)),
    ],
)
def test_option_overrides_the_setting_which_overrides_the_analysis(bundle_file, setting, task, option, expected):
    configured_file = BundleFile(bundle_file.path)
    configured_file.config |= setting
    assert configured_file.build_launch_spec({}, task, option).server.preload == expected


def test_operator_search_path_turns_automatic_preloading_off(bundle_file):
    assert bundle_file.build_launch_spec({"_DAGWIRE_PYTHONPATH": "/opt/vendor"}, ARRAYS_TASK).server.preload == ()


def test_project_variables_are_in_the_identity_only_with_explicit_preloading(bundle_file):
    other_file = BundleFile(bundle_file.path)
    other_file.config["sets"] = [["OMP_NUM_THREADS", "app.py:1", ""]]
    assert other_file.build_server_spec(ARRAYS_TASK) == bundle_file.build_server_spec(ARRAYS_TASK)
    assert other_file.build_server_spec(None, ["numpy"]) != bundle_file.build_server_spec(None, ["numpy"])


def test_local_run_uses_the_server_of_the_task(bundle_file):
    assert select_task_server(bundle_file.build_shell_launch_spec({}), ARRAYS_TASK).server.preload == ("numpy",)


def test_inspect_shows_the_modules_of_each_task(bundle_file):
    report = json.loads(CliRunner().invoke(inspect_bundle, [bundle_file.path, "--json"]).output)
    assert report["automatic_preload"] == {"d": {"arrays": ["numpy"]}, "native": {"use_numpy": ["numpy"]}}
    text = CliRunner().invoke(inspect_bundle, [bundle_file.path]).output
    assert "Preload (automatic): numpy for d.arrays, native.use_numpy" in text
