"""Random graphs with nested groups, labels and teardowns, built by both libraries."""

import random

import pytest

from dagwire import Dag, Label
from tests.integration.serialize.compare import normalize_dag, register_and_serialize
from tests.integration.serialize.shapes import generate_shape
from tests.support.airflow_schema import run_in_airflow

pytestmark = pytest.mark.smoke

SHAPES = [generate_shape(seed) for seed in range(150)]


def build_serialized_dag(shape, edges):
    nodes = {None: Dag(shape["dag_id"])}
    for key, parent, name, options in shape["groups"]:
        nodes[key] = nodes[parent].task_group(name, **options)
    for key, group, name, options in shape["tasks"]:
        nodes[key] = nodes[group].empty(name, **options)
    for upstream, downstream, label in edges:
        nodes[upstream] >> (Label(nodes[downstream], label) if label else nodes[downstream])
    for teardown, setup, fails_run in shape["teardowns"]:
        nodes[teardown].as_teardown(setups=[nodes[setup]], on_failure_fail_dagrun=fails_run)
    return register_and_serialize(nodes[None])


@pytest.fixture(scope="module")
def serialized_dags():
    return run_in_airflow(
        "serialize_dags.py",
        {"shapes": SHAPES, "dagwire_dags": [build_serialized_dag(shape, shape["edges"]) for shape in SHAPES]},
    )


@pytest.mark.parametrize("seed", range(len(SHAPES)))
def test_serialized_graph_matches_airflows(serialized_dags, seed):
    assert normalize_dag(serialized_dags["dagwire_dags"][seed]) == normalize_dag(serialized_dags["shapes"][seed])


def test_serialization_is_independent_of_statement_order():
    for shape in SHAPES:
        edges = random.Random(0).sample(shape["edges"], len(shape["edges"]))
        assert repr(build_serialized_dag(shape | {"tasks": shape["tasks"][::-1]}, edges)) == repr(
            build_serialized_dag(shape, shape["edges"])
        )
