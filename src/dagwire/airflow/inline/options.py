"""Conversion of an inline task's options to the description of its environment."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from airflow.sdk import Variable
from airflow.sdk.log import mask_secret
from jinja2 import StrictUndefined, TemplateError, UndefinedError

from dagwire.airflow.adapter.attributes import get_expand_input
from dagwire.airflow.adapter.runner import create_lookup_accessors
from dagwire.airflow.configuration import conf
from dagwire.airflow.inline.credentials import reveal_credentials
from dagwire.airflow.inline.declared_options import (
    INDEX_OPTIONS,
    get_lock_directory,
    is_resolved_at_run_time,
    list_declared_indexes,
)
from dagwire.airflow.option_selection import (
    TEMPLATED_OPTIONS,
    format_task_label,
    get_inherited_defaults,
    get_task_function,
    resolve_path,
    select_options,
)
from dagwire.airflow.policy import is_dagwire_task
from dagwire.environments.credentials import list_secrets
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagError

_SPEC_OPTIONS = (
    *TEMPLATED_OPTIONS,
    *"python_version project system_site_packages pip_install_options serializer templates_exts bundle".split(),
)
_CACHE_KEY_VARIABLE = "python_virtualenv_operator_cache_key"


class RuntimeOptionError(DagError):
    """An option of the environment has no value until the task runs."""


def is_inline_task(task: Any) -> bool:
    """Return whether `task`, which may be mapped, is a dagwire task that runs its function's own body."""
    if not is_dagwire_task(task):
        return False
    if not task.is_mapped:
        return not task.bundle
    bundle = task.partial_kwargs.get("bundle") or get_inherited_defaults(task).get("bundle")
    return bool(get_task_function(task)) and not (bundle and _select_mapped_options(task, {}).get("bundle"))


def build_environment_spec(task: Any) -> EnvironmentSpec:
    """Return the environment of the operator `task`, whose templates must already be rendered."""
    return _build_spec(task, task.python_callable, _read_options(task))


def list_environment_specs(task: Any) -> list[EnvironmentSpec]:
    """Return the distinct environments of the inline `task`, which may be mapped and need not be running.

    Raise RuntimeOptionError if an option depends on the Dag run.
    """
    if task.is_mapped:
        function = get_task_function(task)
        option_sets = [_select_mapped_options(task, options) for options in _list_expansions(task)]
    else:
        function, option_sets = task.python_callable, [_read_options(task)]
    specs = (_build_static_spec(task, function, options) for options in option_sets if not options.get("bundle"))
    return list(dict.fromkeys(specs))


def predict_environment_spec(task: Any, function: Any, options: Mapping[str, Any]) -> EnvironmentSpec | None:
    """Return the environment that `options` describe while the Dag file is imported, or None if it is not yet known.

    An error also returns None, since `execute` raises it again.
    """
    with suppress(Exception):
        return _build_static_spec(task, function, options)
    return None


def _read_options(task: Any) -> dict[str, Any]:
    return {name: getattr(task, name, None) for name in _SPEC_OPTIONS} | {"templates_exts": task.template_ext}


def _select_mapped_options(task: Any, mapped_options: Mapping[str, Any]) -> dict[str, Any]:
    explicit_options = task.partial_kwargs | dict(mapped_options)
    return select_options(format_task_label(task), explicit_options, get_inherited_defaults(task))


def _list_expansions(task: Any) -> list[Mapping[str, Any]]:
    """Return each combination of environment options over which the mapped `task` is expanded."""
    if hasattr(task, "python_callable"):  # a decorator expands only its function's arguments
        return [{}]
    expand_input = get_expand_input(task)
    if not isinstance(expand_input, Mapping):
        return [
            _require_literal(task, "expand_kwargs", item)
            for item in _require_literal(task, "expand_kwargs", expand_input)
        ]
    names = [name for name in _SPEC_OPTIONS if name in expand_input]
    combinations = itertools.product(*(_require_literal(task, name, expand_input[name]) for name in names))
    return [dict(zip(names, values, strict=True)) for values in combinations]


def _require_literal(task: Any, name: str, value: Any) -> Any:
    """Return `value` of the option `name`. Raise RuntimeOptionError if Airflow resolves it at run time."""
    if is_resolved_at_run_time(value):
        raise RuntimeOptionError(f"{format_task_label(task)}: {name} has no value until the task runs")
    return value


def _build_static_spec(task: Any, function: Any, options: Mapping[str, Any]) -> EnvironmentSpec:
    """Return the environment that the unrendered `options` describe, without a task's context.

    A template in an index option usually supplies a credential, so it may read `var` and `conn`.
    """
    is_virtualenv = not (options.get("python") or options.get("project"))
    extensions = tuple(options.get("templates_exts") or (task.template_ext if is_virtualenv else ()))

    def render_value(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple | set):
            return [render_value(name, item) for item in value]
        if not isinstance(value, str):
            return _require_literal(task, name, value)
        if "{" not in value and not value.endswith(extensions):
            return value
        template_context = create_lookup_accessors() if name in INDEX_OPTIONS else {}
        environment = task.get_template_env().overlay(undefined=StrictUndefined)
        try:
            load_template = environment.get_template if value.endswith(extensions) else environment.from_string
            return load_template(value).render(template_context)
        except UndefinedError as error:
            raise RuntimeOptionError(
                f"{format_task_label(task)}: {name} has no value until the task runs, since {error}"
            ) from None
        except TemplateError as error:
            raise DagError(
                f"{format_task_label(task)}: {name} cannot be rendered: {type(error).__name__}: {error}"
            ) from None

    rendered = {name: render_value(name, reveal_credentials(options.get(name))) for name in TEMPLATED_OPTIONS}
    return _build_spec(task, function, {**options, **rendered})


def _build_spec(task: Any, function: Any, options: Mapping[str, Any]) -> EnvironmentSpec:
    python, project, cache_path = options.get("python"), options.get("project"), options.get("venv_cache_path")
    system_site_packages = bool(options.get("system_site_packages", True)) and not project
    requirements = [] if python or project else _list_strings(options.get("requirements"))
    serializer = options.get("serializer")
    if serializer in ("dill", "cloudpickle") and not (system_site_packages or python or project):
        requirements = list({*requirements, serializer})  # the body may import it, as under the stock operator
    lines = [line for text in sorted(requirements) for line in text.removeprefix("\ufeff").splitlines()]
    install_options = _list_strings(options.get("pip_install_options"))
    index_urls = None if options.get("index_urls") is None else _list_strings(options["index_urls"])
    if connection_ids := _list_strings(options.get("index_urls_from_connection_ids")):
        from airflow.providers.standard.hooks.package_index import PackageIndexHook

        index_urls = [*(index_urls or ()), *(PackageIndexHook(name).get_connection_url() for name in connection_ids)]
    for secret in list_secrets("\n".join([*lines, *install_options, *(index_urls or ())])):
        mask_secret(secret)
    return EnvironmentSpec(
        requirements=tuple(lines),
        python_version=options.get("python_version") or None,
        python=os.fspath(python) if python else None,
        project=resolve_path(project, function) if project else None,
        system_site_packages=system_site_packages,
        install_options=tuple(install_options),
        index_urls=None if index_urls is None else tuple(index_urls),
        cache_directory=os.path.abspath(cache_path) if cache_path else None,
        cache_key=str(Variable.get(_CACHE_KEY_VARIABLE, "")) if cache_path else "",
        install_method=conf.get("standard", "venv_install_method", fallback="auto").lower(),
        lock_directory=get_lock_directory(task),
        declared_indexes=list_declared_indexes(task),
    )


def _list_strings(value: Any) -> list[str]:
    """Return the strings in `value`. A template or an XComArg inside a list may have resolved to a nested list."""

    def iterate_strings(item: Any) -> Iterator[str]:
        if isinstance(item, Iterable) and not isinstance(item, str):
            for member in item:
                yield from iterate_strings(reveal_credentials(member))
        elif item is not None:
            yield str(item)

    return list(iterate_strings(reveal_credentials(value)))
