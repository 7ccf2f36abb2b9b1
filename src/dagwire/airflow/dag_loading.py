"""The parse of a Dag directory without a database, for `dagwire check`, `lock` and `sync`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dagwire.airflow import policy
from dagwire.bundle_format import is_bundle


def parse_directory(dag_directory: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the Dags in `dag_directory` by id, and the import errors."""
    errors = []
    module = "airflow.dag_processing.dagbag"  # since Airflow 3.2
    base_class: Any = import_module(module if find_spec(module) else "airflow.models.dagbag").DagBag

    class BundleSkippingDagBag(base_class):
        def process_file(self, filepath: str, *args: Any, **kwargs: Any) -> Any:
            if not is_bundle(Path(filepath)):
                return super().process_file(filepath, *args, **kwargs)
            errors.append(
                f"{filepath} was packed by an older dagwire, and this Airflow takes it for a zipped Dag and imports "
                "its modules. Pack it again, or list it in .airflowignore"
            )
            return []

    sys.path.append(str(dag_directory))  # as the Dag processor does
    policy.is_enabled = False
    bag = BundleSkippingDagBag(dag_directory)
    for file, text in sorted(bag.import_errors.items()):
        errors.append(f"{dag_directory / file} cannot be imported:\n{text.strip()}")
    return bag.dags, errors
