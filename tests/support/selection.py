"""A pytest plugin that derives markers from each test's path and fixtures, and groups tests by Airflow instance."""

import pytest

# Each of these paths under tests/ has one Airflow instance, or one per coordinator or version. Slowest first.
AIRFLOW_GROUPS = [
    "live/runtime",
    "live/operator",
    "live/inline/test_deployment.py",
    "live/runtime/test_faults.py",
    "live/runtime/test_deployment.py",
    "live/coordinator/test_deployment.py",
    "live/coordinator/test_new_pod.py",
    "live/runtime/test_manual.py",
]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        add_markers(item)
    yield  # `-m` deselects here
    if config.getoption("loadgroup", False):
        items.sort(key=lambda item: (get_group_rank(item), get_airflow_variant(item)))


def add_markers(item):
    item.add_marker(get_test_path(item).partition("/")[0])
    if "postgres" in item.fixturenames:
        item.add_marker("postgres")
    if coordinator := get_parameters(item).get("coordinator"):
        item.add_marker(coordinator)
        if any(coordinator in marker.args for marker in item.iter_markers("long_under")):
            item.add_marker("long")
    # For `--dist loadgroup`: the tests of one Airflow instance, or of any other file, run on one worker.
    item.add_marker(pytest.mark.xdist_group(f"{get_airflow_group(item)}:{get_airflow_variant(item)}"))


def get_test_path(item):
    return item.nodeid.partition("::")[0].removeprefix("tests/")


def get_parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def get_airflow_group(item):
    path = get_test_path(item)
    directory = path.rpartition("/")[0]
    return directory if path not in AIRFLOW_GROUPS and directory in AIRFLOW_GROUPS else path


def get_group_rank(item):
    group = get_airflow_group(item)
    return AIRFLOW_GROUPS.index(group) if group in AIRFLOW_GROUPS else len(AIRFLOW_GROUPS)


def get_airflow_variant(item):
    """Return the coordinator or Airflow version of `item` if it is in AIRFLOW_GROUPS, otherwise an empty string."""
    parameters = get_parameters(item) if get_airflow_group(item) in AIRFLOW_GROUPS else {}
    return parameters.get("coordinator") or parameters.get("airflow", "")
