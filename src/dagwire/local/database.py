"""An in-memory substitute for Airflow's database."""

import json
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from msgspec import Raw

from dagwire.protocol.outcomes import Outcome
from dagwire.protocol.startup import AssetEvent, DagRun
from dagwire.values.connection import Connection, parse_connection
from dagwire.values.encoding.encode import encode_for_wire
from dagwire.values.masking import Masker, find_secrets, is_sensitive

TERMINAL_STATES = frozenset(["success", "failed", "skipped", "upstream_failed"])


@dataclass(eq=False)
class LocalTaskInstance:
    group: "TaskInstanceGroup"
    map_index: int = -1
    state: str | None = None
    try_number: int = 0
    start_date: datetime | None = None
    duration_seconds: float = 0
    label: str | None = None
    reason: str | None = None
    outcome: Outcome | None = None
    mapped_length: int | None = None
    xcoms: dict[str, Raw] = field(default_factory=dict)
    store: dict[str, Raw] = field(default_factory=dict)
    question: Any = None

    @property
    def name(self) -> str:
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return self.group.task_id + index + (f"#{self.group.iteration}" if self.group.iteration else "")

    @property
    def id(self) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.group.run.data.run_id}/{self.name}"))

    @property
    def is_finished(self) -> bool:
        return self.state in TERMINAL_STATES

    def set_state(self, state: str | None) -> None:
        self.group.state_counts[self.state] -= 1
        self.group.state_counts[state] += 1
        self.state = state


class TaskInstanceGroup:
    """The instances of a task in one loop iteration (0 outside loops). There is one until the task is expanded."""

    def __init__(self, run: "LocalDagRun", task_id: str, loop: str | None = None, iteration: int = 0) -> None:
        self.run = run
        self.task_id = task_id
        self.loop = loop
        self.iteration = iteration
        self.instances = [LocalTaskInstance(self)]
        self.state_counts: Counter[str | None] = Counter([None])
        run.instance_groups.setdefault(task_id, []).append(self)

    @property
    def is_expanded(self) -> bool:
        return self.instances[0].map_index >= 0

    def expand_instances(self, count: int) -> None:
        self.instances = [LocalTaskInstance(self, index) for index in range(count)]
        self.state_counts = Counter({None: count})

    def get_instance(self, map_index: int | None) -> LocalTaskInstance | None:
        if map_index is None or map_index < 0:
            return None if self.is_expanded else self.instances[0]
        return self.instances[map_index] if self.is_expanded and map_index < len(self.instances) else None


@dataclass(eq=False)
class LocalDagRun:
    data: DagRun
    state: str = "running"
    note: str | None = None
    instance_groups: dict[str, list[TaskInstanceGroup]] = field(default_factory=dict)
    groups: Mapping[str, set[str]] = field(default_factory=dict)

    def iterate_instances(self) -> Iterator[LocalTaskInstance]:
        groups = (group for iterations in self.instance_groups.values() for group in iterations)
        return (instance for group in groups for instance in group.instances)

    def get_visible_groups(
        self, reader: TaskInstanceGroup | None, task_id: str, *, previous: bool = False
    ) -> list[TaskInstanceGroup]:
        """Return the instance groups of `task_id` that `reader` can read.

        For a `reader` in the same loop, that is one iteration. Otherwise it is every iteration, in order.
        """
        iterations = self.instance_groups.get(task_id, [])
        if reader and reader.loop and reader.run is self and iterations and iterations[0].loop == reader.loop:
            index = reader.iteration - 1 - previous
            return [iterations[index]] if index >= 0 else []
        return iterations


def create_run(dag_id: str, conf: Any = None, logical_date: datetime | None = None, **fields: Any) -> LocalDagRun:
    now = datetime.now(UTC)
    defaults: dict[str, Any] = {"run_id": f"manual__{now.isoformat()}", "run_after": now, "start_date": now}
    dates = dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end"), logical_date)
    wire_conf = encode_for_wire(conf, "conf", use_envelopes=False)
    return LocalDagRun(DagRun(dag_id, conf=wire_conf, **(defaults | dates | fields)))


class InMemoryDatabase:
    def __init__(
        self, variables: Mapping[str, Any] | None = None, connections: Mapping[str, Any] | None = None
    ) -> None:
        """Store non-string `variables` as JSON. Each of `connections` may be a URI, JSON text or a dict."""
        self.masker = Masker()
        self.variables: dict[str, str] = {}
        self.connections: dict[str, Connection] = {}
        self.runs: dict[tuple[str, str], LocalDagRun] = {}
        self.asset_events: list[AssetEvent] = []
        self.asset_stores: dict[str, dict[str, Raw]] = {}
        for key, value in (variables or {}).items():
            json_value = encode_for_wire(value, f"Variable {key!r}", use_envelopes=False)
            self.variables[key] = json_value if isinstance(json_value, str) else json.dumps(json_value, indent=2)
            self.mask_secrets(self.variables[key], sensitive=is_sensitive(key))
        for key, definition in (connections or {}).items():
            connection = definition if isinstance(definition, Connection) else parse_connection(key, definition)
            self.connections[key] = connection
            self.mask_secrets(connection.password, sensitive=True)
            self.mask_secrets(connection.extra, sensitive=False)

    def mask_secrets(self, value: object, *, sensitive: bool) -> None:
        self.masker.add_secrets(self.masker.derive_new_forms(list(find_secrets(value, sensitive=sensitive))))

    def add_run(self, run: LocalDagRun) -> LocalDagRun:
        self.runs[run.data.dag_id, run.data.run_id] = run
        return run
