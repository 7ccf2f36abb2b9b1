"""Handling one process's requests, as Airflow's supervisor and API server would."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Protocol

from msgspec import Raw, msgpack

from dagwire.local.database import InMemoryDatabase, LocalDagRun, LocalTaskInstance, TaskInstanceGroup
from dagwire.protocol import data, outcomes, requests
from dagwire.protocol.message import ErrorResponse, Message, decode_body, get_message_type_name
from dagwire.protocol.schema import get_message_types
from dagwire.protocol.startup import AliasName, AssetEvent, EventAsset
from dagwire.values.masking import is_sensitive

MAX_MAP_LENGTH = 1024
_get_message_types = cache(get_message_types)
# Locally, no asset is inactive and there is never a previous run.
_EMPTY_RESULTS: dict[type, type] = {
    requests.ValidateInletsAndOutlets: requests.InactiveAssetsResult,
    requests.GetPreviousDagRun: requests.PreviousDagRunResult,
    requests.GetPrevSuccessfulDagRun: requests.PrevSuccessfulDagRunResult,
    requests.GetPreviousTI: requests.PreviousTIResult,
}


class ApiError(Exception):
    """An HTTP error of the API server."""

    def __init__(self, status: int, message: str) -> None:
        self.response = ErrorResponse("API_SERVER_ERROR", {"status_code": status, "message": message})


class Scheduler(Protocol):
    def skip_tasks(self, source: LocalTaskInstance, task_ids: list[str]) -> None: ...
    def trigger_dag_run(self, request: requests.TriggerDagRun) -> ErrorResponse | None: ...


@dataclass(eq=False, repr=False)
class LocalApiServer:
    """The request handler of one process.

    `instance` is None during a parse. Without a `scheduler`, skipping and triggering do nothing.
    """

    database: InMemoryDatabase
    instance: LocalTaskInstance | None
    scheduler: Scheduler | None = None

    def handle_request(self, body: Raw) -> tuple[object, object]:
        try:
            if (message_type := _get_message_types().get(get_message_type_name(body))) is None:
                raise ApiError(501, f"{get_message_type_name(body)} is unknown to this dagwire; upgrade it")
            return self._dispatch_request(decode_body(body, message_type)), None
        except ApiError as error:
            return None, error.response

    @property
    def _running_instance(self) -> LocalTaskInstance:
        if self.instance is None:
            raise ApiError(400, "no task is running")
        return self.instance

    def _dispatch_request(self, request: Message) -> object:
        """Return the response to `request`, or None if its type has no response."""
        match request:
            case outcomes.SetExecutionTimeout() | outcomes.SetRenderedFields():
                pass
            case outcomes.SetRenderedMapIndex():
                self._running_instance.label = request.rendered_map_index
            case outcomes.SkipDownstreamTasks():
                if self.scheduler:
                    self.scheduler.skip_tasks(self._running_instance, request.tasks)
            case requests.CreateHITLDetailPayload():
                self._running_instance.question = request
            case requests.UpdateDagRunNote():
                self._running_instance.group.run.note = request.note
            # Variables and Connections
            case data.PutVariable():
                self.database.variables[request.key] = request.value or ""
            case data.DeleteVariable():
                self.database.variables.pop(request.key, None)
            case data.MaskSecret():
                value = msgpack.decode(request.value)
                sensitive = not isinstance(value, dict) and (request.name is None or is_sensitive(request.name))
                self.database.mask_secrets(value, sensitive=sensitive)
            # XComs
            case data.SetXCom():
                if (request.mapped_length or 0) > MAX_MAP_LENGTH:
                    raise ApiError(400, f"Airflow maps over {MAX_MAP_LENGTH} items at most, by default")
                self._running_instance.xcoms[request.key] = request.value.copy()
                if request.key == "return_value":
                    self._running_instance.mapped_length = request.mapped_length
            case data.DeleteXCom():
                self._running_instance.xcoms.pop(request.key, None)
            # State stores
            case requests.SetTaskStateStore() | requests.SetAssetStateStoreByName():
                self._ensure_state_store(request)[request.key] = request.value.copy()
            case requests.DeleteTaskStateStore() | requests.DeleteAssetStateStoreByName():
                self._ensure_state_store(request).pop(request.key, None)
            case requests.ClearTaskStateStore() | requests.ClearAssetStateStoreByName():
                self._ensure_state_store(request).clear()
            case outcomes.Outcome():
                self._running_instance.outcome = request
                self._running_instance.label = getattr(request, "rendered_map_index", None)
                if isinstance(request, outcomes.SucceedTask):
                    self.database.asset_events += _build_asset_events(self._running_instance, request)
            case requests.TriggerDagRun():
                return self.scheduler and self.scheduler.trigger_dag_run(request)
            case _:
                return self._run_query(request)
        return None

    def _run_query(self, request: Message) -> object:
        """Return the result of the read-only `request`. Raise ApiError if only a real Airflow supports its type."""
        match request:
            # Variables and Connections
            case data.GetVariable():
                text = self.database.variables.get(request.key)
                return ErrorResponse("VARIABLE_NOT_FOUND") if text is None else data.VariableResult(request.key, text)
            case data.GetVariableKeys():
                keys = sorted(key for key in self.database.variables if key.startswith(request.prefix or ""))
                return data.VariableKeysResult(keys[request.offset : request.offset + request.limit], len(keys))
            case data.GetConnection():
                if (connection := self.database.connections.get(request.conn_id)) is None:
                    return ErrorResponse("CONNECTION_NOT_FOUND")
                fields = {name: getattr(connection, name) for name in data.ConnectionResult.__struct_fields__}
                return data.ConnectionResult(**fields)
            # XComs
            case data.GetXCom():
                groups = self._find_producers(request)
                producer = groups[-1].get_instance(request.map_index) if groups else None
                value = producer.xcoms.get(request.key) if producer else None
                return data.XComResult(request.key) if value is None else data.XComResult(request.key, value)
            case data.GetXComSequenceItem():
                values = self._get_xcom_sequence(request)[request.offset :]
                return data.XComSequenceIndexResult(values[0]) if values else ErrorResponse("XCOM_NOT_FOUND")
            case data.GetXComSequenceSlice():
                values = self._get_xcom_sequence(request)[request.start : request.stop : request.step]
                return data.XComSequenceSliceResult(Raw(msgpack.encode(values)))
            case data.GetXComCount():
                return data.XComCountResponse(len(self._get_xcom_sequence(request)))
            # State stores
            case requests.GetTaskStateStore():
                value = self._ensure_state_store(request).get(request.key)
                return ErrorResponse("TASK_STORE_NOT_FOUND") if value is None else requests.TaskStateStoreResult(value)
            case requests.GetAssetStateStoreByName():
                raw = self._ensure_state_store(request).get(request.key)
                return ErrorResponse("ASSET_STORE_NOT_FOUND") if raw is None else requests.AssetStateStoreResult(raw)
            # Assets. There is no registry, so an asset's name and URI default to each other.
            case requests.GetAssetByName(name=identifier) | requests.GetAssetByUri(uri=identifier):
                return requests.AssetResult(identifier, identifier, "asset")
            case requests.GetAssetEventByAsset() | requests.GetAssetEventByAssetAlias():
                events = [event for event in self.database.asset_events if _matches_event(request, event)]
                return requests.AssetEventsResult((events if request.ascending else events[::-1])[: request.limit])
            # Dag runs. Only those of this command exist.
            case requests.GetDag():
                return requests.DagResult(request.dag_id, False)
            case requests.GetDagRunState():
                if (run := self.database.runs.get((request.dag_id, request.run_id))) is None:
                    raise ApiError(404, f"Dag {request.dag_id!r} has no run {request.run_id!r}")
                return requests.DagRunStateResult(run.state)
            case requests.GetDRCount():
                runs = self._find_runs(request)
                return requests.DRCount(sum(_matches_filter(request.states, run.state) for run in runs))
            case requests.GetTICount():
                instances = self._find_instances(request)
                return requests.TICount(sum(_matches_filter(request.states, instance.state) for instance in instances))
            case requests.GetTaskStates():
                states: dict[str, dict[str, str | None]] = {}
                for instance in self._find_instances(request):
                    key = instance.group.task_id + (f"_{instance.map_index}" if instance.map_index >= 0 else "")
                    states.setdefault(instance.group.run.data.run_id, {})[key] = instance.state
                return requests.TaskStatesResult(states)
        if (result_class := _EMPTY_RESULTS.get(type(request))) is None:
            raise ApiError(501, f"{type(request).__name__} needs a real Airflow")
        return result_class()

    def _find_producers(self, request: Any) -> list[TaskInstanceGroup]:
        run = self.database.runs.get((request.dag_id, request.run_id))
        reader = self.instance.group if self.instance else None
        previous = getattr(request, "previous_iteration", False)
        return run.get_visible_groups(reader, request.task_id, previous=previous) if run else []

    def _get_xcom_sequence(self, request: Any) -> list[Raw]:
        producers = (instance for group in self._find_producers(request) for instance in group.instances)
        return [producer.xcoms[request.key] for producer in producers if request.key in producer.xcoms]

    def _ensure_state_store(self, request: Any) -> dict[str, Raw]:
        if hasattr(request, "ti_id"):
            return self._running_instance.store
        return self.database.asset_stores.setdefault(request.name, {})

    def _find_runs(self, request: requests.GetDRCount | requests.TaskQuery) -> list[LocalDagRun]:
        return [
            run
            for (dag_id, run_id), run in self.database.runs.items()
            if dag_id == request.dag_id
            and _matches_filter(request.run_ids, run_id)
            and _matches_filter(request.logical_dates, run.data.logical_date)
        ]

    def _find_instances(self, request: requests.TaskQuery) -> Iterable[LocalTaskInstance]:
        for run in self._find_runs(request):
            group_task_ids = () if request.task_group_id is None else run.groups.get(request.task_group_id, ())
            for instance in run.iterate_instances():
                task_id = instance.group.task_id
                is_named = task_id in (request.task_ids or ()) or task_id in group_task_ids
                is_selected = is_named or not (request.task_ids or request.task_group_id)
                if is_selected and request.map_index in (None, instance.map_index):
                    yield instance


def _matches_event(query: Any, event: AssetEvent) -> bool:
    if not (query.after or event.timestamp) <= event.timestamp <= (query.before or event.timestamp):
        return False
    if isinstance(query, requests.GetAssetEventByAssetAlias):
        return AliasName(query.alias_name) in event.source_aliases
    return bool(query.name == event.asset.name or query.uri == event.asset.uri)


def _matches_filter(allowed_values: list[Any] | None, value: object) -> bool:
    return not allowed_values or value in allowed_values


def _build_asset_events(instance: LocalTaskInstance, success: outcomes.SucceedTask) -> list[AssetEvent]:
    run = instance.group.run.data
    source = run.dag_id, instance.group.task_id, run.run_id, instance.map_index

    def build_event(name: str, uri: str, extra: Any, aliases: list[AliasName]) -> AssetEvent:
        return AssetEvent(EventAsset(name, uri), datetime.now(UTC), extra, *source, aliases)

    direct_events = (event for event in success.outlet_events if "source_alias_name" not in event)
    extras = {event["dest_asset_key"]["name"]: event["extra"] for event in direct_events}
    outlets = (outlet for outlet in success.task_outlets if outlet.type != "AssetAlias")
    assets = [(outlet.name or outlet.uri or "", outlet.uri or outlet.name or "") for outlet in outlets]
    return [build_event(name, uri, extras.get(name, {}), []) for name, uri in assets] + [
        build_event(**event["dest_asset_key"], extra=event["extra"], aliases=[AliasName(event["source_alias_name"])])
        for event in success.outlet_events
        if "source_alias_name" in event
    ]
