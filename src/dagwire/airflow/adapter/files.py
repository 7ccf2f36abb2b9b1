"""File discovery as Airflow's Dag processor does it."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from dagwire.airflow.configuration import conf


def list_visible_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root` that no `.airflowignore` excludes."""
    module = "airflow._shared.module_loading"  # since Airflow 3.2
    find_paths = import_module(module if find_spec(module) else "airflow.utils.file").find_path_from_directory
    return map(Path, find_paths(root, ".airflowignore", conf.get("core", "dag_ignore_file_syntax")))
