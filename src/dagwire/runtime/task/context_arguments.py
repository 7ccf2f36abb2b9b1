"""The arguments that a function gets from Airflow's context under `@task.dagwire`, whether inline or a handler.

Invariants:
- Only the keys that the function can receive are requested, and a function with none sends no request.
- A key that a stock virtualenv task would not get never replaces an argument, or a default other than None.
"""

from collections.abc import Collection, Mapping
from importlib.util import find_spec
from inspect import Parameter
from typing import Any

from dagwire.protocol.startup import OperatorDetails

# The stock operators pass these keys only if the environment has Airflow.
_AIRFLOW_KEYS = frozenset("dag dag_run macros params task triggering_asset_events".split())
# The stock operators never pass these keys. The first are also common names, so even a default of None is kept.
_COMMON_NAMES = frozenset("conn exception loop reason var".split())
_ADDED_KEYS = _COMMON_NAMES.union(
    "asset_state_store inlet_events map_index_template outlet_events task_instance task_state_store ti "
    "try_number".split()
)
_KEYWORD_KINDS = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def is_stock_key(key: str, operator: OperatorDetails) -> bool:
    """Return whether the stock operator that corresponds to `operator` passes the context's `key` to its function."""
    if key not in operator.context_keys or key in _ADDED_KEYS:
        return False
    if key in _AIRFLOW_KEYS:
        return (key == "params" and operator.assumes_airflow) or find_spec("airflow") is not None
    return find_spec("pendulum") is not None if "date" in key or "interval" in key else True


def fetch_context_arguments(
    parameters: Mapping[str, Parameter], passed_names: Collection[str], operator: OperatorDetails
) -> dict[str, Any]:
    """Return the context's values for those of `parameters`, including `**kwargs`, that are not in `passed_names`."""
    has_kwargs = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())

    def is_received(key: str) -> bool:
        parameter = parameters.get(key)
        if parameter is None or parameter.kind not in _KEYWORD_KINDS:
            return has_kwargs
        if parameter.default is Parameter.empty or (parameter.default is None and key not in _COMMON_NAMES):
            return True
        return key.endswith(("_date", "_start", "_end", "_success")) or is_stock_key(key, operator)

    keys = [key for key in operator.context_keys if key not in passed_names and is_received(key)]
    if not keys:
        return {}
    from dagwire.runtime.api.remote_objects import fetch_context_values

    return fetch_context_values(keys)
