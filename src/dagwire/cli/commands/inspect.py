import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagwire.cli.common import EXISTING_FILE, add_database_options, colorize_text, format_count, format_size

if TYPE_CHECKING:
    from dagwire.host.bundle_metadata import BundleMetadata


@click.command("inspect")
@click.argument("entry", type=EXISTING_FILE)
@click.option("--dags", "loads_dags", is_flag=True, help="Run a packed file's code, to show its Dags in full.")
@add_database_options
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def inspect_bundle(entry: Path, loads_dags: bool, as_json: bool, **sources: Any) -> None:
    """Show the contents of a bundle. ENTRY is a packed file or an entry script.

    A packed file is run only with --dags, or with Variables or Connections. A script is always run.
    The exit code is 1 if the file is damaged or cannot be loaded. A damaged file is not run.
    """
    from msgspec import to_builtins

    report = _build_report(entry, sources, loads_dags or any(sources.values()))
    click.echo(json.dumps(to_builtins(report), indent=2) if as_json else "\n".join(_format_report(report)))
    sys.exit(1 if "error" in report else 0)


def _build_report(entry: Path, sources: dict[str, Any], loads_dags: bool) -> dict[str, Any]:
    from dagwire.bundle_format import describe_damage, is_bundle
    from dagwire.host.bundle_metadata import read_bundle
    from dagwire.launcher.launcher import describe_interpreter
    from dagwire.local.errors import LocalError
    from dagwire.pack.dependencies.uv import can_run_locally

    report: dict[str, Any] = {"file": str(entry), "size": entry.stat().st_size}
    if corruption := describe_damage(entry):
        return report | {"intact": False, "error": corruption}
    if not is_bundle(entry):
        return report | {"interpreter": describe_interpreter()} | _load_contents(entry, sources)
    bundle = read_bundle(entry)
    report |= _build_metadata_fields(entry, bundle)
    if not loads_dags:
        return report | _read_contents(entry, bundle.about["manifest"])
    try:
        return report | _load_contents(entry, sources)
    except LocalError as error:
        severity = "error" if can_run_locally(bundle.config) else "note"
        message = f"only its manifest is shown, since {error}"
        return report | {"dags": bundle.about["manifest"]["dags"], severity: message}


def _build_metadata_fields(entry: Path, bundle: "BundleMetadata") -> dict[str, Any]:
    """Return the report's `interpreter`, `build`, `intact`, `dependencies` and preloading fields for `bundle`.

    `entry` is the bundle's path, from which the versions of its private libraries are read.
    """
    import io
    import zipfile
    from importlib.metadata import PathDistribution

    from dagwire.host.bundle_file import BundleFile
    from dagwire.pack.target import describe_platform

    config = bundle.config
    versions = {"dagwire": bundle.about["manifest"]["sdk"]["version"]} | bundle.about["dependencies"]
    if archive := BundleFile(str(entry)).read_part("libraries"):
        for directory in zipfile.Path(zipfile.ZipFile(io.BytesIO(archive))).iterdir():
            if directory.name.endswith(".dist-info"):
                library = PathDistribution(directory)
                has_public_copy = library.name.lower() in map(str.lower, versions)
                versions[library.name + (" (private copy)" if has_public_copy else "")] = library.version
    dependencies = dict(sorted(versions.items(), key=lambda item: item[0].lower()))
    description = {"interpreter": describe_platform(config), "build": config["build"], "intact": True}
    if "preload" in config:
        preload = {"preload": config["preload"]}
    else:
        preload = _describe_automatic_preload(entry, bundle.about["manifest"]["dags"])
    return description | {"dependencies": dependencies} | preload


def _describe_automatic_preload(entry: Path, dags: dict[str, Any]) -> dict[str, Any]:
    """Return the report's `automatic_preload` field: the modules of each task of `dags` that has any, by Dag id."""
    from dagwire.host.bundle_file import BundleFile
    from dagwire.host.preload_table import PART_NAME, PreloadTable, TaskReference

    table = PreloadTable(BundleFile(str(entry)).read_part(PART_NAME))
    modules_by_dag: dict[str, dict[str, tuple[str, ...]]] = {}
    for dag_id, dag in dags.items():
        for task_id in dag["tasks"]:
            if modules := table.find_modules(TaskReference(dag_id, task_id)):
                modules_by_dag.setdefault(dag_id, {})[task_id] = modules
    return {"automatic_preload": modules_by_dag} if modules_by_dag else {}


def _read_contents(entry: Path, manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the Dags and handlers that `pack` recorded in `entry`."""
    from dagwire.host.bundle_file import BundleFile
    from dagwire.host.handler_discovery import read_stored_handlers

    if (stored := read_stored_handlers(BundleFile(str(entry)))) is None:
        note = "it stores no handlers, so Airflow imports it to list them. --dags runs it, and shows their signatures"
        return {"dags": manifest["dags"], "note": note}
    dags = {
        dag_id: dag
        for dag_id, dag in manifest["dags"].items()
        if dag_id in manifest["dag_source_paths"] or dag_id not in stored.handlers
    }
    contents = {"dags": dags, "handlers": stored.handlers}
    names = ", ".join(sorted(stored.unset_variables))
    return contents | ({"note": f"its stored handlers apply where none of these is set: {names}"} if names else {})


def _load_contents(entry: Path, sources: dict[str, Any]) -> dict[str, Any]:
    """Run `entry`, and return its Dags and handlers. Raise LocalError if `entry` cannot be loaded."""
    from dagwire.cli.bundle_loading import build_database, load_bundle

    bundle = load_bundle(entry, build_database(**sources))
    dags = {
        dag_id: {
            "schedule": _describe_schedule(dag["timetable"]),
            "tasks": [task["__var"]["task_id"] for task in dag["tasks"]],
        }
        for dag_id, dag in bundle.dags.items()
    }
    return {"dags": dags, "handlers": bundle.load_handlers()}


def _describe_schedule(timetable: dict[str, Any]) -> str:
    fields = timetable["__var"]
    if "delta" in fields:
        return f"every {fields['delta']:g} s"
    crons = fields.get("expressions") or [fields.get("expression")]
    name = timetable["__type"].rpartition(".")[2]
    return f"{', '.join(crons)} in {fields['timezone']}" if crons[0] else "manual" if name == "NullTimetable" else name


def _format_automatic_preload(modules_by_dag: dict[str, dict[str, tuple[str, ...]]]) -> list[str]:
    """Return one line for each distinct list of modules in `modules_by_dag`, with its first three tasks."""
    tasks_by_modules: dict[tuple[str, ...], list[str]] = {}
    for dag_id, modules_by_task in modules_by_dag.items():
        for task_id, modules in modules_by_task.items():
            tasks_by_modules.setdefault(modules, []).append(f"{dag_id}.{task_id}")
    return [
        f"Preload (automatic): {', '.join(modules)} for {', '.join(tasks[:3])}"
        + (f" and {len(tasks) - 3:,} more" if len(tasks) > 3 else "")
        for modules, tasks in tasks_by_modules.items()
    ]


def _format_report(report: dict[str, Any]) -> list[str]:
    from dagwire.authoring.handler import ANY_DAG
    from dagwire.host.schema_types import format_handler_signature

    heading = f"{report['file']}: {format_size(report['size'])}"
    if not report.get("intact", True):
        return [heading, f"Integrity: {colorize_text('damaged', 'red')}", f"\nError: {report['error']}"]
    lines = [f"{heading}, {report['interpreter']}"]
    if "build" in report:
        lines += [f"Build: {report['build']}", f"Integrity: {colorize_text('intact', 'green')}"]
        lines += ["Dependencies: " + ", ".join(f"{name} {version}" for name, version in report["dependencies"].items())]
    if "preload" in report:
        lines += ["Preload: " + (", ".join(report["preload"]) or "off")]
    lines += _format_automatic_preload(report.get("automatic_preload", {}))
    for dag_id, dag in report["dags"].items():
        details = [format_count(len(dag["tasks"]), "task"), *([dag["schedule"]] if "schedule" in dag else [])]
        heading = "Any Dag" if dag_id == ANY_DAG else f"Dag {dag_id}"
        lines += ["", f"{heading} ({', '.join(details)})", *(f"  {task}" for task in dag["tasks"][:50])]
        if len(dag["tasks"]) > 50:
            lines.append(f"  ... and {len(dag['tasks']) - 50:,} more")
    for dag_id, handlers in report.get("handlers", {}).items():
        lines += ["", "Handlers for any Dag" if dag_id == ANY_DAG else f"Handlers for Dag {dag_id}"]
        for handler in handlers:
            suffix = ", by field" if handler.binding == "named" else ""
            lines.append(f"  {format_handler_signature(handler)}{suffix}")
    return lines + [f"\n{key.capitalize()}: {report[key]}" for key in ("note", "error") if key in report]
