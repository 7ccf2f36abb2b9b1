"""Airflow's example Dags, rebuilt with dagwire's API from their serialized declarations."""

from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import and_, or_

import pytest

from dagwire import Asset, AssetAlias, AssetOrTime, Cron, Dag, Label, Param
from dagwire.local.dag_model import strip_type_tags
from tests.integration.serialize.compare import find_differences, normalize_dag, normalize_task, register_and_serialize
from tests.support.airflow_schema import run_in_airflow

pytestmark = pytest.mark.smoke

CORE_EXAMPLES = (
    "example_setup_teardown example_setup_teardown_taskflow example_task_group example_task_group_decorator "
    "example_branch_labels example_nested_branch_dag example_skip_dag example_assets example_asset_alias "
    "example_outlet_event_extra example_dynamic_task_mapping example_task_loops example_params_trigger_ui "
    "example_params_ui_tutorial example_complex tutorial_taskflow_api"
)
STANDARD_EXAMPLES = "example_branch_operator_decorator example_short_circuit_decorator example_trigger_controller_dag"
MODULES = [f"airflow.example_dags.{name}" for name in CORE_EXAMPLES.split()]
MODULES += [f"airflow.providers.standard.example_dags.{name}" for name in STANDARD_EXAMPLES.split()]


def run_task(*args, **kwargs): ...


def build_asset(data):
    kind, fields = data["__type"], data.get("__var", data)
    if kind in ("asset_all", "asset_any"):
        parts = [build_asset(item) for item in data["objects"]]
        return parts if len(parts) == 1 else reduce(and_ if kind == "asset_all" else or_, parts)
    if kind == "asset_alias":
        return AssetAlias(fields["name"])
    return Asset(fields["name"], fields["uri"], extra=fields["extra"])


def build_param(data):
    is_required = data["default"] == {"__type": "arg_not_set", "__var": None}
    return Param(*[] if is_required else [data["default"]], description=data["description"], schema=data["schema"])


def build_schedule(timetable):
    fields = timetable["__var"]
    if "timetable" in fields:
        return AssetOrTime(assets=build_asset(fields["asset_condition"]), timetable=build_schedule(fields["timetable"]))
    if "asset_condition" in fields:
        return build_asset(fields["asset_condition"])
    if "expression" in fields:
        return Cron(fields["expression"])
    return timedelta(seconds=fields["delta"]) if fields else "@once" if "Once" in timetable["__type"] else None


class DagRebuilder:
    def __init__(self, data):
        self.data = data
        self.tasks = {item["__var"]["task_id"]: item["__var"] for item in data["tasks"]}
        options = {
            key: data[key] for key in ("catchup", "tags", "doc_md", "description", "dag_display_name") if key in data
        }
        if "start_date" in data:
            options["start_date"] = datetime.fromtimestamp(data["start_date"], UTC)
        params = {name: build_param(item) for name, item in strip_type_tags(data["params"])}
        self.dag = Dag(data["dag_id"], schedule=build_schedule(data["timetable"]), params=params, **options)
        self.nodes, self.groups, self.scopes, self.gates = {}, {}, {}, {}
        self.add_groups(self.dag, data["task_group"])
        for task_id in self.tasks:
            self.ensure_task(task_id)
        self.add_edges()

    def add_groups(self, scope, data):
        for key, (kind, child) in data["children"].items():
            self.scopes[key] = scope
            if kind == "taskgroup":
                display_options = {name: child[name] for name in ("tooltip", "doc_md") if name in child}
                group = self.nodes[key] = scope.task_group(child["_group_id"], **display_options)
                self.groups[key] = child
                self.add_groups(group, child)
                if "expand_input" in child:
                    group.expand(**strip_type_tags(child["expand_input"]["value"]))
                if loop := child.get("loop"):
                    until = type(run_task)(run_task.__code__, {}, loop["gate_task_id"].rpartition(".")[2])
                    group.loop(max_iterations=loop["max_iterations"], until=until if loop["has_until"] else None)
                    self.gates[loop["gate_task_id"]] = key

    def ensure_task(self, task_id):
        if task_id not in self.nodes and task_id not in self.gates:
            self.nodes[task_id] = self.add_task(self.scopes[task_id], self.tasks[task_id])
        return self.nodes.get(task_id)

    def add_task(self, scope, serialized_task):
        task, name = normalize_task(serialized_task, self.data), serialized_task["task_id"].rpartition(".")[2]
        options = {key: task[key] for key in ("trigger_rule", "doc_md", "multiple_outputs", "retries") if key in task}
        options |= {key: [build_asset(item) for item in task[key]] for key in ("inlets", "outlets") if key in task}
        options["task_display_name"] = task.get("_task_display_name") or task.get("task_display_name")
        if task.get("_is_empty"):
            ref = scope.empty(name, **options)
        elif "trigger_dag_id" in task:
            ref = scope.trigger_dag_run(name, trigger_dag_id=task["trigger_dag_id"], conf=task["conf"])
        else:
            definition = (scope.branch if task.get("_can_skip_downstream") else scope.task)(
                run_task, task_id=name, **options
            )
            expand_inputs = strip_type_tags(task.get("expand_input", {}).get("value", {}))
            expand_inputs = {
                key: self.ensure_task(item["__var"]["task_id"]) if "__var" in item else item
                for key, item in expand_inputs.items()
            }
            ref = definition.expand(**expand_inputs) if expand_inputs else definition()
        return ref.as_setup() if task.get("is_setup") else ref.as_teardown() if task.get("is_teardown") else ref

    def add_edges(self):
        """Add the declared edges, omitting task edges that dagwire must derive from a group's edges."""
        group_edges = []
        for key, group in self.groups.items():
            group_edges += [(key, other) for other in group["downstream_group_ids"] + group["downstream_task_ids"]]
            inherited = tuple(f"{other}." for other in group["upstream_group_ids"])
            group_edges += [(other, key) for other in group["upstream_task_ids"] if not other.startswith(inherited)]
        for task_id, task in self.tasks.items():
            for child in task.get("downstream_task_ids", ()):
                is_covered = any(
                    f"{task_id}.".startswith(f"{upstream}.") and f"{child}.".startswith(f"{downstream}.")
                    for upstream, downstream in group_edges
                )
                if not is_covered and child not in self.gates:
                    label = self.data["edge_info"].get(task_id, {}).get(child, {}).get("label")
                    self.nodes[task_id] >> (Label(self.nodes[child], label) if label else self.nodes[child])
        for upstream, downstream in group_edges:
            self.nodes[upstream] >> self.nodes[downstream]


@pytest.fixture(scope="module")
def serialized_dag_pairs():
    expected = run_in_airflow("serialize_dags.py", {"modules": MODULES})["modules"]
    actual = run_in_airflow(
        "serialize_dags.py",
        {"dagwire_dags": [register_and_serialize(DagRebuilder(item["dag"]).dag) for item in expected]},
    )["dagwire_dags"]
    return list(zip(actual, expected, strict=True))


def test_serialized_examples_match_airflows(serialized_dag_pairs):
    assert len(serialized_dag_pairs) >= 35
    messages = [message for pair in serialized_dag_pairs for message in find_differences(*map(normalize_dag, pair))]
    assert not messages, "\n".join(messages)
