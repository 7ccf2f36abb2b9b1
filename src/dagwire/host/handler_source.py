"""The source code of a bundle's handler, read without running the bundle."""

import ast
import json
import os
from contextlib import suppress

from dagwire.bundle_format import TRAILER
from dagwire.host.bundle_file import BundleFile


def read_handler_source(bundle: BundleFile, dag_id: str, task_id: str, name: str) -> str:
    """Return the source of the handler for `dag_id` and `task_id`, or else of the any-Dag handler `name`.

    If `bundle` stores no such source, return the function `name` of its entry script, or else the whole script.
    """
    if content := bundle.read_part("handler_sources"):
        part = json.loads(content)
        index = part["indexes"].get(dag_id, {}).get(task_id, part["indexes"].get("*", {}).get(name))
        if index is not None and (source := part["sources"][index]):
            return str(source)
    path, script = _read_entry_script(bundle)
    if not content and (source := _find_function(script, name)):
        return f"# The function {name} of {path}\n{source}"
    return f"# The entry script {path}\n{script}"


def _read_entry_script(bundle: BundleFile) -> tuple[str, str]:
    """Return the path and the text of the entry script, which is in the sources region of `bundle`."""
    manifest = json.loads(bundle.manifest)
    entry = {source["path"]: source for source in manifest["sources"]}[manifest["entrypoint_path"]]
    with open(bundle.path, "rb") as file:
        trailer_offset = file.seek(-TRAILER.size, os.SEEK_END)
        sources_size, manifest_size, *_ = TRAILER.unpack(file.read())
        file.seek(trailer_offset - manifest_size - sources_size + entry["offset"])
        return entry["path"], file.read(entry["length"]).decode(errors="replace")


def _find_function(script: str, name: str) -> str | None:
    with suppress(SyntaxError):  # the bundle's Python may be newer than this one
        for node in reversed(ast.parse(script).body):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
                return ast.get_source_segment(script, node)
    return None
