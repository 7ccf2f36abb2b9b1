"""A task's asset events: those that it emits, those that triggered its run, and the past events of its inlets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from dagwire.authoring.assets import Asset, AssetAlias, AssetLike, AssetRef
from dagwire.errors import FailTask, UsageError
from dagwire.protocol.message import Call, send_typed_request
from dagwire.protocol.outcomes import AssetProfile
from dagwire.protocol.requests import InactiveAssetsResult, ValidateInletsAndOutlets
from dagwire.protocol.startup import AssetEvent
from dagwire.runtime.api.calls.metadata import resolve_asset
from dagwire.values.conversion.convert import convert_value
from dagwire.values.encoding.encode import encode_for_wire

if TYPE_CHECKING:
    from dagwire.runtime.api.client import Client
    from dagwire.runtime.api.task_state import TaskExecutionState


class OutletEvent:
    """The event that is emitted for one outlet when the task succeeds."""

    def __init__(self, outlet: AssetLike) -> None:
        self.extra: dict[str, Any] = {}
        self._outlet = outlet
        self._alias_events: list[tuple[Asset, dict[str, Any]]] = []

    def add(self, asset: Asset, extra: Mapping[str, Any] | None = None) -> None:
        """Emit an event for `asset`, with `extra`, through this outlet, which must be an AssetAlias."""
        if not isinstance(self._outlet, AssetAlias) or not isinstance(asset, Asset):
            raise UsageError("add() attaches an Asset to an AssetAlias; for an asset's own event, set .extra")
        self._alias_events.append((asset, dict(extra or {})))

    def _build_events(self) -> Call[list[dict[str, Any]]]:
        if isinstance(self._outlet, AssetAlias):
            return [
                _build_event(asset.name, asset.uri, extra)
                | {"source_alias_name": self._outlet.name, "dest_asset_extra": asset.extra}
                for asset, extra in self._alias_events
            ]
        return [_build_event(*(yield from resolve_asset(self._outlet)), self.extra)] if self.extra else []


class OutletEvents:
    """The events of the task's outlets, indexed by asset or alias."""

    def __init__(self, outlets: Sequence[AssetLike]) -> None:
        self._events = {outlet: OutletEvent(outlet) for outlet in outlets}

    def __getitem__(self, outlet: AssetLike) -> OutletEvent:
        if outlet not in self._events:
            raise UsageError(f"{outlet!r} is not an outlet of this task; add it to outlets=[...]")
        return self._events[outlet]

    def _build_report(self) -> Call[tuple[list[AssetProfile], list[dict[str, Any]]]]:
        events = []
        for event in self._events.values():
            events += yield from event._build_events()
        return [_build_profile(outlet) for outlet in self._events], events


class TriggeringEvents(Mapping[AssetLike, "list[AssetEvent]"]):
    """The events that triggered a run, indexed by asset, alias or reference. Iteration yields assets."""

    def __init__(self, events: Sequence[AssetEvent]) -> None:
        self._events = events
        self._assets = dict.fromkeys(Asset(event.asset.name, event.asset.uri) for event in events)

    def __getitem__(self, key: AssetLike) -> list[AssetEvent]:
        return [event for event in self._events if _is_event_of_asset(event, key)]

    def __contains__(self, key: Any) -> bool:
        return bool(self[key])

    def __iter__(self) -> Iterator[AssetLike]:
        return iter(self._assets)

    def __len__(self) -> int:
        return len(self._assets)


def validate_assets_active(state: TaskExecutionState) -> None:
    """Fail the task if an inlet or outlet has a conflicting name or URI. Airflow would silently drop its events."""
    request = ValidateInletsAndOutlets(state.details.ti.id)
    response = state.dispatcher.run_call(send_typed_request(request, InactiveAssetsResult))
    if response.inactive_assets:
        names = ", ".join(f"{asset.name} ({asset.uri})" for asset in response.inactive_assets)
        raise FailTask(f"these assets are not active, as another has the same name or URI: {names}. Rename them")


def _is_event_of_asset(event: AssetEvent, key: AssetLike) -> bool:
    if isinstance(key, AssetAlias):
        return any(alias.name == key.name for alias in event.source_aliases)
    return key.name in (None, event.asset.name) and key.uri in (None, event.asset.uri)


def _build_profile(outlet: AssetLike) -> AssetProfile:
    type_name = type(outlet).__name__
    if isinstance(outlet, AssetRef):
        type_name = "AssetNameRef" if outlet.name else "AssetUriRef"
    return AssetProfile(type_name, outlet.name, outlet.uri)


def _build_event(name: str, uri: str, extra: object) -> dict[str, Any]:
    description = f"the extra of asset {name!r}"
    wire_extra = convert_value(encode_for_wire(extra, description, use_envelopes=False), dict[str, Any], description)
    return {"dest_asset_key": {"name": name, "uri": uri}, "extra": wire_extra}


class PastEvents(Sequence[AssetEvent]):
    """The past events of one inlet, fetched on first access. Its filter methods match Airflow's."""

    def __init__(self, inlet: AssetLike, client: Client) -> None:
        self._inlet = inlet
        self._client = client
        self._query: dict[str, Any] = {}
        self._predicates: dict[object, Callable[[AssetEvent], object]] = {}
        self._cached_events: list[AssetEvent] | None = None

    def after(self, after: str | datetime) -> Self:
        """Select the events at or after the timestamp `after`."""
        return self._update_query(after=_parse_timestamp(after))

    def before(self, before: str | datetime) -> Self:
        """Select the events at or before the timestamp `before`."""
        return self._update_query(before=_parse_timestamp(before))

    def ascending(self, ascending: bool = True) -> Self:
        """Sort the events oldest first, or newest first if `ascending` is false."""
        return self._update_query(ascending=ascending)

    def limit(self, limit: int) -> Self:
        """Select the first `limit` events."""
        return self._update_query(limit=limit)

    def partition_key(self, key: str) -> Self:
        """Select the events whose partition key equals `key`."""
        return self._add_filter("key", lambda event: event.partition_key == key)

    def partition_key_regexp_pattern(self, pattern: str) -> Self:
        """Select the events whose partition key matches the regular expression `pattern`."""
        return self._add_filter("pattern", lambda event: (key := event.partition_key) and re.search(pattern, key))

    def extra(self, key: str, value: str) -> Self:
        """Select the events whose `extra` has `value` under `key`."""
        return self._add_filter(("extra", key), lambda event: (event.extra or {}).get(key) == value)

    def __getitem__(self, index: Any) -> Any:
        return self._fetch_events()[index]

    def __len__(self) -> int:
        return len(self._fetch_events())

    def _update_query(self, **query: object) -> Self:
        self._query |= query
        self._cached_events = None
        return self

    def _add_filter(self, name: object, predicate: Callable[[AssetEvent], object]) -> Self:
        self._predicates[name] = predicate
        return self._update_query()

    def _fetch_events(self) -> list[AssetEvent]:
        if self._cached_events is None:
            query = self._query | {"limit": None} if self._predicates else self._query  # limit after filtering
            events = self._client.get_asset_events(self._inlet, **query)
            filtered = [event for event in events if all(predicate(event) for predicate in self._predicates.values())]
            self._cached_events = filtered[: self._query.get("limit")]
        return self._cached_events


class InletEvents(Mapping[AssetLike | int, PastEvents]):
    """The past events of the task's inlets, indexed by asset, alias or integer index."""

    def __init__(self, inlets: Sequence[AssetLike], client: Client) -> None:
        self._inlets = inlets
        self._client = client

    def for_asset(self, *, name: str | None = None, uri: str | None = None) -> PastEvents:
        """Return the events of the inlet with `name` or `uri`."""
        return self[Asset(name, uri) if name and uri else Asset.ref(name=name, uri=uri)]

    def for_asset_alias(self, *, name: str) -> PastEvents:
        """Return the events of the alias `name`."""
        return self[AssetAlias(name)]

    def __getitem__(self, key: AssetLike | int) -> PastEvents:
        if isinstance(key, int):
            return PastEvents(self._inlets[key], self._client)
        if not isinstance(key, AssetLike) or not any(_is_same_asset(key, inlet) for inlet in self._inlets):
            raise KeyError(f"{key!r} is not an inlet of this task; give an Asset or an alias from its inlets=[...]")
        return PastEvents(key, self._client)

    def __iter__(self) -> Iterator[AssetLike]:
        return iter(self._inlets)

    def __len__(self) -> int:
        return len(self._inlets)


def _is_same_asset(first: AssetLike, second: AssetLike) -> bool:
    """Return whether `first` and `second` denote the same asset. A reference matches by its name or its URI."""
    if isinstance(first, AssetAlias) or isinstance(second, AssetAlias):
        return first == second
    pairs = (first.name, second.name), (first.uri, second.uri)
    comparisons = [left == right for left, right in pairs if left and right]
    return bool(comparisons) and all(comparisons)


def _parse_timestamp(timestamp: str | datetime) -> datetime:
    return datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
