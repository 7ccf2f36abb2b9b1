"""dagwire's cluster policy. Every Airflow process loads this module, so the checks are imported only for a stub."""

from typing import Any

from airflow.policies import hookimpl

from dagwire.airflow.worker_preload import WorkerPreloader

# This is the only entry point that a worker loads before it forks.
WorkerPreloader().register_handlers()

# `dagwire check` turns the policy off, and reports the same errors together with all others.
is_enabled = True


@hookimpl(trylast=True)  # type: ignore[untyped-decorator]
def task_policy(task: Any) -> None:
    """Finish a Dag at its last task, when the deployment's policies have set every queue and option.

    This redacts the credentials of its inline tasks, and validates its stubs.
    """
    dag = task.get_dag()
    if not (dag and task.task_id == next(reversed(dag.task_dict))):
        return
    if any(map(is_dagwire_task, dag.tasks)):
        _redact_credentials(dag)
    if is_enabled and (stubs := [candidate for candidate in dag.tasks if is_stub(candidate)]):
        from dagwire.airflow.stubs.validation import validate_stubs

        validate_stubs(dag, stubs)


def is_dagwire_task(task: Any) -> bool:
    """Return whether `task`, which may be mapped, is a DagwireOperator, without importing that class."""
    return bool(getattr(task.operator_class, "supports_inline_body", False))


def _redact_credentials(dag: Any) -> None:
    """Redact the URLs that a policy has assigned to the dagwire tasks of `dag`, and those in its `default_args`."""
    from dagwire.airflow.inline.credentials import redact_options

    for task in filter(is_dagwire_task, dag.tasks):
        redact_options(task.partial_kwargs if task.is_mapped else vars(task))
    # Another mapped operator reads `default_args` when it runs, and needs plain strings.
    if not any(task.is_mapped and _accepts_urls(task) and not is_dagwire_task(task) for task in dag.tasks):
        redact_options(dag.default_args)


def _accepts_urls(task: Any) -> bool:
    import inspect

    from dagwire.airflow.inline.credentials import URL_OPTIONS

    constructors = (vars(base)["__init__"] for base in task.operator_class.__mro__ if "__init__" in vars(base))
    return any(
        name in inspect.signature(constructor).parameters for constructor in constructors for name in URL_OPTIONS
    )


def is_stub(task: Any) -> bool:
    return bool(task.operator_name == "@task.stub")
