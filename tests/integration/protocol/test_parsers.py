"""A short version of `make fuzz`, and a comparison of Connection parsing with Airflow's."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwire.values.connection import parse_connection
from tests.support.airflow_schema import run_in_airflow
from tests.support.parsers import FUZZ_TARGETS

CONNECTION_DEFINITIONS = [
    "postgresql://me:p%40ss@Host:5432/db%20x?sslmode=require&empty=",
    "google-cloud-platform://?__extra__=%7B%22a%22%3A%7B%22b%22%3A1%7D%7D",
    "spark://k8s://u:p@cluster:443",
    "http://https%3A%2F%2FExample.org%2Fpath",
    "postgres://%2Fvar%2FRun/db",
    "aws://",
    "redis://:only-password@:6379/0",
    "mysql://[::1]:3306",
    '{"conn_type": "postgresql", "port": "1", "extra": {"a": [1]}, "host": "https://h"}',
    '{"uri": "http://u@h"}',
]


@pytest.mark.parametrize("name", FUZZ_TARGETS)
@settings(max_examples=300)
@given(data=st.data())
def test_mutated_input_raises_only_dagwire_errors(name, data):
    parser, seeds = FUZZ_TARGETS[name]
    mutated = bytearray(data.draw(st.sampled_from(seeds)))
    for offset, length, replacement in data.draw(
        st.lists(st.tuples(st.integers(0, len(mutated)), st.integers(0, 3), st.binary(max_size=3)), max_size=3)
    ):
        mutated[offset : offset + length] = replacement
    parser(bytes(mutated))


def test_connection_parsing_and_uri_formatting_match_airflow():
    fields = ("conn_type", "host", "schema", "login", "password", "port", "extra_dejson")
    connections = [parse_connection("c", definition) for definition in CONNECTION_DEFINITIONS]
    assert [
        [*(getattr(connection, name) for name in fields), connection.get_uri()] for connection in connections
    ] == run_in_airflow("read_connections.py", [CONNECTION_DEFINITIONS, fields])
