import os
from functools import partial

import pytest

from dagwire import Dag
from tests.support import in_process


@pytest.fixture(autouse=True)
def _default_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        monkeypatch.delenv(name)


@pytest.fixture
def task_runner(monkeypatch):
    return partial(in_process.run_task_in_process, monkeypatch)


@pytest.fixture
def dag():
    """Dag with `retries=1`, so that the state "failed" indicates a non-retryable failure."""
    return Dag("d", default_args={"retries": 1})
