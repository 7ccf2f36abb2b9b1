"""Airflow's settings, resolved for a bundle."""

from collections.abc import Container
from importlib import import_module
from importlib.util import find_spec

from dagwire.settings import PLAIN_XCOM_BACKENDS, Setting, Settings

# The configuration moved into the SDK in Airflow 3.2.
_MODULE = "airflow.sdk.configuration"
conf = import_module(_MODULE if find_spec(_MODULE) else "airflow.configuration").conf

_NON_XCOM_BACKEND_SETTINGS = (Settings.secrets_backend, Settings.shared_secrets_backend, Settings.state_store_backend)
# The relay applies these. They are not sent to the bundle, which would reject the calls that they affect.
_BACKEND_SETTINGS = (Settings.xcom_backend, *_NON_XCOM_BACKEND_SETTINGS)
# Under `@task.dagwire`, Airflow's task runner applies these, together with the task's options.
TASK_RUNNER_SETTINGS = (Settings.default_impersonation, Settings.default_task_execution_timeout)


def resolve_settings(exclude: Container[object] = ()) -> dict[str, str]:
    """Return the value of each setting that is not in `exclude`, keyed by its environment variable."""
    return {
        setting.variable: _get_value(setting)
        for setting in vars(Settings).values()
        if isinstance(setting, Setting) and setting not in _BACKEND_SETTINGS and setting not in exclude
    }


def _get_value(setting: Setting[str]) -> str:
    return str(conf.get(setting.section, setting.key, fallback="", suppress_warnings=True) or "")


def _has_xcom_backend() -> bool:
    return _get_value(Settings.xcom_backend) not in PLAIN_XCOM_BACKENDS


def has_backends() -> bool:
    return _has_xcom_backend() or any(map(_get_value, _NON_XCOM_BACKEND_SETTINGS))


def diagnose_loop_support() -> str | None:
    """Load the XCom backend, and return why Airflow's task runner rejects loops with it, or None."""
    if not _has_xcom_backend():
        return None
    from dagwire.airflow.adapter.xcom import XCom, is_legacy_backend

    if not is_legacy_backend():
        return None
    return (
        f"{Settings.xcom_backend}, {XCom.__module__}.{XCom.__qualname__}, overrides serialize_value and not "
        "store_value, so each iteration could overwrite the previous one's XComs. Implement store_value with "
        "coordinate.ti_id in the storage path, or upgrade the backend's provider"
    )
