"""Detection of the options of a `@task.stub` that its handler would not receive. docs/stubs.md has the same list."""

from collections.abc import Collection, Iterator
from typing import Any

from dagwire.airflow.adapter.attributes import get_execute_hook
from dagwire.airflow.arguments import find_templates
from dagwire.airflow.configuration import conf
from dagwire.airflow.execution.startup_message import build_asset_profiles
from dagwire.host.signature_check import TaskDeclaration, convert_to_json
from dagwire.protocol.outcomes import AssetProfile
from dagwire.protocol.parsing import HandlerDeclaration
from dagwire.values.introspection.signature import is_mapping

# Without one of these the task behaves differently and still succeeds, so losing it is an import error.
ESSENTIAL_OPTIONS = frozenset(
    ["execution_timeout", "params", "do_xcom_push", "outlets", "run_as_user", "pre_execute", "post_execute"]
)
_CALLBACKS = [f"on_{event}_callback" for event in ("execute", "success", "failure", "retry", "skipped")]


def declare_stub(task: Any) -> TaskDeclaration:
    declaration = TaskDeclaration(task.python_callable, task.task_id)
    declaration.label = f"the stub {task.task_id!r} of Dag {task.dag_id!r}, {declaration.label},"
    return declaration


def find_lost_options(
    task: Any, declaration: TaskDeclaration, handler: HandlerDeclaration | None
) -> Iterator[tuple[str, str]]:
    """Yield the name and an error message for each option of `task` that `handler` does not repeat."""

    def get_option(name: str) -> Any:
        return task.partial_kwargs.get(name) if task.is_mapped else getattr(task, name, None)

    signature = handler.signature if handler else None
    handler_options, handler_values = (signature.options, signature.option_values) if signature else ([], {})
    timeout = get_option("execution_timeout")
    default_timeout = conf.get("core", "default_task_execution_timeout", fallback="")  # handlers follow this setting
    repeatable_options = {
        "execution_timeout": timeout and timeout.total_seconds() != float(default_timeout or 0) and timeout,
        "params": task.params,
        "do_xcom_push": get_option("do_xcom_push") is False,
        "multiple_outputs": task.multiple_outputs and not is_mapping(declaration.returns),
        "outlets": build_asset_profiles(get_option("outlets") or []),
        **{name: get_option(name) for name in ("inlets", "map_index_template", *_CALLBACKS)},
    }
    for name, value in repeatable_options.items():
        if not value:
            continue
        if name not in handler_options:
            hint = "Give it to the TaskHandler too and pack again, or use @task.dagwire"
            yield name, f"{declaration.label} would lose `{name}`. {hint}"
        elif name in handler_values and (difference := _describe_difference(name, value, handler_values[name])):
            hint = "Give the TaskHandler the same value and pack again, or use @task.dagwire"
            yield name, f"{declaration.label} would lose `{name}`: its TaskHandler {difference}. {hint}"
    sends_email = not (get_option("email_on_failure") is get_option("email_on_retry") is False)
    unsupported_options = {
        "email": get_option("email") and sends_email,
        "run_as_user": get_option("run_as_user"),
        **{name: get_execute_hook(task, name) for name in ("pre_execute", "post_execute")},
        "user_defined_macros": _is_used_in_templates(task.dag.user_defined_macros, task),
        "user_defined_filters": _is_used_in_templates(task.dag.user_defined_filters, task),
    }
    for name, value in unsupported_options.items():
        if value:
            yield name, f"{declaration.label} would lose `{name}`. Use @task.dagwire, or remove it from this task"


def _describe_difference(name: str, stub_value: Any, handler_value: Any) -> str | None:
    """Describe how `handler_value`, an item of `HandlerSignature.option_values`, differs from `stub_value`."""
    if name == "execution_timeout" and (handler_value is None or handler_value > stub_value.total_seconds()):
        return f"has execution_timeout={handler_value}, and the stub {stub_value.total_seconds()} seconds"
    if name == "do_xcom_push" and handler_value:
        return "has do_xcom_push=True"
    if name == "params":
        # A param without a valid default is None on both sides.
        defaults = {key: convert_to_json(value) for key, value in stub_value.dump().items()}
        if keys := [key for key, value in defaults.items() if key not in handler_value or handler_value[key] != value]:
            return f"lacks the params {keys} or has other defaults for them"
    if name == "outlets":
        handler_outlets = [AssetProfile(**outlet) for outlet in handler_value]
        for outlet in stub_value:
            if not any(_is_same_asset(outlet, handler_outlet) for handler_outlet in handler_outlets):
                return f"lacks the outlet {outlet.type}(name={outlet.name!r}, uri={outlet.uri!r})"
    return None


def _is_same_asset(left: AssetProfile, right: AssetProfile) -> bool:
    """Compare the names and the URIs of `left` and `right`. An asset reference has only one of the two."""
    if (left.type == "AssetAlias") != (right.type == "AssetAlias"):
        return False
    pairs = (left.name, right.name), (left.uri, right.uri)
    matches = [first == second for first, second in pairs if first and second]
    return bool(matches) and all(matches)


def _is_used_in_templates(names: Collection[str] | None, task: Any) -> bool:
    if not names or task.is_mapped:
        return False
    import jinja2

    texts = find_templates([task.op_args, task.op_kwargs])
    tokens = (token for text in texts for token in jinja2.Environment().lex(text))
    try:
        return any(token_type == "name" and value in names for _, token_type, value in tokens)
    except jinja2.TemplateSyntaxError:  # text for a handler that renders no templates
        return False
