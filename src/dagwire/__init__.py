"""Write Airflow Dags and task handlers in plain Python, with no Airflow import."""

from dagwire.version import VERSION

# `typing` is not imported here: it loads faster from the snapshot that `runtime.bootstrap.startup` opens next.
# Without the annotation, Jedi treats the imports as dead code and offers no completions.
TYPE_CHECKING: bool = False
if TYPE_CHECKING:
    from dagwire.authoring.arguments import literal
    from dagwire.authoring.assets import Asset, AssetAlias, AssetCondition, AssetLike, AssetRef
    from dagwire.authoring.dag import Dag, TaskGroup
    from dagwire.authoring.decorator_types import (
        SensorDecorator,
        SensorWrapper,
        ShortCircuitDecorator,
        ShortCircuitWrapper,
        TaskDecorator,
        TaskWrapper,
    )
    from dagwire.authoring.edges import Label, Node
    from dagwire.authoring.handler import TaskHandler
    from dagwire.authoring.kinds.branch import ShortCircuitOptions
    from dagwire.authoring.kinds.human_input import ApprovalOptions, HumanInputOptions
    from dagwire.authoring.kinds.sensor import SensorOptions
    from dagwire.authoring.kinds.trigger_dag_run import TriggerOptions
    from dagwire.authoring.options import (
        DagOptions,
        DefaultArgs,
        GroupOptions,
        HandlerOptions,
        NamedTaskOptions,
        RunState,
        RunType,
        Schedule,
        TaskOptions,
        TriggerRule,
    )
    from dagwire.authoring.params import Param
    from dagwire.authoring.task import PartialTask, SensorTask, ShortCircuitTask, Task, TaskRef
    from dagwire.authoring.task_types import HumanResponse, LoopDecision, PokeReturnValue, RetryRule, Trigger
    from dagwire.authoring.timetables import AssetOrTime, Cron, Delta, Events, Timetable
    from dagwire.errors import (
        AirflowError,
        ChannelError,
        DagError,
        DagwireError,
        FailTask,
        InvalidValue,
        NotFoundError,
        SkipTask,
        TaskCancelled,
        TaskError,
        UsageError,
    )
    from dagwire.protocol.requests import PreviousTask, TaskStateName
    from dagwire.protocol.startup import AliasName, AssetEvent, DagRun, EventAsset, TaskInstance
    from dagwire.runtime.api.accessors import get_client, get_current_context
    from dagwire.runtime.api.asset_events import InletEvents, OutletEvent, OutletEvents, PastEvents, TriggeringEvents
    from dagwire.runtime.api.bundle import Bundle
    from dagwire.runtime.api.client import AsyncClient, Client
    from dagwire.runtime.api.context import Context
    from dagwire.runtime.api.loop import Loop
    from dagwire.runtime.api.storage import storage_path
    from dagwire.values.connection import Connection

__version__ = VERSION
__all__ = [
    "AirflowError", "AliasName", "ApprovalOptions", "Asset", "AssetAlias", "AssetCondition", "AssetEvent",
    "AssetLike", "AssetOrTime", "AssetRef", "AsyncClient", "Bundle", "ChannelError", "Client", "Connection",
    "Context", "Cron", "Dag", "DagError", "DagOptions", "DagRun", "DagwireError", "DefaultArgs", "Delta",
    "EventAsset", "Events", "FailTask", "GroupOptions", "HandlerOptions", "HumanInputOptions", "HumanResponse",
    "InletEvents", "InvalidValue", "Label", "Loop", "LoopDecision", "NamedTaskOptions", "Node", "NotFoundError",
    "OutletEvent", "OutletEvents", "Param", "PartialTask", "PastEvents", "PokeReturnValue", "PreviousTask",
    "RetryRule", "RunState", "RunType", "Schedule", "SensorDecorator", "SensorOptions", "SensorTask", "SensorWrapper",
    "ShortCircuitDecorator", "ShortCircuitOptions", "ShortCircuitTask", "ShortCircuitWrapper", "SkipTask", "Task",
    "TaskCancelled", "TaskDecorator", "TaskError", "TaskGroup", "TaskHandler", "TaskInstance", "TaskOptions",
    "TaskRef", "TaskStateName", "TaskWrapper", "Timetable", "Trigger", "TriggerOptions", "TriggerRule",
    "TriggeringEvents", "UsageError", "get_client", "get_current_context", "literal", "storage_path",
]  # fmt: skip

# Imports add to every task's startup time, so each module is imported when one of its names is first used.
_NAMES_BY_MODULE = {
    "authoring.arguments": "literal",
    "authoring.assets": "Asset AssetAlias AssetCondition AssetLike AssetRef",
    "authoring.dag": "Dag TaskGroup",
    "authoring.decorator_types": "SensorDecorator SensorWrapper ShortCircuitDecorator ShortCircuitWrapper "
    "TaskDecorator TaskWrapper",
    "authoring.edges": "Label Node",
    "authoring.handler": "TaskHandler",
    "authoring.kinds.branch": "ShortCircuitOptions",
    "authoring.kinds.human_input": "ApprovalOptions HumanInputOptions",
    "authoring.kinds.sensor": "SensorOptions",
    "authoring.kinds.trigger_dag_run": "TriggerOptions",
    "authoring.options": "DagOptions DefaultArgs GroupOptions HandlerOptions NamedTaskOptions "
    "RunState RunType Schedule TaskOptions TriggerRule",
    "authoring.params": "Param",
    "authoring.task": "PartialTask SensorTask ShortCircuitTask Task TaskRef",
    "authoring.task_types": "HumanResponse LoopDecision PokeReturnValue RetryRule Trigger",
    "authoring.timetables": "AssetOrTime Cron Delta Events Timetable",
    "errors": "AirflowError ChannelError DagError DagwireError FailTask InvalidValue "
    "NotFoundError SkipTask TaskCancelled TaskError UsageError",
    "protocol.requests": "PreviousTask TaskStateName",
    "protocol.startup": "AliasName AssetEvent DagRun EventAsset TaskInstance",
    "runtime.api.accessors": "get_client get_current_context",
    "runtime.api.asset_events": "InletEvents OutletEvent OutletEvents PastEvents TriggeringEvents",
    "runtime.api.bundle": "Bundle",
    "runtime.api.client": "AsyncClient Client",
    "runtime.api.context": "Context",
    "runtime.api.loop": "Loop",
    "runtime.api.storage": "storage_path",
    "values.connection": "Connection",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                value = globals()[name] = getattr(__import__(f"dagwire.{module}", fromlist=[name]), name)
                return value
        raise AttributeError(f"module 'dagwire' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
