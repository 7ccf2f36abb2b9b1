"""Calls about task instances, Dag runs and assets. `dag_id` and `run_id` default to the running task's."""

from collections.abc import Sequence
from datetime import datetime

from dagwire.authoring.assets import Asset, AssetAlias, AssetLike, AssetRef
from dagwire.errors import InvalidValue
from dagwire.protocol import requests
from dagwire.protocol.message import Call, Request, send_request, send_typed_request
from dagwire.protocol.startup import AssetEvent, DagRun
from dagwire.runtime.api.calls.lookup import resolve_run_address
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.values.key_validation import validate_id


def get_task_states(
    dispatcher: RequestDispatcher,
    task_ids: Sequence[str] | None = None,
    *,
    task_group_id: str | None = None,
    map_index: int | None = None,
    dag_id: str | None = None,
    run_id: str | None = None,
) -> Call[dict[str, str | None]]:
    """Return the states of `task_ids` in one Dag run. A mapped instance's key is `<task_id>_<map_index>`."""
    dag_id, run_id = resolve_run_address(dispatcher, dag_id, run_id)
    request = requests.GetTaskStates(dag_id, _wrap_in_list(task_ids), task_group_id, [run_id], None, map_index)
    return (yield from send_typed_request(request, requests.TaskStatesResult)).task_states.get(run_id, {})


def get_task_count(
    dispatcher: RequestDispatcher,
    task_ids: Sequence[str] | None = None,
    *,
    states: Sequence[requests.TaskStateName] | None = None,
    task_group_id: str | None = None,
    dag_id: str | None = None,
    run_id: str | None = None,
) -> Call[int]:
    """Return the number of task instances in one Dag run that are in `states`."""
    dag_id, run_id = resolve_run_address(dispatcher, dag_id, run_id)
    request = requests.GetTICount(
        dag_id, _wrap_in_list(task_ids), task_group_id, [run_id], states=_wrap_in_list(states)
    )
    return (yield from send_typed_request(request, requests.TICount)).count


def get_previous_task(
    dispatcher: RequestDispatcher,
    task_id: str | None = None,
    *,
    state: requests.TaskStateName | None = None,
    map_index: int = -1,
) -> Call[requests.PreviousTask | None]:
    """Return the instance of `task_id` (default: this task) from the latest earlier run where it was in `state`."""
    details = dispatcher.require_task("get_previous_task()")
    task_id = validate_id(task_id or details.ti.task_id)
    logical_date = details.ti_context.dag_run.logical_date
    request = requests.GetPreviousTI(details.ti.dag_id, task_id, logical_date, map_index, state)
    return (yield from send_typed_request(request, requests.PreviousTIResult)).task_instance


def get_previous_dag_run(dispatcher: RequestDispatcher, state: str | None = None) -> Call[DagRun | None]:
    """Return the latest Dag run in `state` with an earlier logical date, or None if this run has no such date."""
    dag_run = dispatcher.require_task("get_previous_dag_run()").ti_context.dag_run
    if dag_run.logical_date is None:
        return None
    request = requests.GetPreviousDagRun(dag_run.dag_id, dag_run.logical_date, state)
    return (yield from send_typed_request(request, requests.PreviousDagRunResult)).dag_run


def get_dag_run_state(dispatcher: RequestDispatcher, dag_id: str | None = None, run_id: str | None = None) -> Call[str]:
    """Return the state of the Dag run `run_id`: "queued", "running", "success" or "failed"."""
    request = requests.GetDagRunState(*resolve_run_address(dispatcher, dag_id, run_id))
    return (yield from send_typed_request(request, requests.DagRunStateResult)).state


def get_dag_run_count(
    dispatcher: RequestDispatcher,
    dag_id: str | None = None,
    *,
    states: Sequence[str] | None = None,
    run_ids: Sequence[str] | None = None,
    logical_dates: Sequence[datetime] | None = None,
) -> Call[int]:
    """Return the number of runs of `dag_id` that match `states`, `run_ids` and `logical_dates`."""
    dag_id = dag_id or dispatcher.require_task("get_dag_run_count()").ti.dag_id
    dates = None if logical_dates is None else list(logical_dates)
    request = requests.GetDRCount(dag_id, _wrap_in_list(run_ids), dates, _wrap_in_list(states))
    return (yield from send_typed_request(request, requests.DRCount)).count


def set_dag_run_note(dispatcher: RequestDispatcher, note: str) -> Call[None]:
    """Set the `note` that Airflow's UI shows on this Dag run."""
    details = dispatcher.require_task("set_dag_run_note()")
    yield from send_request(requests.UpdateDagRunNote(details.ti.id, dispatcher.masker.redact_text(str(note))))


def _wrap_in_list(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def get_asset_events(
    dispatcher: RequestDispatcher,
    asset: AssetLike,
    *,
    after: datetime | None = None,
    before: datetime | None = None,
    limit: int | None = None,
    ascending: bool = True,
) -> Call[list[AssetEvent]]:
    """Return the past events of `asset`, which may be an alias, oldest first unless `ascending` is false."""
    request: Request
    if isinstance(asset, AssetAlias):
        request = requests.GetAssetEventByAssetAlias(asset.name, after, before, limit, ascending)
    else:
        _validate_asset(asset)
        request = requests.GetAssetEventByAsset(asset.name, asset.uri, after, before, limit, ascending)
    return (yield from send_typed_request(request, requests.AssetEventsResult)).asset_events


def resolve_asset(asset: Asset | AssetRef) -> Call[tuple[str, str]]:
    """Return the name and URI of `asset`, querying Airflow if it is a reference."""
    _validate_asset(asset)
    if isinstance(asset, Asset):
        return asset.name, asset.uri
    request = requests.GetAssetByName(asset.name) if asset.name else requests.GetAssetByUri(str(asset.uri))
    response = yield from send_typed_request(request, requests.AssetResult)
    return response.name, response.uri


def _validate_asset(asset: object) -> None:
    if not isinstance(asset, Asset | AssetRef):
        raise InvalidValue(f"{asset!r} is not an Asset; write Asset(...) or Asset.ref(...)")
