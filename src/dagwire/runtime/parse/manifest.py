"""The output of `--airflow-metadata`: the manifest, and for `pack` also the serialized Dags and their source files."""

import inspect
import json
import sys
import textwrap
from functools import partial
from types import CodeType, ModuleType
from typing import Any

from msgspec import msgpack

from dagwire import optional_libraries
from dagwire.authoring.registry import Registry
from dagwire.runtime.api.import_time_client import ensure_offline_dispatcher
from dagwire.runtime.task.function_imports import get_function_code, list_function_imports
from dagwire.serialize.manifest import build_manifest


def write_description(registry: Registry, name: str, destination: str | None) -> None:
    """Print the manifest of `registry`, or write the full description that `pack` needs to `destination`."""
    manifest = build_manifest(registry, name)
    if destination is None:
        print(json.dumps(manifest, indent=2), file=sys.__stdout__)
        return
    from dagwire.serialize.dag import serialize_dag

    dags = {dag_id: serialize_dag(graph, "", "") for dag_id, graph in registry.graphs.items()}
    description = {
        "manifest": manifest,
        "dags": dags,
        "libraries": sorted(_get_required_libraries(registry, json.dumps(dags))),
        "files": {dag_id: graph.root.origin[0].co_filename for dag_id, graph in registry.graphs.items()},
        "handlers": _declare_handlers(registry),
        "handler_sources": _collect_handler_sources(registry),
        "task_functions": _describe_task_functions(registry),
        "loaded_files": _list_loaded_files(),
    }
    with open(destination, "w") as file:
        json.dump(description, file)


def _declare_handlers(registry: Registry) -> dict[str, Any] | None:
    """Return the handler declarations of `registry`, with and without signatures, or None if that raises an error."""
    from dagwire.runtime.parse.responses import declare_handlers

    try:
        forms = {name: declare_handlers(registry, name == "signatures") for name in ("declarations", "signatures")}
        return dict(json.loads(json.dumps(msgpack.decode(msgpack.encode(forms)))))
    except Exception:
        return None


def _collect_handler_sources(registry: Registry) -> dict[str, Any]:
    """Return the distinct `sources` of the handlers of `registry`, and their `indexes` by Dag id and task id."""
    sources: list[str | None] = []
    index_by_function_id: dict[int, int] = {}
    indexes: dict[str, dict[str, int]] = {}
    for dag_id, handlers in sorted(registry.handlers.items()):
        for task_id, handler in sorted(handlers.items()):
            if id(handler.fn) not in index_by_function_id:
                index_by_function_id[id(handler.fn)] = len(sources)
                sources.append(_read_function_source(handler.fn))
            indexes.setdefault(dag_id, {})[task_id] = index_by_function_id[id(handler.fn)]
    return {"sources": sources, "indexes": indexes}


def _describe_task_functions(registry: Registry) -> dict[str, Any]:
    """Return the distinct `functions` of the tasks of `registry`, and their `indexes` by Dag id and task id."""
    tasks = [(dag_id, task.id, task.fn) for dag_id, graph in registry.graphs.items() for task in graph.tasks]
    tasks += [(item.dag_id, item.task_id, item.fn) for items in registry.handlers.values() for item in items.values()]
    functions: list[tuple[object, ...]] = []
    index_by_code_id: dict[int, int] = {}
    indexes: dict[str, dict[str, int]] = {}
    for dag_id, task_id, function in tasks:
        if id(code := get_function_code(function)) not in index_by_code_id:
            index_by_code_id[id(code)] = len(functions)
            functions.append((*_locate_body(code), list_function_imports(function)) if code else ("", 0, -1, ()))
        indexes.setdefault(dag_id, {})[task_id] = index_by_code_id[id(code)]
    return {"functions": functions, "indexes": indexes}


def _locate_body(code: CodeType) -> tuple[str, int, int]:
    """Return the file of the function `code`, and the first and last line of its body."""
    ranges = [(start, end) for start, end, _, _ in code.co_positions() if start and end and start > code.co_firstlineno]
    first_line, last_line = min((start for start, _ in ranges), default=0), max((end for _, end in ranges), default=-1)
    return code.co_filename, first_line, last_line


def _list_loaded_files() -> list[str]:
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType)
    return [file for file in files if isinstance(file, str)]


def _read_function_source(function: Any) -> str | None:
    try:
        return textwrap.dedent(inspect.getsource(function.func if isinstance(function, partial) else function))
    except (OSError, TypeError):  # a generated function, or a callable object
        return None


def _get_required_libraries(registry: Registry, serialized: str) -> set[str]:
    """Return the optional libraries that a worker may need for `registry`, whose Dags' JSON is `serialized`.

    `Bundle.register` has already imported the libraries that templates and schemas use.
    """
    if ensure_offline_dispatcher.cache_info().currsize:  # with Airflow's replies, the script may build other Dags
        return set(optional_libraries.DISTRIBUTIONS)
    libraries = set(optional_libraries.used_libraries)
    handlers = (handler for by_task in registry.handlers.values() for handler in by_task.values())
    renders_templates = any(handler._config.render_templates for handler in handlers)
    if renders_templates or "jinja2" in libraries or "{{" in serialized or "{%" in serialized:
        libraries |= optional_libraries.TEMPLATE_LIBRARIES
    # A schedule may come from the worker's environment, and Airflow reports no error for a cron that never fires.
    return libraries | {"croniter"} if registry.graphs else libraries


def write_failure_description(error: BaseException, destination: str) -> None:
    """Write the module or file that `error` reports as missing to `destination`. `pack` checks if it was excluded."""
    missing = {}
    if isinstance(error, ImportError) and error.name:
        missing["module"] = error.name
    elif isinstance(error, FileNotFoundError):
        missing["file"] = str(error.filename)
    with open(destination, "w") as file:
        json.dump({"missing": missing}, file)
