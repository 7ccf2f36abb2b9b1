"""dagwire inside Airflow. Only this package imports Airflow, and the package is never packed."""

from importlib import import_module

TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from dagwire.airflow.branch import DagwireBranchOperator
    from dagwire.airflow.coordination.coordinator import Coordinator
    from dagwire.airflow.operator import DagwireOperator

__all__ = ["Coordinator", "DagwireBranchOperator", "DagwireOperator"]

_MODULE_BY_NAME = {"DagwireBranchOperator": "branch", "DagwireOperator": "operator"}

if not TYPE_CHECKING:  # every Airflow process imports this package for its provider, so the exports are lazy

    def __getattr__(name: str) -> object:
        if name == "Coordinator":
            return import_module("dagwire.airflow.coordination.lazy_coordinator").resolve_coordinator()
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'dagwire.airflow' has no attribute {name!r}")
        return getattr(import_module(f"dagwire.airflow.{_MODULE_BY_NAME[name]}"), name)
