"""Isolation of a task's Airflow from the worker's configuration and from the process's logging.

An inline task's Airflow reads the worker's configuration itself, as in a stock task. A bundle's Airflow lacks the
worker's packages, so under the operator it gets only the options that load no code, and otherwise it gets none.

`os.environ` is unchanged, since dagwire's settings, the task and its children use the worker's environment.
"""

import builtins
import configparser
import io
import logging
import os
import warnings
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from dagwire.errors import UsageError
from dagwire.protocol.inline import WORKER_CONFIG_VARIABLE
from dagwire.runtime.airflow_shim.patches import ModuleProxy

_ModulePatches = dict[str, Callable[[ModuleType], None]]

# No directory can exist under /dev/null, so this Airflow has no plugins, no local settings and no files.
_ENVIRONMENT = {"AIRFLOW_HOME": f"{os.devnull}/airflow", "AIRFLOW_CONFIG": os.devnull}
# The prefixes of options that name the worker's code or services, which a bundle reaches only through the operator.
_WITHHELD_OPTIONS = tuple(
    f"AIRFLOW__{prefix}"
    for prefix in "DATABASE__ CORE__SQL_ALCHEMY SECRETS__ WORKERS__SECRETS_BACKEND WORKERS__STATE_STORE_BACKEND "
    "STATE_STORE__BACKEND CORE__XCOM_BACKEND CORE__PLUGINS_FOLDER CORE__LAZY_ CORE__HOSTNAME_CALLABLE "
    "CORE__AUTH_MANAGER CORE__EXECUTOR LOGGING__ METRICS__ TRACES__ SENTRY__ LINEAGE__".split()
)
_CONFIGURATION_MODULES = (
    "airflow",
    "airflow.settings",
    "airflow.configuration",
    "airflow._shared.configuration.parser",
    "airflow.sdk.configuration",
    "airflow.sdk._shared.configuration.parser",
)


def _get_worker_variables() -> dict[str, str]:
    """Return the worker's environment variables that set an option that is not withheld."""
    names = (name for name in os.environ if name.startswith("AIRFLOW__") and not name.startswith(_WITHHELD_OPTIONS))
    return {name: os.environ[name] for name in names}


def _load_worker_file(module: Any) -> None:
    """Add the options of the worker's airflow.cfg that are not withheld to the `conf` of `module`."""
    path = os.environ.get("AIRFLOW_CONFIG") or f"{os.environ.get('AIRFLOW_HOME', '~/airflow')}/airflow.cfg"
    parser, text = configparser.RawConfigParser(), io.StringIO()
    parser.read(os.path.expanduser(os.path.expandvars(path)))
    for section in parser.sections():
        for key in parser.options(section):
            if f"AIRFLOW__{section}__{key}".upper().startswith(_WITHHELD_OPTIONS):
                parser.remove_option(section, key)
    parser.write(text)
    module.conf.read_string(text.getvalue())


def _install_module_proxies(proxies: dict[str, ModuleProxy], module: ModuleType) -> None:
    """Make the `import` statements of `module` return `proxies`, which are keyed by module name."""

    def import_with_proxies(name: str, *args: Any, **kwargs: Any) -> Any:
        return proxies.get(name) or __import__(name, *args, **kwargs)

    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_with_proxies}
    if module.__name__ == "airflow.configuration":
        logging.getLogger(module.__name__).addFilter(lambda record: record.args != (os.devnull,))


def _patch_settings(is_inline_task: bool, settings: Any) -> None:
    """Replace `settings.initialize`, which would also set up logging, tracing, plugins and the database."""

    def initialize_settings() -> None:
        if not hasattr(settings, "_configure_secrets_masker"):
            raise UsageError(
                f"hooks need Airflow 3.1 or later, and the project has {settings.airflow_version}. "
                'Add "apache-airflow>=3.1" to its dependencies'
            )
        settings.configure_vars()
        if is_inline_task:
            settings.prepare_syspath_for_config_and_plugins()
            settings.import_local_settings()
        settings.configure_adapters()
        settings._configure_secrets_masker()

    settings.initialize = initialize_settings
    for name in ("configure_orm", "Session", "NonScopedSession", "AsyncSession"):
        setattr(settings, name, _reject_database_access)


def _reject_database_access(*_: object, **__: object) -> NoReturn:
    raise UsageError("a task cannot reach Airflow's database. Use `ctx.client`, or Airflow's REST API")


def _patch_logging_mixin(mixin: Any) -> None:
    from dagwire.runtime.airflow_shim.logger import get_logger

    mixin.structlog = ModuleProxy(mixin.structlog, get_logger=get_logger)


def build_patches(is_inline_task: bool) -> tuple[_ModulePatches, _ModulePatches]:
    """Return the patches to apply before and after each module's code, for an inline task or else for a bundle."""
    proxies = {"warnings": ModuleProxy(warnings)}  # Airflow replaces `showwarning`, to print to stderr
    post_import_patches: _ModulePatches = {
        "airflow.settings": partial(_patch_settings, is_inline_task),
        "airflow.utils.log.logging_mixin": _patch_logging_mixin,
        "airflow.sdk.definitions._internal.logging_mixin": _patch_logging_mixin,
    }
    if not is_inline_task:
        environment = dict(_ENVIRONMENT)
        proxies["os"] = ModuleProxy(os, environ=environment, getenv=environment.get)
        if WORKER_CONFIG_VARIABLE in os.environ:
            environment |= _get_worker_variables()
            for name in ("airflow.configuration", "airflow.sdk.configuration"):
                post_import_patches[name] = _load_worker_file
    return dict.fromkeys(_CONFIGURATION_MODULES, partial(_install_module_proxies, proxies)), post_import_patches
