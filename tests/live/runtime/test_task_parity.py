"""Each feature compared with its stock equivalent, on one live Airflow."""

import pytest

from harness.airflow import wait_until
from harness.api import ApiError
from harness.runs import Run
from tests.support.coordinators import DAGWIRE_COORDINATOR

pytestmark = pytest.mark.long_under(DAGWIRE_COORDINATOR)

LOGICAL_DATE_OPTIONS = {"logical_date": "2026-03-04T05:06:07Z"}
RUN_OPTIONS = {name: {} for name in ("human", "loops", "mapping", "groups", "retries", "producer")}
RUN_OPTIONS |= {
    "values": {"conf": {"n": 5, "note": "{{ conf is data }}"}, **LOGICAL_DATE_OPTIONS},
    "waiting": LOGICAL_DATE_OPTIONS,
}
IMPLEMENTATIONS = ("ours", "stock")
RUNS = {
    f"{implementation}_{name}": options for name, options in RUN_OPTIONS.items() for implementation in IMPLEMENTATIONS
}


def prepare_airflow(airflow):
    airflow.api.send_request(
        "POST", "/connections", {"connection_id": "shop", "conn_type": "http", "host": "shop.test"}
    )
    for key, value in {"colour": "{{ red }}", "sizes": '{"small": 1}'}.items():
        airflow.api.send_request("POST", "/variables", {"key": key, "value": value})


def get_final_states(run):
    tasks = sorted(
        (instance["task_id"], instance["map_index"], instance["state"], instance["try_number"])
        for instance in run.get_task_instances()
    )
    return run.state, [task for task in tasks if task[0] != "stub"]


def get_xcoms(run):
    return {name: value for name, value in run.get_xcoms().items() if name[0] != "stub"}


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("mapping", "after_none", [[], None]),
        ("groups", "gathered", [[[[1, None], None], [None, [2, None]]], None]),
        ("values", "picked", [{"nested": [1]}, "{{ data, not a template }}"]),
        ("waiting", "reschedule", 3),
        ("retries", "remembers", [{"by_try": 1}, "gone"]),
    ],
)
def test_states_and_xcoms_equal_those_of_stock_tasks(finished_run, name, task, expected):
    dagwire_run, stock_run = (finished_run(f"{implementation}_{name}") for implementation in IMPLEMENTATIONS)
    assert get_final_states(dagwire_run) == get_final_states(stock_run)
    assert get_xcoms(dagwire_run) == get_xcoms(stock_run)
    assert dagwire_run.get_xcom(task) == expected


def test_map_index_template_sets_the_rendered_map_index(finished_run):
    labels = [
        instance["rendered_map_index"]
        for instance in finished_run("ours_mapping").get_task_instances()
        if instance["task_id"] == "unless_two"
    ]
    assert sorted(labels) == ["item 1", "item 2", "item 3"]


def test_templates_render_for_a_handler_and_are_stored_as_rendered_fields(finished_run):
    dagwire_run = finished_run("ours_values")
    assert finished_run("stock_values").get_xcom("stub")[0] == dagwire_run.get_xcom("rendered")[0][0]
    assert (
        dagwire_run.wait_for_task("rendered", "success")["rendered_fields"]["x"] == dagwire_run.get_xcom("rendered")[0]
    )
    assert "'no_such_name' is undefined" in dagwire_run.read_log("unknown_name")


def test_api_exposes_and_enforces_the_param_schema(finished_run, airflow):
    assert airflow.api.get_resource("/dags/ours_values/details")["params"]["n"]["schema"] == {
        "type": "integer",
        "maximum": 9,
    }
    with pytest.raises(ApiError, match="maximum"):
        Run.trigger_dag(airflow, "ours_values", {"n": 10})


def test_loops_run_the_same_iterations(finished_run):
    dagwire_run, stock_run = (finished_run(f"{implementation}_loops") for implementation in IMPLEMENTATIONS)
    assert get_final_states(dagwire_run) == get_final_states(stock_run)
    assert dagwire_run.get_xcom("passes") == stock_run.get_xcom("passes") == [[1, 3, 6], None]
    assert dagwire_run.get_task_states()["endless.__loop_gate"] == "failed"


def test_callbacks_run_on_the_same_events(finished_run, airflow):
    def get_completed_callbacks(implementation):
        keys = (variable["key"] for variable in airflow.api.fetch_all_pages("/variables", "variables"))
        callbacks = sorted(key.partition(".")[2] for key in keys if key.startswith(f"{implementation}_retries."))
        return callbacks if "asks.1.success" in callbacks else None

    dagwire_callbacks, stock_callbacks = (
        wait_until("the last callback", lambda implementation=implementation: get_completed_callbacks(implementation))
        for implementation in IMPLEMENTATIONS
    )
    assert dagwire_callbacks == stock_callbacks
    assert {"remembers.1.retry", "gives_up.1.failure", "skips.1.skipped", "echo.1.second"} < set(dagwire_callbacks)
    assert "a broken callback" in finished_run("ours_retries").read_log("echo")
    assert airflow.api.get_resource(finished_run("ours_retries").path)["note"] == "noted"


def test_human_input_tasks_support_approval_rejection_choices_and_forms(finished_run, airflow):
    answers = {"approved": (["Approve"], {}), "rejected": (["Reject"], {}), "choice": (["a", "c"], {"amount": 5})}
    for implementation in IMPLEMENTATIONS:
        (dag_run,) = airflow.api.get_resource(f"/dags/{implementation}_human/dagRuns")["dag_runs"]
        run = Run(airflow, f"{implementation}_human", dag_run["dag_run_id"])
        for task_id, (chosen_options, params_input) in answers.items():
            run.wait_for_task(task_id, "awaiting_input")
            answer = {"chosen_options": chosen_options, "params_input": params_input}
            airflow.api.send_request("PATCH", f"{run.path}/taskInstances/{task_id}/-1/hitlDetails", answer)

    def get_xcoms_without_timestamps(run):
        return {
            name: value | {"responded_at": None} if isinstance(value, dict) else value
            for name, value in get_xcoms(run).items()
        }

    dagwire_run, stock_run = (finished_run(f"{implementation}_human") for implementation in IMPLEMENTATIONS)
    assert get_final_states(dagwire_run) == get_final_states(stock_run)
    assert get_xcoms_without_timestamps(dagwire_run) == get_xcoms_without_timestamps(stock_run)
    assert dagwire_run.get_task_states()["after_rejected"] == "skipped"
    assert dagwire_run.get_xcom("echo") == [{"amount": 5}, None]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_dagwire_and_stock_producers_trigger_a_consumer(finished_run, airflow, implementation):
    (dag_run,) = wait_until(
        "the asset-triggered run",
        lambda: airflow.api.get_resource(f"/dags/{implementation}_consumer/dagRuns")["dag_runs"],
    )
    events, past_events, watermark = (
        Run(airflow, f"{implementation}_consumer", dag_run["dag_run_id"]).wait_until_finished().get_xcom("consume")
    )
    assert events == {"ours": [{"rows": 3}], "stock": [{"rows": 4}], "by_handler": [{}]}
    assert past_events == [[{"rows": 3}], [{"late": True}]]
    assert watermark == 3
