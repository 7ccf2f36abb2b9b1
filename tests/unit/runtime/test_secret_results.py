"""Tests that the task log and `dagwire run` warn about a secret in a result, because XComs are stored unmasked."""

import pytest

from dagwire import Context
from dagwire.testing import Kit
from tests.support.cli import run_cli, run_dag_as_json
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

CONNECTION = "postgres://etl:hunter%2F22@127.0.0.1/shop"
DAG_SOURCE = SCRIPTS.return_secret()


@pytest.mark.parametrize(
    ("build_result", "warning_count"),
    [
        (lambda connection: connection.dsn(), 1),
        (lambda connection: {"targets": [(1, connection.sqlalchemy_url())]}, 1),
        (lambda connection: {connection.password: 1}, 1),
        (lambda connection: [connection.conn_id, connection.host], 0),
    ],
)
def test_log_reports_a_secret_in_the_result(build_result, warning_count):
    def run_task(ctx: Context):
        return build_result(ctx.client.get_connection("db"))

    result = Kit(connections={"db": CONNECTION}).call(run_task)
    assert result.state == "success"
    assert sum("result holds a secret" in entry.event for entry in result.logs) == warning_count


def test_dagwire_run_reports_that_the_stored_result_is_unmasked(script):
    arguments = script(DAG_SOURCE)[-1], "--conn", f"db={CONNECTION}"
    _, tasks = run_dag_as_json(*arguments)
    assert "stored unmasked" in tasks["get_dsn"]["warning"]
    assert "warning" not in tasks["get_host"]
    process = run_cli("run", *arguments)
    assert process.stdout.count("(secret stored unmasked)") == 1
    assert "hunter" not in process.stdout + process.stderr + repr(tasks)
