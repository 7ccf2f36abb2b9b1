"""The behaviours of the stock operators, under `dag.test()`: each has the expected outcome before and after migration."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.airflow import get_host_bin
from tests.live.inline.deployment import (
    IMPLEMENTATIONS,
    INDEX_PASSWORD,
    INDEX_USERNAME,
    LOGICAL_DATE,
    SOURCE_DIRECTORY,
    migrate_source,
    prepare_home,
    write_index,
)
from tests.support.wheels import serve_private_index

pytestmark = pytest.mark.long

#: On Airflow 3.1, `dag.test()` takes several times as long for each task.
AIRFLOW_VERSION = "3.4.1"
OLD_TARIFF = ["dagwire_test_tariff 1.0"]

#: The XCom value of each task that succeeds, and the result of each construction that succeeds.
EXPECTED_VALUES = {
    "arguments": "[0, 1, True, 'default']",
    "standard_types": (
        "[{404: 'not found', (1, 2): {3}}, "
        "[PurePosixPath('/data'), range(0, 3), datetime.time(5, 6), datetime.datetime(2026, 1, 2, 0, 0), datetime.timedelta(days=1)], "
        "[Decimal('1.10'), Fraction(1, 3), UUID('00000000-0000-0000-0000-000000000001'), 1j, 1180591620717411303424], "
        "[deque([1]), frozenset({1}), bytearray(b'a')]]"
    ),
    "enum": "[<Priority.HIGH: 2>, None, 'default', 'default']",
    "instance": 3,
    "return_none": None,
    "return_false": False,
    "no_xcom": None,
    "string_args": ["padded", "1", "two", "lines", "{{ ds }}"],
    "base_context": ["2026-03-04", "20260304", LOGICAL_DATE, "20260304T050607", "20260304T050607+0000", "calls__base_context__20260304", "manual", [], []],
    "defaulted_context": [LOGICAL_DATE, "2026-03-04"],
    "keywords": ["2026-03-04", {"day": "2026-03-04"}, "eu"],
    "added_variable": ["inherited", "set"],
    "overridden_variable": ["overridden", None],
    "no_inheritance": [None, "set"],
    "templated_python": 1,
    "ignore_annotations": "[None, 3, (1, 2)]",
    "create_resource": "created",
    "delete_resource": "deleted",
    "format_code": "4417",
    "branch_to_first_first": None,
    "branch_to_first_second": None,
    "no_requirements": [],
    "pinned": OLD_TARIFF,
    "unpinned": ["dagwire_test_invoice 1.0", "dagwire_test_tariff 2.0"],
    "range": OLD_TARIFF,
    "file": OLD_TARIFF,
    "templated_file": OLD_TARIFF,
    "install_options": ["dagwire_test_invoice 1.0"],
    "major_version": 3,
    "cache_path": True,
    "dill": "dill",
    "pendulum": ["Europe/Paris", 14, None],
    "deep_copy": [1],
    "template_fields": True,
    "setup_and_teardown": [True, True, True],
}  # fmt: skip
SKIPPED_TASKS = "exit_listed exit_zero_listed branch_to_second_first branch_to_second_second branch_to_none_first branch_to_none_second".split()
#: For each task or construction that fails, a part of dagwire's message.
EXPECTED_ERRORS = {
    "unpicklable_argument": "first",
    "return_path": "serialize",
    "reserved_name": "reserved",
    "exit_unlisted": "100",
    "missing_python": "/nonexistent/python",
    "branch_to_number": "branch_task_ids",
    "branch_to_unknown": "unknown",
    "raise_with_message": "a custom message",
    "invalid_requirement": "not a requirement!",
    "missing_package": "dagwire-test-missing",
    "wrong_password": "401",
    "lambda": "lambda",
    "generator": "is a generator function",
    "builtin": "function",
    "unknown_serializer": "unknown",
    "numeric_python_version": "python_version",
    "empty_python": "python",
}
#: The tasks that only the stock operators can run: the stock result, and a part of dagwire's message.
LIMITS = {"lambda_argument": (3, "cannot be imported")}


def run_dags(home, source, index_url):
    """Run the Dags of `source` in the new Airflow home `home`, and return the outcomes by task id."""
    home.mkdir()
    environment = os.environ | prepare_home(home, AIRFLOW_VERSION, index_url)
    environment |= {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "DAGWIRE_CACHE": str(home / "cache"),
        "INDEX_URL": index_url.replace("//", f"//{INDEX_USERNAME}:{INDEX_PASSWORD}@"),
    }
    (home / "dags/behaviours.py").write_text(source)
    shutil.copy(SOURCE_DIRECTORY / "stock/run_dags.py", home)
    bin_directory = get_host_bin(AIRFLOW_VERSION)
    for command in (
        [bin_directory / "airflow", "db", "migrate"],
        [bin_directory / "python", "run_dags.py", home / "dags/behaviours.py", "outcomes.json"],
    ):
        with (home / "output.log").open("a") as log:
            process = subprocess.run(command, env=environment, cwd=home, stdout=log, stderr=log, check=False)
        assert process.returncode == 0, (home / "output.log").read_text()[-5000:]
    return json.loads((home / "outcomes.json").read_text())


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The outcomes by implementation and task id."""
    directory = tmp_path_factory.mktemp("behaviours")
    write_index(directory / "index")
    source = (SOURCE_DIRECTORY / "stock/behaviours.py").read_text()
    with (
        serve_private_index(directory / "index", INDEX_USERNAME, INDEX_PASSWORD) as url,
        ThreadPoolExecutor() as executor,
    ):
        futures = {
            implementation: executor.submit(run_dags, directory / implementation, text, url)
            for implementation, text in zip(IMPLEMENTATIONS, [source, migrate_source(source)], strict=True)
        }
        return {implementation: future.result() for implementation, future in futures.items()}


def get_results(outcomes, name):
    """Return the state and value of `name` under each implementation."""
    return [(outcomes[key][name]["state"], outcomes[key][name]["value"]) for key in IMPLEMENTATIONS]


def test_every_outcome_outside_the_limits_is_equal(outcomes):
    results = {name: get_results(outcomes, name) for name in outcomes["stock"] if name not in LIMITS}
    assert {name: pair for name, pair in results.items() if pair[0] != pair[1]} == {}


@pytest.mark.parametrize("name", EXPECTED_VALUES)
def test_both_implementations_return_the_expected_value(outcomes, name):
    assert get_results(outcomes, name) == [("success", EXPECTED_VALUES[name])] * 2, outcomes["dagwire"][name]


@pytest.mark.parametrize("name", SKIPPED_TASKS)
def test_both_implementations_skip_the_task(outcomes, name):
    assert get_results(outcomes, name) == [("skipped", None)] * 2


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_both_implementations_fail_and_dagwire_names_the_cause(outcomes, name):
    assert get_results(outcomes, name) == [("failed", None)] * 2
    assert EXPECTED_ERRORS[name] in outcomes["dagwire"][name]["error"]


@pytest.mark.parametrize("name", LIMITS)
def test_unsupported_behaviour_fails_with_a_message(outcomes, name):
    stock_value, message = LIMITS[name]
    assert get_results(outcomes, name) == [("success", stock_value), ("failed", None)]
    assert message in outcomes["dagwire"][name]["error"]
