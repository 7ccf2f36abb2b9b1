"""The context of a try in alerts, templates and log records, compared with an equivalent stock task."""

import json
import re
from datetime import datetime

import pytest

IMPLEMENTATIONS = ("ours", "stock")
RUNS = {f"{implementation}_context": {"logical_date": "2026-03-04T05:06:07Z"} for implementation in IMPLEMENTATIONS}
UUID = r"[0-9a-f-]{36}"


@pytest.fixture
def paired_runs(finished_run):
    return [finished_run(f"{implementation}_context") for implementation in IMPLEMENTATIONS]


def test_templates_render_as_in_a_stock_task(paired_runs):
    dagwire_values, stock_values = (run.get_xcom("rendered") for run in paired_runs)
    assert dagwire_values == stock_values, paired_runs[0].read_log("rendered")
    assert dagwire_values[1] == "[0, 1] 3 [[7], 0, 1, None]"
    assert dagwire_values[6].startswith("mercredi 4 mars")


@pytest.mark.parametrize(("task", "index", "count"), [("many", 1, 2), ("once.inside", -1, None)])
def test_the_context_has_the_log_url_start_date_and_mapped_instance_count(paired_runs, task, index, count):
    links = []
    for run in paired_runs:
        (record,) = (
            item for item in run.read_log_records(task) if "Here: " in item["event"] and item["map_index"] == index
        )
        link, start, instance_count = json.loads(record["event"].removeprefix("Here: "))
        run_start_date = datetime.fromisoformat(run.api.get_resource(run.path)["start_date"])
        assert instance_count == count
        assert run_start_date < datetime.fromisoformat(start) < datetime.fromisoformat(record["timestamp"])
        assert [record[name] for name in ("dag_id", "task_id", "run_id", "try_number")] == [
            run.dag_id,
            task,
            run.run_id,
            1,
        ]
        assert re.fullmatch(UUID, record["ti_id"])
        links.append(re.sub(UUID, "REGION", link.replace(run.dag_id, "DAG").replace(run.run_id, "RUN")))
    assert links[0] == links[1]
    assert f"/dags/DAG/runs/RUN/tasks/{task}" in links[0]
