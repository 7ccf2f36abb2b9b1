"""The operator behind `@task.dagwire`."""

import os
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from airflow.sdk import BaseOperator
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from dagwire.airflow.adapter.attributes import is_unmapped_instance
from dagwire.airflow.inline.credentials import RedactedString, redact_options
from dagwire.airflow.inline.validation import validate_inline_task
from dagwire.airflow.mapping import DagwirePartial
from dagwire.airflow.option_selection import (
    TEMPLATED_OPTIONS,
    find_ignored_options,
    format_task_label,
    is_project_path,
    parse_preload_option,
    remove_inline_fields,
)
from dagwire.airflow.preparation import prepare_task

if TYPE_CHECKING:
    from dagwire.airflow.execution.task_run import TaskRun


class DagwireOperator(BaseOperator):
    """An operator that runs the body of `python_callable` in its own environment, or runs a handler of `bundle`.

    Without `bundle`, the options are those of `PythonVirtualenvOperator` and `ExternalPythonOperator`. With it, the
    operator runs the bundle's handler for this Dag and task, or else `TaskHandler("*", handler, ...)`.
    """

    template_fields: Sequence[str] = ("op_args", "op_kwargs", "templates_dict", *TEMPLATED_OPTIONS)
    template_fields_renderers = {"op_args": "py", "op_kwargs": "py", "templates_dict": "json", "handler_source": "py"}
    template_ext: Sequence[str] = (".txt",)
    shallow_copy_attrs: Sequence[str] = ("python_callable", "op_kwargs")
    ui_color = "#d7ecff"
    supports_inline_body = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Record the names in `kwargs`, before Airflow merges `default_args` into them."""
        task: Self = super().__new__(cls)
        task.__dict__["passed_option_names"] = frozenset(kwargs)
        return task

    def __init__(
        self,
        *,
        #: A classic operator's function. With `bundle`, it is a declaration and must have no body.
        python_callable: Callable[..., Any] | None = None,
        #: Requirement strings or names of `.txt` files, for a virtualenv. Templated.
        requirements: Iterable[str] | str | None = None,
        #: The Python version of the virtualenv or project, such as `"3.12"`.
        python_version: str | None = None,
        #: Whether the virtualenv can import the base interpreter's packages.
        system_site_packages: bool = True,
        #: Further arguments for the installer, which is uv.
        pip_install_options: list[str] | None = None,
        #: The package indexes. Unless set, uv's own settings apply. Templated.
        index_urls: Collection[str] | str | None = None,
        #: Ids of `package_index` connections, whose URLs are appended to `index_urls`. Templated.
        index_urls_from_connection_ids: Collection[str] | str | None = None,
        #: A directory that stores the resolved requirements, which then do not expire. Templated.
        venv_cache_path: str | os.PathLike[str] | None = None,
        #: The absolute path of an existing environment's interpreter. Templated.
        python: str | os.PathLike[str] | None = None,
        #: The directory of a uv project, relative to the directory of the function's file.
        project: str | os.PathLike[str] | None = None,
        #: The bundle's path, relative to the directory of the function's file, or else of the Dag file.
        bundle: str | os.PathLike[str] | None = None,
        #: Names the `"*"` handler to run if the task has none of its own. Unless set, the function's name or task id.
        handler: str | None = None,
        #: A classic operator's arguments by position.
        op_args: Sequence[Any] | None = None,
        #: A classic operator's arguments by name.
        op_kwargs: Mapping[str, Any] | None = None,
        #: Strings that an inline task reads from the global `virtualenv_string_args`.
        string_args: Iterable[str] | None = None,
        #: Templates that Airflow renders. Declare a parameter `templates_dict` to receive them.
        templates_dict: dict[str, Any] | None = None,
        #: Suffixes, such as `".sql"`, that mark a template as a file name. For a virtualenv, `".txt"` unless set.
        templates_exts: Sequence[str] | None = None,
        #: Environment variables to set for the task's process.
        env_vars: Mapping[str, str] | None = None,
        #: When false, only `DAGWIRE_*` is inherited, and for a bundle `PATH`, `HOME`, `TMPDIR` and `XDG_CACHE_HOME`.
        inherit_env: bool = True,
        #: Modules to import before the task's code, once for all warm starts. `[]` turns automatic preloading off.
        preload: Sequence[str] | None = None,
        #: Exit codes that skip the task. A normal return is 0, and an inline task's exception is 1.
        skip_on_exit_code: int | Container[int] | None = None,
        #: Whether the return value is logged. With `bundle`, it is logged only if the task itself passes true.
        show_return_value_in_logs: bool = True,
        #: Nothing is pickled, but `"dill"` or `"cloudpickle"` is installed if `system_site_packages` is false.
        serializer: str | None = None,
        #: Accepted and ignored: the context does not depend on Airflow being in the environment.
        expect_airflow: bool = True,
        #: Accepted and ignored: it only selects a warning of the stock operator.
        expect_pendulum: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        options = {
            "requirements": requirements,
            "python_version": python_version,
            "system_site_packages": bool(system_site_packages),
            "pip_install_options": pip_install_options,
            "index_urls": index_urls,
            "index_urls_from_connection_ids": index_urls_from_connection_ids,
            "venv_cache_path": venv_cache_path,
            "python": python,
            "project": project,
            "bundle": bundle,
            "handler": handler,
            "string_args": string_args,
            "preload": preload,
            "python_callable": python_callable,
            "show_return_value_in_logs": show_return_value_in_logs,
        }
        self._set_selected_options(options, kwargs["default_args"])
        self.op_args = op_args or ()
        self.op_kwargs = op_kwargs or {}
        self.templates_dict = templates_dict
        self.env_vars = env_vars or {}
        self.inherit_env = inherit_env
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code or []
        self.serializer = serializer or "pickle"
        self.expect_airflow = expect_airflow
        self.expect_pendulum = expect_pendulum
        if templates_exts:
            self.template_ext = templates_exts
        elif (self.bundle or self.python or self.project) and self.template_ext is DagwireOperator.template_ext:
            self.template_ext = ()  # only a virtualenv has a requirements file
        self._task_run: TaskRun | None = None
        self._templated_arguments: dict[int | str, Any] = {}
        keywords = None
        if not self.bundle:
            validate_inline_task(format_task_label(self), self)
        elif isinstance(self.op_args, list | tuple) and isinstance(self.op_kwargs, Mapping):  # neither is a template
            from dagwire.airflow.arguments import bind_arguments, find_templated_arguments, get_passed_parameter_names

            call = self.python_callable, self.op_args, self.op_kwargs
            self._templated_arguments = find_templated_arguments(bind_arguments(*call, {}))
            keywords = get_passed_parameter_names(*call)
        if is_unmapped_instance(self):  # Airflow renders it without `render_template_fields`
            _install_display_filter()
        else:
            prepare_task(self, vars(self), self.python_callable, keywords)

    def _set_selected_options(self, options: dict[str, Any], default_args: Mapping[str, Any]) -> None:
        """Set an attribute for each of `options`, with its default value if it does not apply to this task."""
        label, passed_names = format_task_label(self), self.__dict__.pop("passed_option_names")
        # A subclass may pass an option from its own `__init__`.
        explicit_names = passed_names | {name for name in options if options[name] is not default_args.get(name)}
        if options["system_site_packages"] and "system_site_packages" not in passed_names:
            explicit_names -= {"system_site_packages"}
        if "project" not in explicit_names and not is_project_path(options["project"], options["python_callable"]):
            options["project"] = None
        for name in find_ignored_options(label, options, explicit_names):
            options[name] = True if name == "system_site_packages" else None
        if "python" in passed_names and not (default_args.get("python") or any(map(options.get, _ENVIRONMENT_NAMES))):
            raise ValueError(f"{label}: python={options['python']!r} must be the absolute path of an interpreter")
        options["requirements"] = _convert_to_list(options["requirements"] or [])
        options["index_urls"] = _convert_to_list(options["index_urls"])
        redact_options(options)
        self.requirements: list[str] = options["requirements"]
        self.python_version: str | None = options["python_version"]
        self.system_site_packages: bool = options["system_site_packages"]
        self.pip_install_options: list[str] | None = options["pip_install_options"]
        self.index_urls: list[str] | None = options["index_urls"]
        self.index_urls_from_connection_ids = _convert_to_list(options["index_urls_from_connection_ids"])
        self.venv_cache_path = options["venv_cache_path"]
        self.python = options["python"] or None
        self.is_python_inherited = bool(self.python) and "python" not in explicit_names
        self.project = options["project"]
        self.bundle: str | None = os.fspath(options["bundle"]) if options["bundle"] else None
        self.preload = parse_preload_option(label, options["preload"])
        self.string_args = options["string_args"] or []
        self.python_callable: Callable[..., Any] | None = options["python_callable"]
        self.show_return_value_in_logs = bool(options["show_return_value_in_logs"])
        if self.bundle:
            self.python_callable = self.python_callable if "python_callable" in explicit_names else None
            self.show_return_value_in_logs &= "show_return_value_in_logs" in passed_names
            self.template_fields = remove_inline_fields(self.template_fields)
        default_handler = getattr(self.python_callable, "__name__", self.task_id.rpartition(".")[2])
        self.handler: str = options["handler"] or default_handler

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        return DagwirePartial.copy_partial(super().partial(**kwargs))

    def prepare_template(self) -> None:
        """Redact the credentials of a requirements file, which Airflow has just read into `requirements`."""
        redact_options(self.__dict__)

    def execute(self, context: Any) -> Any:
        self._context = context
        try:
            return self.execute_callable()
        finally:
            del self._context

    def execute_callable(self) -> Any:
        """Run the function or handler, and return its result. A subclass may override this, as for a stock operator."""
        return self._run_process(self._context, None)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Any) -> Any:
        """Resume a deferred task at `next_method`, which names a function of the bundle."""
        from msgspec import Raw, msgpack

        from dagwire.airflow.relay.xcom_values import encode_for_bundle

        event_kwargs = dict(next_kwargs or {})
        resume_kwargs = msgpack.decode(bytes.fromhex(event_kwargs.pop("saved", "80")), type=dict[str, Raw])
        resume_kwargs |= {name: encode_for_bundle(value, "the trigger's event") for name, value in event_kwargs.items()}
        return self._run_process(context, {"next_method": next_method, "next_kwargs": resume_kwargs})

    def on_kill(self) -> None:
        if self._task_run:
            self._task_run.request_stop()

    def render_template_fields(self, *args: Any, **kwargs: Any) -> None:
        _install_display_filter()
        super().render_template_fields(*args, **kwargs)

    def render_template(self, content: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(content, RedactedString):
            return RedactedString(super().render_template(content.data, *args, **kwargs))
        if not isinstance(content, PlainXComArg):
            return super().render_template(content, *args, **kwargs)
        from dagwire.airflow.relay.dataframes import preserve_encoded_values

        with preserve_encoded_values():  # loading with pandas would change another library's types
            return super().render_template(content, *args, **kwargs)

    def _run_process(self, context: Any, resume_fields: dict[str, object] | None) -> Any:
        from dagwire.airflow.execution.task_run import TaskRun
        from dagwire.airflow.rendered_fields import truncate_values

        self._task_run = TaskRun(self, context, self._templated_arguments)
        try:
            result = self._task_run.run_process(resume_fields)
        finally:
            self._task_run = None
        if self.show_return_value_in_logs:
            self.log.info("The task's return value: %s", *truncate_values([result]))
        return result


_ENVIRONMENT_NAMES = ("python", "project", "bundle", "requirements", "python_version")


def _convert_to_list(value: Any) -> Any:
    """Return `value` as a list, unless it is None or is resolved at run time, like an XComArg."""
    if value is None:
        return None
    if isinstance(value, str | RedactedString | os.PathLike):
        return [value]
    return list(value) if isinstance(value, Iterable) and not hasattr(value, "resolve") else value


def _install_display_filter() -> None:
    """Make the Rendered Templates tab show `create_display_copy(task)`. A parse does not import the task runner."""
    from dagwire.airflow.adapter.runner import filter_rendered_fields

    filter_rendered_fields(_select_display_task)


def _select_display_task(task: Any) -> Any:
    from dagwire.airflow.rendered_fields import create_display_copy

    return create_display_copy(task) if isinstance(task, DagwireOperator) else task
