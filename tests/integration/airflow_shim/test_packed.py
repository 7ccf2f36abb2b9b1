"""Real providers in a packed bundle, isolated from the Airflow installation of the worker."""

import json

import pytest

from dagwire.testing import Kit
from tests.support.hooks import EXPECTED_HOOK_RESULTS, pack_hooks_bundle, serve_hook_targets
from tests.support.packed import run_code
from tests.support.warm import run_tasks


@pytest.fixture(scope="module")
def hooks_bundle(tmp_path_factory):
    return pack_hooks_bundle(tmp_path_factory)


@pytest.fixture
def worker_environment(tmp_path, postgres):
    """A worker's environment variables. Loading its plugins or local settings fails, and its options are set to 77."""
    files = {
        "airflow.cfg": "[core]\nparallelism = 77\n[logging]\nlogging_level = WARNING\n",
        "plugins/plugin.py": "raise SystemExit('a plugin of the worker')",
        "config/airflow_local_settings.py": "raise SystemExit('the local settings of the worker')",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    initial_paths = set(tmp_path.rglob("*"))
    yield {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW_CONFIG": str(tmp_path / "airflow.cfg"),
        "AIRFLOW__CORE__DEFAULT_POOL_TASK_SLOT_COUNT": "77",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD": f"touch {tmp_path}/asked",
        "AIRFLOW_VAR_REGION": "north",
        "AIRFLOW_CONN_HOOKS_DB": json.dumps(postgres.connection),
    }
    assert set(tmp_path.rglob("*")) == initial_paths


def is_isolated(settings, worker_environment):
    return settings[:6] == ["32", "128", ""] * 2 and worker_environment["AIRFLOW_HOME"] not in str(settings)


def test_bundle_supports_unmodified_hooks_notifiers_and_exceptions(hooks_bundle, postgres, s3, http_mock):
    with serve_hook_targets(postgres, s3, http_mock) as (connections, list_alerts):
        run = Kit(variables={"region": "north"}, connections=connections).run_dag(hooks_bundle)
        slack_text, email_subject = list_alerts()
    assert run["reach"].value == EXPECTED_HOOK_RESULTS
    (log_entry,) = (entry for entry in run["reach"].logs if "Signed" in entry.event)
    assert log_entry.level == "warning"
    assert log_entry.event == "Signed with *** and ***"
    assert run["skips"].state == "skipped"
    assert run["fails"].state == "failed"
    assert run["fails"].try_number == 1
    assert slack_text.startswith("hooks.fails is failed in north: bad rows http")
    assert "hooks" in email_subject
    assert "failed" in email_subject


def test_bundle_is_isolated_from_the_workers_airflow_cold_and_preloaded(hooks_bundle, worker_environment):
    cold, (warm,), reasons = run_tasks(hooks_bundle, "all", count=1, **worker_environment)
    assert reasons == []
    for result in (cold, warm):
        assert is_isolated(result["view"], worker_environment), result
        assert result["query"] == 42
        assert result["region"] == "north"
        assert result["home"] == worker_environment["AIRFLOW_HOME"]
        assert result["logging"] == ["logging", "logging"]
        assert result["signal"] == "dagwire.runtime.process.signals"


def test_spawned_child_is_isolated_and_inherits_dagwires_settings(hooks_bundle, worker_environment):
    transcript = run_code(hooks_bundle, "child", env=worker_environment)
    assert is_isolated(transcript.result, worker_environment)
    assert "info" not in [record["level"] for record in transcript.records]


def test_database_access_fails_the_task(hooks_bundle, worker_environment):
    assert (
        "a task cannot reach Airflow's database" in run_code(hooks_bundle, "database", env=worker_environment).failure
    )
