"""The worker's settings for the installer that the stock operator would run, which is either uv or pip."""

import os
import shutil
from contextlib import suppress

from dagwire.environments.spec import EnvironmentSpec


def is_pip_selected(spec: EnvironmentSpec) -> bool:
    """Return whether the stock operator would install `spec` with pip. A uv project always has uv's settings."""
    if spec.project:
        return False
    return not shutil.which("uv") if spec.install_method == "auto" else spec.install_method != "uv"


def _list_configuration_directories() -> list[str]:
    system_directories = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*system_directories, os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]


def list_pip_files() -> tuple[list[str], list[str]]:
    """Return pip's configuration files that a virtual environment's own file overrides, and those that override it."""
    if (explicit_path := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return [], []
    *system_paths, user_path = (f"{directory}/pip/pip.conf" for directory in _list_configuration_directories())
    system_paths += ["/Library/Application Support/pip/pip.conf", "/etc/pip.conf"]
    if os.path.exists(explicit_path):
        return system_paths, [explicit_path]
    home_paths = ("~/.pip/pip.conf", "~/Library/Application Support/pip/pip.conf")
    return [*system_paths, *map(os.path.expanduser, home_paths), user_path], []


def list_uv_files() -> list[str]:
    """Return the paths at which uv looks for its settings."""
    paths = [f"{directory}/uv/uv.toml" for directory in (*_list_configuration_directories(), "/etc")]
    components = os.getcwd().split("/")
    for count in range(len(components), 0, -1):
        paths += ["/".join([*components[:count], name]) for name in ("uv.toml", "pyproject.toml")]
    return [*paths, os.environ.get("UV_CONFIG_FILE", "")]


def describe_settings(spec: EnvironmentSpec) -> list[object]:
    """Return values that change when the worker's installer settings for `spec` do."""
    paths = [path for group in (list_uv_files(), *list_pip_files()) for path in group]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("UV_", "PIP_")))
    for name in ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_BUILD_CONSTRAINT", "PIP_CONSTRAINT"):
        paths += os.environ.get(name, "").split()
    values: list[object] = [spec.install_method, is_pip_selected(spec), os.getcwd(), variables]
    for path in paths:
        with suppress(OSError):
            values.append((path, os.stat(path).st_ctime_ns))
    return values
