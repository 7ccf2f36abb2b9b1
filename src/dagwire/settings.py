"""The deployment's settings, read once: from `AIRFLOW__*` variables, and on a worker from `airflow.cfg` too.

A value is parsed on first use, so an invalid value fails only the tasks that read it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Generic, Self, TypeVar, overload

from dagwire.errors import UsageError

if TYPE_CHECKING:
    from configparser import ConfigParser

T = TypeVar("T")

IGNORE_VARIABLE = "DAGWIRE_IGNORE_SETTINGS"
PLAIN_XCOM_BACKENDS = (
    "",
    "airflow.sdk.execution_time.xcom.BaseXCom",
    "airflow.sdk.bases.xcom.BaseXCom",
    "airflow.models.xcom.BaseXCom",
)


class Setting(Generic[T]):
    """A descriptor for one option of `airflow.cfg`. Its `str` is "[section] key"."""

    def __init__(self, section: str, parse: Callable[[str], T], default: str = "", *, key: str = "") -> None:
        self.section = section
        self.key = key
        self._parse = parse
        self._default = default

    def __set_name__(self, _: type, name: str) -> None:
        self._attribute = name
        self.key = self.key or name

    @overload
    def __get__(self, settings: None, _: type) -> Self: ...
    @overload
    def __get__(self, settings: Settings, _: type) -> T: ...
    def __get__(self, settings: Settings | None, _: type) -> Self | T:
        if settings is None:
            return self
        text = settings.get_raw_value(self.section, self.key) or self._default
        try:
            value = vars(settings)[self._attribute] = self._parse(text)
        except ValueError as error:
            raise UsageError(f"Airflow's setting {self} is {text!r}, which cannot be read: {error}") from None
        return value

    @property
    def variable(self) -> str:
        return _get_variable_name(self.section, self.key)

    def __str__(self) -> str:
        return f"[{self.section}] {self.key}"


def _parse_bool(text: str) -> bool:
    word = text.partition("#")[0].strip().lower()
    if word not in ("t", "true", "1", "f", "false", "0"):
        raise ValueError("it must be True or False")
    return word in ("t", "true", "1")


def _parse_int(text: str) -> int:
    if not (number := float(text)).is_integer():
        raise ValueError("it must be a whole number")
    return int(number)


def _parse_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _parse_timezone(text: str) -> str | int:
    """Parse `text` as a time zone name, or as a UTC offset in seconds if the system zone has no name."""
    if text != "system":
        return "UTC" if text.lower() == "utc" else text
    name = os.environ.get("TZ", "").lstrip(":") or os.path.realpath("/etc/localtime")
    name = name.rpartition("zoneinfo/")[2]
    return (time.localtime().tm_gmtoff or "UTC") if name.startswith("/") else name


class Settings:
    # Defaults of Dags and tasks
    default_timezone = Setting("core", _parse_timezone, "utc")
    default_task_retries = Setting("core", _parse_int, "0")
    default_task_retry_delay = Setting("core", _parse_int, "300")
    default_task_weight_rule = Setting("core", str, "downstream")
    default_task_execution_timeout = Setting("core", _parse_int, "0")
    default_owner = Setting("operators", str, "airflow")
    default_deferrable = Setting("operators", _parse_bool, "False")
    default_email_on_failure = Setting("email", _parse_bool, "True")
    default_email_on_retry = Setting("email", _parse_bool, "True")
    sensor_timeout = Setting("sensors", float, "604800", key="default_timeout")
    batch_asset_events = Setting("scheduler", _parse_bool, "False")
    create_cron_data_intervals = Setting("scheduler", _parse_bool, "False")

    # Task execution
    dag_run_conf_overrides_params = Setting("core", _parse_bool, "True")
    max_templated_field_length = Setting("core", _parse_int, "4096")
    base_url = Setting("api", str)
    triggerer_queues_enabled = Setting("triggerer", _parse_bool, "False", key="queues_enabled")
    tracing_on = Setting("traces", _parse_bool, "False", key="otel_on")
    state_retention_days = Setting("state_store", float, "30", key="default_retention_days")

    # Logs and masking
    logging_level = Setting("logging", str, "INFO")
    namespace_levels = Setting("logging", str)
    min_length_masked_secret = Setting("logging", _parse_int, "5")
    secret_mask_adapter = Setting("logging", str)
    sensitive_var_conn_names = Setting("core", _parse_names)
    hide_sensitive_var_conn_fields = Setting("core", _parse_bool, "True")

    # Features that need Airflow's own task runner
    default_impersonation = Setting("core", str)
    xcom_backend = Setting("core", str)
    xcom_objectstorage_path = Setting("common.io", str)
    xcom_objectstorage_threshold = Setting("common.io", _parse_int, "-1")
    state_store_objectstorage_threshold = Setting("common.io", _parse_int, "0")
    secrets_backend = Setting("workers", str)
    shared_secrets_backend = Setting("secrets", str, key="backend")
    state_store_backend = Setting("workers", str)

    def __init__(
        self,
        *,
        is_local: bool = True,
        environment: Mapping[str, str] = os.environ,
        resolved: Mapping[str, str] | None = None,
    ) -> None:
        """Read the settings from `resolved` if Airflow supplied them, or else from `environment` and `airflow.cfg`.

        With `is_local` no file is read, so that a developer's Airflow installation affects no test or local run.
        """
        self.is_local = is_local
        variables = environment if resolved is None else resolved
        self._variables = {name: variables[name] for name in variables if name.startswith("AIRFLOW__")}
        self._ignored_keys = _parse_names(environment.get(IGNORE_VARIABLE, ""))
        self._config_file = _read_config_file() if resolved is None and not is_local else None

    def get_raw_value(self, section: str, key: str) -> str:
        """Return the raw value of `key` in `section`, or "" if unset. An empty variable still overrides the file."""
        if key in self._ignored_keys:
            return ""
        raw_value = self._variables.get(_get_variable_name(section, key))
        if raw_value is None and self._config_file is not None:
            raw_value = self._config_file.get(section, key, raw=True, fallback="").replace("%%", "%")
        return _expand_variables(raw_value or "").strip()

    def get_values_with_prefix(self, setting: Setting[T]) -> dict[str, str]:
        """Return the values whose keys start with the key of `setting`, such as a backend's kwargs, by key suffix."""
        prefix = setting.variable
        suffixes = {name.removeprefix(prefix).lower() for name in self._variables if name.startswith(prefix)}
        section, config_file = setting.section, self._config_file
        file_keys = config_file[section] if config_file and section in config_file else ()
        suffixes.update(key.removeprefix(setting.key) for key in file_keys if key.startswith(setting.key))
        return {suffix: text for suffix in suffixes if (text := self.get_raw_value(section, setting.key + suffix))}


def _get_variable_name(section: str, key: str) -> str:
    return f"AIRFLOW__{section.replace('.', '_')}__{key}".upper()


def _expand_variables(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text))


def get_airflow_home() -> str:
    return _expand_variables(os.environ.get("AIRFLOW_HOME", "~/airflow"))


def _read_config_file() -> ConfigParser:
    import configparser

    path = _expand_variables(os.environ.get("AIRFLOW_CONFIG", f"{get_airflow_home()}/airflow.cfg"))
    parser = configparser.ConfigParser()
    try:
        with suppress(OSError), open(path, encoding="utf-8-sig") as lines:
            # About 90% of the lines are comments or blank, and the parser is slow to skip them.
            parser.read_file(line for line in lines if line.lstrip()[:1] not in ("", "#"))
    except (configparser.Error, UnicodeError) as error:  # its message would quote the line, which may be a secret
        raise UsageError(
            f"Airflow's settings in {path} cannot be read ({type(error).__name__}); fix its syntax"
        ) from None
    return parser


_settings_stack: list[Settings] = []


def get_settings() -> Settings:
    if not _settings_stack:
        _settings_stack.append(Settings())
    return _settings_stack[-1]


def push_settings(settings: Settings) -> None:
    _settings_stack.append(settings)


@contextmanager
def override_settings(settings: Settings) -> Iterator[None]:
    push_settings(settings)
    try:
        yield
    finally:
        _settings_stack.remove(settings)
