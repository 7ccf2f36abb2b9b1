"""Translation of a task's indexes and install options, and of pip's settings, into uv's options and variables.

No credential or token becomes a command-line argument.
"""

import configparser
import os
import re
from collections import defaultdict
from typing import NamedTuple

from dagwire.environments.credentials import has_secrets
from dagwire.environments.installer_settings import is_pip_selected, list_pip_files, list_uv_files
from dagwire.environments.requirements import split_option
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from dagwire.runtime.cache.procfs import read_bytes_or_empty

_INDEX_VARIABLES = {
    "--default-index": "UV_DEFAULT_INDEX",
    "--index": "UV_INDEX",
    "--index-url": "UV_INDEX_URL",
    "-i": "UV_INDEX_URL",
    "--extra-index-url": "UV_EXTRA_INDEX_URL",
    "--find-links": "UV_FIND_LINKS",
    "-f": "UV_FIND_LINKS",
}
_CONNECTION_OPTIONS = ("--trusted-host", "--allow-insecure-host", "--index-strategy", "--keyring-provider")
_SEPARATORS = {"UV_INDEX": " ", "UV_EXTRA_INDEX_URL": " ", "UV_FIND_LINKS": ","}
# The variables for pip's settings, and for the options of the same names.
_PIP_VARIABLES = {
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "retries": "UV_HTTP_RETRIES",
}
_PIP_FLAGS = ("no-index", "pre", "no-deps", "require-hashes")
_PIP_LISTS = ("extra-index-url", "find-links", "trusted-host", "constraint", "no-binary", "only-binary")
# These affect only pip's messages or bytecode, or state a default.
_IGNORED_FLAGS = (
    "--disable-pip-version-check", "--no-warn-script-location", "--no-warn-conflicts", "--no-input", "--no-color",
    "--use-pep517", "--compile", "--no-compile", "--compile-bytecode", "--no-progress", "--no-user", "-I",
    "--ignore-installed",
)  # fmt: skip
_IGNORED_OPTIONS = ("--progress-bar", "--root-user-action", "--upgrade-strategy", "--link-mode", "--color")
_REFUSED_OPTIONS = ("--target", "-t", "--prefix", "--root", "--user", "--dry-run", "--python", "-p")


class UvConfiguration(NamedTuple):
    options: list[str]
    index_options: list[str]
    """Those of `options` that select the indexes and the connections to them."""
    notices: list[str]
    """A message for each way in which the indexes differ from those of the stock operator."""
    variables: dict[str, str]
    """All environment variables of the uv process."""


def configure_uv(spec: EnvironmentSpec, options: list[str], lines: list[str]) -> UvConfiguration:
    """Return the configuration with which uv uses the indexes that the stock operator would use for `spec`.

    `options` are the install options. `lines` are those of the requirements file, whose index overrides pip's settings.
    """
    configuration = UvConfiguration([], [], [], dict(os.environ))
    names = {split_option(text)[0] for text in options + lines}
    has_own_index = bool(names & {"-i", "--index-url", "--default-index", "--no-index"})
    uses_pip_settings = is_pip_selected(spec)
    # Installing dagwire puts uv on PATH, which must not move a worker from its private index to the public one.
    if not (uses_pip_settings or has_own_index or spec.index_urls or spec.project) and spec.install_method == "auto":
        uses_pip_settings = (
            _has_primary_index(_read_pip_settings(spec._replace(index_urls=None))) and not _has_uv_index()
        )
        if uses_pip_settings:
            spec = spec._replace(index_urls=None)
            configuration.notices.append("Using the index in pip's settings, since uv's settings have none")
    if uses_pip_settings:
        options = [*_apply_pip_settings(spec, configuration, has_own_index=has_own_index), *options]
    elif spec.index_urls:
        configuration.variables["UV_DEFAULT_INDEX"] = spec.index_urls[0]
        if spec.index_urls[1:]:
            configuration.variables["UV_INDEX"] = " ".join(spec.index_urls[1:])
    locations = defaultdict[str, list[tuple[str, str]]](list)
    arguments = iter(options)
    for argument in arguments:
        name, value = split_option(argument)
        if name in _INDEX_VARIABLES:
            locations[_INDEX_VARIABLES[name]].append((name, value or next(arguments, "")))
        elif name in _CONNECTION_OPTIONS:
            configuration.index_options.append(f"{name}={value or next(arguments, '')}")
        elif name == "--no-index":
            configuration.index_options[:] = dict.fromkeys([*configuration.index_options, name])
        elif name[2:] in _PIP_VARIABLES:
            configuration.variables[_PIP_VARIABLES[name[2:]]] = value or next(arguments, "")
        elif name in _IGNORED_OPTIONS:
            _ = value or next(arguments, "")
        elif name in _REFUSED_OPTIONS:
            raise DagwireError(f"the install option {name} would leave the task's environment empty. Remove it")
        elif has_secrets(argument):
            raise DagwireError(
                "an install option has a URL with credentials or a token. Move it to requirements or index_urls"
            )
        elif name not in _IGNORED_FLAGS and not (name[2:] in _PIP_FLAGS and name in configuration.options):
            configuration.options.append(argument)
    for variable, pairs in locations.items():
        pairs = pairs if variable in _SEPARATORS else pairs[-1:]
        if any(has_secrets(value) for _, value in pairs):
            separator = _SEPARATORS.get(variable, " ")
            values = (value.replace(separator, f"%{ord(separator):X}") for _, value in pairs)
            configuration.variables[variable] = separator.join(values)
        else:
            configuration.index_options.extend(f"{name}={value}" for name, value in pairs)
    configuration.options.extend(configuration.index_options)
    return configuration


def _has_uv_index() -> bool:
    """Return whether the worker's settings for uv select an index."""
    texts = (re.sub(rb"(?m)^\s*#.*", b"", read_bytes_or_empty(path)) for path in list_uv_files())
    has_setting = any(re.search(rb"index-url|no-index|\bindex\s*(\]\]|=)", text) for text in texts)
    return has_setting or any(os.environ.get(name) for name in _INDEX_VARIABLES.values() if name != "UV_FIND_LINKS")


def _is_enabled(settings: dict[str, str], name: str) -> bool:
    return settings.get(name, "").lower() in ("1", "y", "yes", "t", "true", "on")


def _has_primary_index(settings: dict[str, str]) -> bool:
    """Return whether pip's `settings` replace or disable the public index."""
    return "index-url" in settings or _is_enabled(settings, "no-index")


def _apply_pip_settings(spec: EnvironmentSpec, configuration: UvConfiguration, *, has_own_index: bool) -> list[str]:
    """Return the options that correspond to pip's settings, and update the variables in `configuration`.

    uv's own index settings remain only if nothing else selects the primary index.
    """
    settings, variables = _read_pip_settings(spec), configuration.variables
    options = [f"--{name}" for name in _PIP_FLAGS if _is_enabled(settings, name)]
    if has_own_index or _has_primary_index(settings):
        for name in (*_INDEX_VARIABLES.values(), "UV_CONFIG_FILE"):
            variables.pop(name, None)
        variables["UV_NO_CONFIG"] = "1"
    elif _has_uv_index():
        configuration.notices.append("Using the indexes in uv's settings, since pip's settings have no index-url")
    if variables.get("UV_FIND_LINKS"):  # an option would replace the variable
        options += [f"--find-links={value}" for value in variables["UV_FIND_LINKS"].split(",")]
    if "index-url" in settings and not has_own_index:
        options.append(f"--index-url={settings['index-url']}")
    for name in _PIP_LISTS:
        for value in settings.get(name, "").split():
            # pip ignores a local index that does not exist.
            path = value.removeprefix("file://")
            is_local = name in ("extra-index-url", "find-links") and "://" not in path
            if not is_local or (spec.uses_local_indexes and ("%" in path or os.path.exists(path))):
                options.append(f"--{name}={value}")
    options += [f"--{name}={settings[name]}" for name in _PIP_VARIABLES if name in settings]
    # pip selects the best version among all indexes.
    variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
    return options


def _read_pip_settings(spec: EnvironmentSpec) -> dict[str, str]:
    """Return the settings of `pip install` in the stock environment, whose pip.conf has `spec.index_urls`."""
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda name: name.lower().replace("_", "-").removeprefix("--")  # type: ignore[assignment, method-assign]
    base_paths, overriding_paths = list_pip_files()
    try:
        parser.read(base_paths, encoding="utf-8-sig")
        if spec.index_urls:
            indexes = {"index-url": spec.index_urls[0], "extra-index-url": " ".join(spec.index_urls[1:])}
            parser.read_dict({"global": {name: value for name, value in indexes.items() if value}})
        elif spec.index_urls is not None:
            parser.read_dict({"global": {"no-index": "true"}})
        parser.read(overriding_paths, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:  # its message would quote a line, which may have a password
        path = getattr(error, "source", "one of pip's configuration files")
        raise DagwireError(f"cannot parse {path} ({type(error).__name__}). Correct it") from None
    items = [item for section in ("global", "install") if parser.has_section(section) for item in parser.items(section)]
    items += [(parser.optionxform(name[4:]), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name: value for name, value in items if value}
