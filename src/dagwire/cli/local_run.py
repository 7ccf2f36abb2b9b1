"""The implementation of `dagwire run`."""

import json
import signal
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click

from dagwire.authoring.handler import ANY_DAG
from dagwire.authoring.timetables import make_aware
from dagwire.cli.bundle_loading import LoadedBundle, build_database, load_bundle
from dagwire.cli.run_output import ProgressPrinter, build_result_json, format_result_table
from dagwire.local import export_files
from dagwire.local.dag_runner import LocalDagRunner, choose_dag
from dagwire.local.database import create_run
from dagwire.local.errors import LocalError
from dagwire.local.task_runner import build_argument_bindings
from dagwire.local.triggerer import LocalTriggerer
from dagwire.protocol.requests import CreateHITLDetailPayload


def run_local_dag(
    entry: Path,
    dag_id: str | None,
    conf: str | None,
    logical_date: str | None,
    task_id: str | None,
    arguments: dict[str, str],
    answers: dict[str, str],
    parallelism: int,
    record: Path | None,
    *,
    debug: bool,
    skip_waits: bool,
    as_json: bool,
    quiet: bool,
    **sources: Any,
) -> int:
    if arguments and not task_id:
        raise click.UsageError("--arg goes with --task")
    run_conf, date, database = _parse_conf(conf), _parse_logical_date(logical_date), build_database(**sources)
    progress = ProgressPrinter(database, quiet=quiet, live=sys.stderr.isatty() and not debug)
    bundle = load_bundle(entry, database)
    dag_id = _find_dag_id(bundle, dag_id, task_id) if task_id else choose_dag(list(bundle.dags), dag_id)
    dag_run = create_run(dag_id, run_conf, date)
    variables = ({"DAGWIRE_RECORD": str(record.absolute())} if record else {}) | ({"DAGWIRE_PDB": "1"} if debug else {})
    environment = {**bundle.launch_spec.environment, **variables}
    launch_spec = bundle.launch_spec._replace(environment=environment, interactive=debug)
    is_terminal = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()
    prompt_user = partial(_prompt_for_answer, progress) if is_terminal else None
    parsed_answers = {task: _parse_json_or_text(text, "[{") for task, text in answers.items()}
    triggerer = LocalTriggerer(database, skip_waits=skip_waits, answers=parsed_answers, prompt_user=prompt_user)
    runner = LocalDagRunner(launch_spec, bundle.dags, database, triggerer, progress, 1 if debug else parallelism)
    execute = partial(runner.run_dag, dag_run)
    if task_id:
        bindings = build_argument_bindings((), {name: _parse_json_or_text(text) for name, text in arguments.items()})
        execute = partial(runner.run_task, dag_run, task_id, bindings)
    with progress:
        signal_number = anyio.run(_execute_interruptible_run, runner, execute, debug)
    if signal_number:
        dag_run.state = "failed"
    click.echo(json.dumps(build_result_json(dag_run, database)) if as_json else format_result_table(dag_run, database))
    return 128 + signal_number if signal_number else int(dag_run.state != "success")


async def _execute_interruptible_run(
    runner: LocalDagRunner, execute: Callable[[], Awaitable[None]], debug: bool
) -> int:
    """Await `execute`, and return the signal that interrupted it, or 0. One signal stops tasks; a second kills them."""
    received_signal = 0
    failure: LocalError | None = None

    async def handle_signals(signals: Any) -> None:
        nonlocal received_signal
        async for signal_number in signals:
            if signal_number == signal.SIGINT and debug:  # the debugger handles it
                continue
            if received_signal:
                task_group.cancel_scope.cancel()
            else:
                click.echo("Stopping the running tasks. Interrupt again to kill them.", err=True)
                runner.request_stop()
            received_signal = int(signal_number)

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(handle_signals, signals)
            try:
                await execute()
            except LocalError as error:  # the task group would wrap it
                failure = error
            task_group.cancel_scope.cancel()
    if failure:
        raise failure
    return received_signal


def _find_dag_id(bundle: LoadedBundle, dag_id: str | None, task_id: str) -> str:
    """Return the id of the Dag that has the task or handler `task_id`, restricted to `dag_id` if that is set."""
    tasks_by_dag = {key: [task["__var"]["task_id"] for task in dag["tasks"]] for key, dag in bundle.dags.items()}
    if task_id not in tasks_by_dag.get(dag_id or "", ()):
        for key, handlers in bundle.load_handlers().items():
            tasks_by_dag[key] = [handler.task_id for handler in handlers]
    dag_ids = [key for key, tasks in tasks_by_dag.items() if task_id in tasks and dag_id in (None, key)]
    if not dag_ids and task_id in tasks_by_dag.get(ANY_DAG, ()):
        return ANY_DAG
    if len(dag_ids) > 1:
        raise LocalError(f"several Dags have a task {task_id!r}; name one of: {', '.join(dag_ids)}")
    if not dag_ids:
        listing = "; ".join(f"{key}: {', '.join(tasks[:30])}" for key, tasks in tasks_by_dag.items())
        scope = f" in Dag {dag_id!r}" if dag_id else ""
        raise LocalError(f"there is no task {task_id!r}{scope}. The bundle has {listing}")
    return dag_ids[0]


def _parse_conf(text: str | None) -> dict[str, Any]:
    if text and text.startswith("@"):
        return export_files.read_mapping(Path(text[1:]))
    conf = export_files.parse_json(text or "{}", "--conf")
    if not isinstance(conf, dict):
        raise LocalError("""--conf must be a JSON object, as in '{"region": "eu"}'""")
    return conf


def _parse_logical_date(text: str | None) -> datetime | None:
    if text is None:
        return datetime.now(UTC)
    try:
        return None if text.lower() == "none" else make_aware(datetime.fromisoformat(text))
    except ValueError:
        raise LocalError(f"--logical-date is written 2026-01-31 or 2026-01-31T06:00+01:00, not {text!r}") from None


def _parse_json_or_text(text: str, first_characters: str = "") -> Any:
    """Parse `text` as JSON, or return it unchanged. If `first_characters` is set, JSON must start with one of them."""
    try:
        return json.loads(text) if not first_characters or text[:1] in first_characters else text
    except ValueError:
        return text


def _prompt_for_answer(progress: ProgressPrinter, question: CreateHITLDetailPayload) -> dict[str, Any]:
    with progress.suspend_status_line():
        click.echo("\n".join(filter(None, ["", question.subject, question.body])), err=True)
        if question.multiple:
            chosen_options = [option for option in question.options if click.confirm(option, err=True)]
        else:
            default = next(iter(question.defaults or ()), None)
            chosen_options = [click.prompt("Choose", default, type=click.Choice(question.options), err=True)]
        params_input = {
            name: _parse_json_or_text(click.prompt(name, json.dumps(param["value"]), err=True))
            for name, param in question.params.items()
        }
    return {"chosen_options": chosen_options, "params_input": params_input}
