import json
import pkgutil
from importlib import import_module

from airflow.sdk import DAG, BaseOperator


def print_missing_names(references, adapter_modules):
    with DAG("d"):
        instances = {"operator": BaseOperator(task_id="t"), "partial": BaseOperator.partial(task_id="m")}
    missing_references = []
    for reference in references:
        owner_name, _, name = reference.rpartition(".")
        try:
            owner = instances[owner_name] if owner_name in instances else pkgutil.resolve_name(owner_name)
        except (ImportError, AttributeError):
            owner = None
        # Pydantic's private attributes and the task runner's globals are declared before they have a value.
        declared_names = {*getattr(owner, "__private_attributes__", ()), *getattr(owner, "__annotations__", ())}
        if not (hasattr(owner, name) or name in declared_names):
            missing_references.append(reference)
    for module in adapter_modules:
        import_module(f"dagwire.airflow.adapter.{module}")
    print(json.dumps(missing_references))
