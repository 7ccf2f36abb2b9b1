"""The pipeline of `dagwire pack`, from an entry script to the bundle file."""

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dagwire.authoring.handler import ANY_DAG
from dagwire.bundle_format import has_dagwire_signature, is_bundle, parse_dag_ids, read_manifest
from dagwire.host.bundle_metadata import claims_any_task
from dagwire.host.preload_table import PART_NAME
from dagwire.launcher.checksum import compute_launcher_checksum
from dagwire.launcher.unpacker import link_interpreter
from dagwire.optional_libraries import DISTRIBUTIONS
from dagwire.pack import bytecode
from dagwire.pack.analysis import preload, probe
from dagwire.pack.analysis.automatic_preload import PreloadAnalysis, TaskFunction
from dagwire.pack.analysis.source_scan import SourceScan
from dagwire.pack.archive import read_change_times
from dagwire.pack.bundle_file import write_bundle
from dagwire.pack.dependencies.environment import BundleEnvironment
from dagwire.pack.dependencies.relocation import symlink_files
from dagwire.pack.dependencies.shared_packages import SharedPackages
from dagwire.pack.dependencies.uv import Uv, find_python, get_patch_version
from dagwire.pack.errors import PackError
from dagwire.pack.files.selection import FileSelection, FileSelector
from dagwire.pack.parts import PartWriter
from dagwire.pack.project import Project, find_project, read_source
from dagwire.pack.target import Target, choose_target, describe_platform
from dagwire.version import SCHEMA_VERSION


@dataclass(frozen=True)
class PackResult:
    build_id: str
    platform_description: str
    dags: dict[str, list[str]]
    handlers: dict[str, list[str]]
    largest_packages: list[tuple[str, int]]
    selection: FileSelection
    unlisted_dependencies: list[str]
    """The distributions that the project imports without declaring them, since they are installed with dagwire."""
    import_seconds: Counter[str]


def pack_entry_script(
    entry: Path,
    output: Path,
    *,
    python: str | None = None,
    platform: str | None = None,
    requirements: Path | None = None,
    extras: Iterable[str] = (),
    groups: Iterable[str] = (),
    schema_version: str = SCHEMA_VERSION,
    settings: Mapping[str, str] | None = None,
    report_progress: Callable[[str], object] = lambda step: None,
) -> PackResult:
    """Pack the project of `entry` into `output`. `settings` are environment variables for importing `entry`."""
    _check_output(output)
    project = find_project(entry, requirements, extras, groups)
    target = choose_target(python, platform)
    target_interpreter = find_python(target.version)
    interpreter = target_interpreter or sys.executable
    target = _resolve_patch_version(target, target_interpreter, project)
    with tempfile.TemporaryDirectory(prefix="dagwire-pack-") as temporary_path, ThreadPoolExecutor() as executor:
        build_directory = Path(temporary_path).resolve()
        report_progress(f"Collecting the files of {project.root}")
        selector = FileSelector(project, output)
        selection = selector.select_files()
        scan = SourceScan(interpreter, target.version, project.import_paths)
        scan.add_files(selection.files)
        implicit_dependencies = scan.get_implicit_dependencies()
        source_suffix = f" from {project.dependencies.name}" if project.dependencies else ""
        report_progress(f"Installing dependencies{source_suffix} for {target.description}")

        def create_environment(target: Target, name: str) -> BundleEnvironment:
            uv = Uv(target, interpreter, project.root)
            return BundleEnvironment(project, uv, implicit_dependencies, build_directory / name)

        environment = local_environment = create_environment(target, "target")
        selector.add_wheel_files(environment.project_wheel_files)
        scan.add_files(selection.files)
        imported_modules = scan.get_imported_modules()
        shared_packages = SharedPackages(environment, selection.files, project.import_paths, imported_modules)
        shared_packages.install_merged_files(environment)
        selection.create_snapshot(build_directory / "snapshot", shared_packages.shadowing_files)
        initial_change_times = read_change_times(environment.files)
        parts = PartWriter(build_directory, executor, target_interpreter, environment.files, selection.files)
        report_progress(f"Loading {entry.name}")
        if target_interpreter is None or not target.is_this_machine:  # the target's binaries cannot run on this machine
            local_target = choose_target(target.version if target_interpreter else None, None)
            local_environment = create_environment(_resolve_patch_version(local_target, interpreter, project), "local")
            shared_packages.install_merged_files(local_environment)
        local_prefix, local_target = local_environment.directory, local_environment.target
        app, libraries = build_directory / "app", build_directory / probe.LIBRARIES_DIRECTORY
        symlink_files(local_environment.get_runtime_files(), local_prefix)
        symlink_files(local_environment.get_private_files(DISTRIBUTIONS), libraries)
        link_interpreter(str(local_prefix), os.path.realpath(interpreter), local_target.version)
        config = _build_config(project, target)
        script = probe.EntryScript(_build_config(project, local_target), local_prefix, app, settings or {})
        description = probe.describe_project(script, project.root, selection)
        packages, preload_table = environment.directory / target.site_packages, b""
        if (preload_names := project.settings.preload) is None:
            preload_table = _build_preload_table(script, description, scan, packages)
        else:
            preload.validate_module_names(preload_names, packages, [app / path for path in config["paths"]])
            config["preload"] = preload_names
        # Every bundle has `sets`, since the operator's `preload` option may name any library.
        changed_variables = probe.find_dependency_effects(script).changed_variables if preload_names else {}
        config["sets"] = preload.list_assignments(scan.get_assignments(), changed_variables)
        used_libraries = scan.get_runtime_libraries() | set(description["libraries"])
        loaded_files: set[str] = set()
        if target_interpreter:
            loaded_files = bytecode.find_loaded_files(local_prefix, app, scan.get_library_imports(), used_libraries)
        report_progress("Compressing")
        parts.dependencies_future.result()
        files = environment.files
        if read_change_times(files) != initial_change_times:  # an import modified its package during compression
            new_environment = create_environment(target, "again")
            shared_packages.install_merged_files(new_environment)
            files = new_environment.files
            parts.rewrite_dependencies(files)
        runtime_files, private_files = environment.get_runtime_files(), environment.get_private_files(used_libraries)
        config["min_os_version"] = environment.get_min_os_version(private_files)
        names_to_compile = {
            "deps": [name for name in files | runtime_files if f"{local_prefix}/{name}" in loaded_files],
            "libraries": [name for name in private_files if f"{libraries}/{name}" in loaded_files],
        }
        package_sizes = parts.finish_archives(runtime_files, private_files, names_to_compile, target.site_packages)
        manifest = description["manifest"]
        manifest["sdk"]["supervisor_schema_version"] = schema_version
        local_packages = local_prefix / local_target.site_packages
        sources = _collect_sources(manifest, description["files"], config["entry"], app, local_packages)
        output.parent.mkdir(parents=True, exist_ok=True)
        _check_output_conflicts(output, manifest["dags"], description["dags"])
        about = {"manifest": manifest, "dependencies": environment.versions}
        handler_sources = json.dumps(description["handler_sources"]).encode()
        contents = {"handlers": description["handlers_part"], "handler_sources": handler_sources}
        contents |= {PART_NAME: preload_table, **parts.archives}
        build = write_bundle(output, config, contents, about, sources, interpreter)
    tasks = {dag_id: dag["tasks"] for dag_id, dag in manifest["dags"].items()}
    native_dags = {dag_id: tasks.pop(dag_id) for dag_id in sorted(description["dags"])}
    return PackResult(
        build,
        describe_platform(config),
        native_dags,
        tasks,
        package_sizes.most_common(6),
        selection,
        environment.unlisted_dependencies,
        description["import_seconds"],
    )


def _build_preload_table(
    script: probe.EntryScript, description: dict[str, Any], scan: SourceScan, packages: Path
) -> bytes:
    """Return the `preloads` part for the `description` of `script`. `packages` is the target's site-packages."""
    analysis = PreloadAnalysis(scan.get_facts(), script.config["entry"], script.config["paths"], packages)
    task_functions, prefix = description["task_functions"], f"{script.app}/"
    functions = [TaskFunction(file.removeprefix(prefix), *fields) for file, *fields in task_functions["functions"]]
    loaded_files = [file.removeprefix(prefix) for file in description["loaded_files"]]
    return analysis.build_table(
        functions, task_functions["indexes"], loaded_files, lambda: probe.find_dependency_effects(script)
    )


def _resolve_patch_version(target: Target, interpreter: str | None, project: Project) -> Target:
    """Return `target` with a patch version: its own, that of `interpreter`, or the lowest that `project` allows."""
    allowed_patches = project.get_allowed_patches(target.version)
    patch = target.patch
    if patch is None:
        patch = get_patch_version(interpreter) if interpreter else min(allowed_patches, default=0)
    if patch not in allowed_patches:
        example = f", as in --python {target.version}.{min(allowed_patches)}" if allowed_patches else ""
        hint = f"pack it with --python{example}"
        raise PackError(f"the project requires Python {project.requires_python}, not {target.version}.{patch}; {hint}")
    return replace(target, patch=patch)


def _check_output(output: Path) -> None:
    if output.is_dir():
        raise PackError(f"{output} is a directory; name the file to write, as in {output / 'my_bundle'}")
    if "." in output.name:
        suggestion = output.with_name(output.name.strip(".").partition(".")[0] or "app")
        raise PackError(f"Airflow picks up a bundle only if its name has no dot; use {suggestion}")
    if output.exists() and not (output.is_file() and (is_bundle(output) or has_dagwire_signature(output))):
        raise PackError(f"{output} is not a bundle, so it is not replaced; remove it, or choose another name")


def _check_output_conflicts(output: Path, dags: Mapping[str, Any], native_dag_ids: Container[str]) -> None:
    """Raise PackError if a bundle beside `output` claims a task of `dags`, the new manifest's `dags` entry."""
    for path in sorted(output.parent.iterdir()):
        if path.resolve() == output.resolve() or not (trailer := read_manifest(path)):
            continue
        for dag_id in sorted(dags.keys() & parse_dag_ids(trailer[0]) - {ANY_DAG}):
            if claims_any_task(path, dag_id, None if dag_id in native_dag_ids else set(dags[dag_id]["tasks"])):
                raise PackError(
                    f"{path} answers for Dag {dag_id!r} too, and Airflow would pick either. "
                    "Remove it, pack over it, or pack into another directory"
                )


def _build_config(project: Project, target: Target) -> dict[str, Any]:
    return {
        "needs": target.description,
        "version": target.version,
        "least_patch": min(project.get_allowed_patches(target.version)),
        "packages": target.site_packages,
        "entry": project.entry.relative_to(project.root).as_posix(),
        "paths": project.import_paths,
        "launcher": compute_launcher_checksum(),
        "hosting": 3,  # the runtime has StartupDetails.host (1), exact arguments (2) and a detached fork server (3)
    }


def _collect_sources(manifest: dict[str, Any], files: dict[str, str], entry: str, *roots: Path) -> dict[str, bytes]:
    """Record in `manifest` which file the Code tab shows for each Dag, and return those files' contents."""
    paths = {entry: roots[0] / entry}
    manifest["entrypoint_path"], manifest["dag_source_paths"] = entry, {}
    for dag_id, file in sorted(files.items()):
        for root in roots:
            if Path(file).is_relative_to(root) and Path(file).is_file():
                name = manifest["dag_source_paths"][dag_id] = Path(file).relative_to(root).as_posix()
                paths[name] = Path(file)
    return {name: read_source(path).encode() for name, path in paths.items()}
