"""Build Dags with airflow.sdk and serialize them, or validate dagwire's serialized Dags as the Dag processor does."""

import importlib
import json
import sys
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Label, TaskGroup
from airflow.sdk.definitions.context import KNOWN_CONTEXT_KEYS
from airflow.serialization.serialized_objects import DagSerialization

DAG_HEADER = (Path(__file__).parents[1] / "fragments/airflow_dag_header.py").read_text()


def build_dag_from_shape(shape):
    dag, nodes = DAG(shape["dag_id"]), {None: None}
    for key, parent, name, options in shape["groups"]:
        nodes[key] = TaskGroup(name, parent_group=nodes[parent], dag=dag, **options)
    for key, group, name, options in shape["tasks"]:
        nodes[key] = EmptyOperator(task_id=name, task_group=nodes[group], dag=dag, **options)
    for teardown, setup, fails_run in shape["teardowns"]:
        nodes[teardown].as_teardown(setups=nodes[setup], on_failure_fail_dagrun=fails_run)
    for upstream, downstream, label in shape["edges"]:
        nodes[upstream].set_downstream(nodes[downstream], edge_modifier=label and Label(label))
    return dag


def build_dag_from_source(options, body):
    scope = {}
    exec(f"{DAG_HEADER}\nwith DAG('d', {options}) as dag:\n    {body or 'pass'}", scope)
    return scope["dag"]


def collect_module_dags(name):
    dags = []
    original_exit = DAG.__exit__
    DAG.__exit__ = lambda dag, *error: (dags.append(dag), original_exit(dag, *error))[1]
    importlib.import_module(name)
    DAG.__exit__ = original_exit
    return dags


def validate_dag(data):
    DagSerialization.fill_config_defaults(data)
    DagSerialization.validate_serialized_dag(json.loads(json.dumps(data)))
    return data


inputs = json.load(sys.stdin)
result = {
    "shapes": [DagSerialization.to_dict(build_dag_from_shape(shape)) for shape in inputs.get("shapes", ())],
    "sources": [DagSerialization.to_dict(build_dag_from_source(*source)) for source in inputs.get("sources", ())],
    "modules": [
        DagSerialization.to_dict(dag) for name in inputs.get("modules", ()) for dag in collect_module_dags(name)
    ],
    "context_keys": sorted(KNOWN_CONTEXT_KEYS),
    "dagwire_dags": [validate_dag(data) for data in inputs.get("dagwire_dags", ())],
}
Path(sys.argv[1]).write_text(json.dumps(result))
