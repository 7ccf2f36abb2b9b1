"""examples/shop and examples/analytics, on an Airflow that has neither dagwire nor any of their libraries."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from urllib.parse import parse_qsl, urlsplit

import pytest

from dagwire.pack.build import pack_entry_script
from harness.airflow import ROOT, wait_until
from harness.runs import Run
from tests.support.coordinators import STOCK_COORDINATOR

pytestmark = pytest.mark.parametrize("coordinator", [STOCK_COORDINATOR], indirect=True, scope="session")

SUCCESS_DAY, FAILURE_DAY = "2026-03-04", "2026-03-05"
TOKEN, WEBHOOK = "Bearer made-up-token", "T000/B000/made-up-hook"
PAGES = {
    "1": {"orders": [{"id": 1, "customer": "Zoë", "amount_cents": 1250}], "next_page": 2},
    "2": {"orders": [{"id": 2, "customer": None, "amount_cents": 800}], "next_page": None},
}


def handle_orders_request(request):
    query = dict(parse_qsl(urlsplit(request.path).query))
    if request.headers["Authorization"] != TOKEN:
        return 401, {}
    return PAGES[query["page"]] if query["day"] == SUCCESS_DAY else (503, {})


@pytest.fixture(scope="module")
def bucket_name(s3):
    return s3.create_bucket()


@pytest.fixture(scope="module")
def started_runs(airflow, postgres, s3, bucket_name, http_mock, tmp_path_factory):
    http_mock.routes["/v1/orders"] = handle_orders_request
    connections = {
        "shop_api": http_mock.connection | {"extra": {"Authorization": TOKEN}},
        "slack": {"conn_type": "http", "host": f"{http_mock.url}/services", "password": WEBHOOK},
        "lake": s3.connection,
        "warehouse": postgres.connection,
    }
    for name, fields in connections.items():
        body = fields | {"connection_id": name, "extra": json.dumps(fields.get("extra", {}))}
        airflow.api.send_request("POST", "/connections", body)
    database = tmp_path_factory.mktemp("dbt") / "analytics.duckdb"
    for key, value in {"lake_bucket": bucket_name, "analytics_database": str(database)}.items():
        airflow.api.send_request("POST", "/variables", {"key": key, "value": value})

    def pack_and_start_runs(name, dag_id, *days):
        pack_entry_script(ROOT / f"examples/{name}/{name}.py", airflow.dags / name)
        return {day or name: Run.trigger_dag(airflow, dag_id, logical_date=day and f"{day}T00:00:00Z") for day in days}

    with ThreadPoolExecutor() as threads:
        analytics = threads.submit(pack_and_start_runs, "analytics", "analytics", None)
        yield pack_and_start_runs("shop", "shop_orders", SUCCESS_DAY, FAILURE_DAY) | analytics.result()
    for name in ("shop", "analytics"):  # Airflow would hash them on each lookup of a stub's bundle
        (airflow.dags / name).unlink()


def test_orders_are_loaded_from_the_api_through_parquet_on_s3_into_postgres(started_runs, postgres, s3, bucket_name):
    run = started_runs[SUCCESS_DAY].wait_until_finished()
    assert run.get_task_states() == {"extract": "success", "load": "success"}, run.read_log("extract") + run.read_log(
        "load"
    )
    s3_object = s3.create_client().get_object(Bucket=bucket_name, Key=f"orders/day={SUCCESS_DAY}/orders.parquet")
    assert s3_object["Body"].read().startswith(b"PAR1")
    day = date.fromisoformat(SUCCESS_DAY)
    assert postgres.run_query("SELECT * FROM orders ORDER BY id") == [(day, 1, "Zoë", 1250), (day, 2, None, 800)]


def test_a_failure_is_posted_with_the_link_to_its_log(started_runs, http_mock):
    run = started_runs[FAILURE_DAY].wait_until_finished()
    assert run.get_task_states() == {"extract": "failed", "load": "upstream_failed"}

    def get_alerts():
        texts = (request.parse_json()["text"] for request in http_mock.get_requests(f"/services/{WEBHOOK}"))
        return [text for text in texts if run.run_id in text]

    (text,) = wait_until("the alert", get_alerts, 30)
    assert text.startswith(":red_circle: shop_orders.extract failed with HTTPStatusError. <http://")
    assert text.endswith(f"/dags/shop_orders/runs/{run.run_id}/tasks/extract?try_number=1|Log>")
    log = wait_until("the alert's log record", lambda: "/services/" in (log := run.read_log("extract")) and log, 30)
    assert "made-up" not in log


def test_dbt_builds_and_tests_each_model_in_a_separate_task(started_runs, airflow):
    run = started_runs["analytics"].wait_until_finished()
    edges = {
        task["task_id"]: task["downstream_task_ids"]
        for task in airflow.api.get_resource("/dags/analytics/tasks")["tasks"]
    }
    assert edges == {"raw_orders": ["stg_orders"], "stg_orders": ["customer_revenue"], "customer_revenue": []}
    assert run.state == "success", "\n".join(map(run.read_log, edges))
    assert run.get_xcom("customer_revenue") == {
        "customer_revenue": "success",
        "unique_customer_revenue_customer": "pass",
    }
