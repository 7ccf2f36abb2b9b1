"""Selection of the options that apply to a task, which has a bundle, an interpreter, a project or a virtualenv.

One operator replaces several stock operators, and each of those ignores the `default_args` of the others. So an
explicit option takes precedence in selecting the environment. An option that does not apply to that environment is
an error if it is explicit, and is ignored if it is inherited from `default_args`.
"""

import inspect
import os
from collections.abc import Collection, Mapping
from typing import Any

from dagwire.errors import DagError

TEMPLATED_OPTIONS = ("requirements", "index_urls", "index_urls_from_connection_ids", "venv_cache_path", "python")
_INSTALLER_OPTIONS = ("pip_install_options", "index_urls", "index_urls_from_connection_ids", "venv_cache_path")
_VIRTUALENV_OPTIONS = ("requirements", "python_version", "system_site_packages", *_INSTALLER_OPTIONS)
_SELECTORS = ("bundle", "python", "project")
_ENVIRONMENT_OPTIONS = (*_SELECTORS, *_VIRTUALENV_OPTIONS, "string_args", "handler")
OPTION_NAMES = frozenset(_ENVIRONMENT_OPTIONS).union(
    "templates_dict templates_exts env_vars inherit_env skip_on_exit_code serializer".split(),
    "expect_airflow expect_pendulum show_return_value_in_logs preload".split(),
)
"""The options of `DagwireOperator`, other than the function and its arguments."""

# The options that apply with each selector. None denotes a virtualenv.
_APPLICABLE_OPTIONS = {
    "bundle": {"bundle", "handler"},
    "python": {"python", "string_args", *_INSTALLER_OPTIONS},  # the runtime's own libraries come from an index
    "project": {"project", "string_args", "python_version", *_INSTALLER_OPTIONS},
    None: {"string_args", *_VIRTUALENV_OPTIONS},
}
_CONFLICT_REASONS = {
    "bundle": "a bundle contains its own code and packages",
    "python": "that interpreter's environment is used unchanged",
    "project": "the project's uv.lock defines the environment",
}


def find_ignored_options(label: str, options: Mapping[str, Any], explicit_names: Collection[str]) -> set[str]:
    """Return the names in `options` that do not apply to the task. `explicit_names` are not from `default_args`.

    Raise DagError, with the task's `label`, if options contradict each other.
    """
    names = [name for name in _ENVIRONMENT_OPTIONS if _is_set(name, options.get(name), name in explicit_names)]
    selector = _find_selector(label, names, explicit_names)
    ignored_names = [name for name in names if name not in _APPLICABLE_OPTIONS[selector]]
    for name in ignored_names:
        # Neither a bundle nor a project has the system's packages.
        is_redundant = name == "system_site_packages" and not options[name] and selector != "python"
        if is_redundant or name not in explicit_names:
            continue
        if name == "handler":
            raise DagError(f"{label}: handler= names a handler of a bundle. Add bundle=, or remove handler=")
        raise DagError(
            f"{label}: {name}= cannot be combined with {selector}=, because {_CONFLICT_REASONS[str(selector)]}. "
            "Remove one of them"
        )
    if selector == "python":  # as for ExternalPythonOperator
        ignored_names += [name for name in _INSTALLER_OPTIONS if name not in explicit_names]
    if "preload" not in explicit_names and not isinstance(options.get("preload"), str | list | tuple | None):
        ignored_names.append("preload")  # another operator's option of that name
    return set(ignored_names)


def parse_preload_option(label: str, value: object) -> tuple[str, ...] | None:
    """Return the module names in `value`, the `preload` option, or None if it is unset. Raise DagError if invalid."""
    if value is None:
        return None
    if not isinstance(value, list | tuple):
        raise DagError(
            f'{label}: preload={value!r} must be a list of module names, such as ["pandas"], or [] to preload nothing'
        )
    for name in value:
        if not (isinstance(name, str) and all(part.isidentifier() for part in name.split("."))):
            raise DagError(
                f"{label}: preload lists {name!r}, which is not a module name. "
                "Write the name that you import, such as sklearn for scikit-learn"
            )
    return tuple(dict.fromkeys(value))


def select_options(label: str, explicit_options: Mapping[str, Any], default_args: Mapping[str, Any]) -> dict[str, Any]:
    """Return `explicit_options` and the options of `default_args` that apply with them."""
    options = {name: default_args[name] for name in OPTION_NAMES & default_args.keys()} | dict(explicit_options)
    ignored_names = find_ignored_options(label, options, explicit_options)
    return {name: value for name, value in options.items() if name not in ignored_names}


def get_inherited_defaults(task: Any) -> dict[str, Any]:
    """Return the `default_args` of the Dag and the task group of the mapped `task`."""
    defaults = {**getattr(task.get_dag(), "default_args", {}), **getattr(task.task_group, "default_args", {})}
    if not is_project_path(defaults.get("project"), get_task_function(task)):
        defaults.pop("project", None)
    return defaults


def get_task_function(task: Any) -> Any:
    """Return the `python_callable` of `task`, which a mapped classic operator keeps among its options."""
    function = getattr(task, "python_callable", None)
    return function or (task.partial_kwargs.get("python_callable") if task.is_mapped else None)


def is_project_path(project: object, function: Any) -> bool:
    """Return whether `project`, a value in `default_args`, is a path for the task of `function`.

    Other operators use that key for a cloud project's id, which has no slash and names no directory.
    """
    if not isinstance(project, str):
        return isinstance(project, os.PathLike)
    return "/" in project or (inspect.isfunction(function) and os.path.isdir(resolve_path(project, function)))


def resolve_path(path: str | os.PathLike[str], function: Any) -> str:
    """Resolve `path` against the directory of the file that defines `function`."""
    return os.path.abspath(os.path.join(os.path.dirname(inspect.getfile(inspect.unwrap(function))), path))


def remove_inline_fields(template_fields: Collection[str]) -> tuple[str, ...]:
    """Return the `template_fields` that apply to a task with a bundle."""
    return tuple(name for name in template_fields if name not in TEMPLATED_OPTIONS)


def format_task_label(task: Any) -> str:
    dag = task.get_dag()
    return f"Dag {dag.dag_id if dag else None!r}, task {task.task_id!r}"


def _find_selector(label: str, names: list[str], explicit_names: Collection[str]) -> str | None:
    """Return the option among `names` that selects the environment, or None for a virtualenv."""
    selectors = [name for name in _SELECTORS if name in names]
    if explicit_selectors := [name for name in selectors if name in explicit_names]:
        return explicit_selectors[0]
    if "handler" in names and "handler" in explicit_names and "bundle" in names:
        return "bundle"
    explicit_options = {name for name in _VIRTUALENV_OPTIONS if name in names and name in explicit_names}
    if explicit_options:
        return "project" if "project" in names and explicit_options <= _APPLICABLE_OPTIONS["project"] else None
    if not selectors or selectors[0] == "bundle":
        return "bundle" if selectors else None
    if len(candidates := [*selectors, *(["requirements"] if "requirements" in names else [])]) > 1:
        raise DagError(
            f"{label}: default_args set both {candidates[0]} and {candidates[1]}, so the environment is ambiguous. "
            "Pass one of them to the task"
        )
    return selectors[0]


def _is_set(name: str, value: object, is_explicit: bool) -> bool:
    """Return whether `value` of the option `name` makes a requirement of the environment."""
    if name == "system_site_packages":
        return value is not None and (is_explicit or not value)
    return value is not None and not (isinstance(value, Collection) and len(value) == 0)
