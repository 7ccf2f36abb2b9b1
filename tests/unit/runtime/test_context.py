"""Tests of task instance metadata in alerts, templates and log records.

tests/live/runtime/test_context.py compares the same metadata with a stock task.
"""

import json
from datetime import UTC, datetime, timedelta

import pytest

from dagwire import Asset, AssetAlias, Context, Dag, Trigger
from dagwire.host.log_format import format_record
from dagwire.testing import Kit
from tests.support.cli import run_cli
from tests.support.peer import NOW, build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

REGION_ID = "0195e0b2-0000-7000-8000-00000000000a"


def render_template(template, **kit_options):
    dag = Dag("d")
    return Kit(**kit_options).call(dag.task(lambda text: text, task_id="t")(template))


@pytest.mark.parametrize(
    ("ti", "url_suffix"),
    [
        ({"run_id": "a+b:c é", "map_index": None}, "a%2Bb%3Ac%20%C3%A9/tasks/t?try_number=1"),
        ({"region_id": "00000000-0000-0000-0000-000000000000", "try_number": 2}, "r/tasks/t?try_number=2"),
        (
            {"region_id": REGION_ID, "map_index": 3},
            f"r/tasks/t/mapped/3?region_id={REGION_ID}&region_index=3&try_number=1",
        ),
    ],
)
def test_log_url_identifies_the_current_try(run, ti, url_suffix):
    env = {"AIRFLOW__API__BASE_URL": "https://airflow.invalid/team/"}
    transcript = run("def run_task(ctx: Context): return ctx.ti.log_url", build_startup(ti=ti), env=env)
    assert transcript.result == f"https://airflow.invalid/team/dags/d/runs/{url_suffix}"


def test_start_date_and_expanded_ti_count_are_read_from_startup_details(run):
    source = "def run_task(ctx: Context): return [ctx.ti.start_date.isoformat(), ctx.expanded_ti_count]"
    assert run(source, build_startup(expanded_ti_count=4) | {"start_date": NOW}).result == [NOW.isoformat(), 4]


def test_log_records_identify_the_try_unless_the_task_overrides_a_field(run):
    source = SCRIPTS.log_with_run_id_override()
    transcript = run(source, build_startup(ti={"map_index": 2}))
    names = ("dag_id", "task_id", "run_id", "try_number", "map_index")
    assert [transcript.get_record("plain")[name] for name in names] == ["d", "t", "r", 1, 2]
    assert transcript.get_record("overridden")["run_id"] == "other"
    assert format_record(transcript.get_record("plain")) == "plain"


def test_kit_preserves_start_date_across_deferral_and_accepts_overrides():
    start_dates = []

    def defer_task(ctx: Context):
        start_dates.append(ctx.ti.start_date)
        ctx.defer(Trigger.after(timedelta(hours=1)), get_start_date)

    kit = Kit()
    kit.call(defer_task)
    assert kit.resume(None).value == start_dates[0].isoformat()
    assert datetime.now(UTC) - start_dates[0] < timedelta(minutes=5)
    template = "{{ ti.start_date | ds }} {{ expanded_ti_count }} {{ ti.log_url.partition('/tasks/')[2] }}"
    ti = {"start_date": NOW, "map_index": 1, "expanded_ti_count": 9}
    assert render_template(template, ti=ti).value == "2026-03-04 9 t/mapped/1?try_number=1"


def get_start_date(ctx: Context, event):
    return ctx.ti.start_date.isoformat()


def test_local_run_provides_inlet_events_and_expanded_ti_count(script):
    source = SCRIPTS.query_inlet_events()
    assert Kit().run_dag(script(source)[-1])["read_rows"].value == [{"odd": "0", "of": 3}, [0, 1, 2], [2, 1], [1]]


@pytest.mark.parametrize("asset", [Asset("other"), AssetAlias("rows"), Asset("rows", "s3://elsewhere/a"), "rows"])
def test_inlet_events_rejects_an_asset_that_is_not_an_inlet(asset):
    @Dag("d").task(inlets=[Asset("rows")])
    def count_events(ctx: Context):
        return len(ctx.inlet_events[asset])

    assert "is not an inlet of this task" in str(Kit().call(count_events()).error)


def test_template_xcom_pull_accepts_the_airflow_signature():
    template = "{{ ti.xcom_pull('a', 'd', 'k') }} {{ ti.xcom_pull(['a', 'b']) }} {{ ti.xcom_pull('b', map_indexes=[0], default=0) }}"
    assert render_template(template, xcoms={"a": [1], ("a", "k"): 2}).value == "2 [[1], None] [0]"


@pytest.mark.parametrize(
    ("macro", "module", "name"),
    [("yaml.dump(1)", "yaml", "pyyaml"), ("ds_format_locale(ds, '%Y-%m-%d', 'y')", "babel", "babel")],
)
def test_macro_error_reports_the_missing_library(run, macro, module, name):
    source = SCRIPTS.block_import(missing_name=module)
    assert run(source, build_startup(arguments={"text": "{{ ds }}"})).result == "2026-03-04"
    assert f'Add "{name}"' in run(source, build_startup(arguments={"text": "{{ macros." + macro + " }}"})).failure


@pytest.mark.parametrize("stored_value", [5, None])
def test_recording_with_a_single_xcom_pull_in_a_template_replays(script, tmp_path, stored_value):
    entry = script(SCRIPTS.pull_xcom_in_template(value=stored_value, template="{{ ti.xcom_pull('a') }}"))[-1]
    run_cli("run", entry, "--record", tmp_path / "r")
    (path,) = (tmp_path / "r").glob("d.t.*")
    recording = json.loads(path.read_text())
    slice_pull, *other_exchanges = recording["exchanges"]
    xcom_identifier = {name: slice_pull["request"][name] for name in ("key", "dag_id", "run_id", "task_id")}
    single_pull = {
        "request": {"type": "GetXCom", **xcom_identifier},
        "body": {"type": "XComResult", "key": "return_value", "value": stored_value},
        "error": None,
    }
    path.write_text(
        json.dumps(recording | {"exchanges": [single_pull, *([] if stored_value else [slice_pull]), *other_exchanges]})
    )
    Kit().replay(path, entry)
    with pytest.raises(AssertionError, match=r"recorded, but not sent.*GetXCom"):
        Kit().replay(path, script(SCRIPTS.pull_xcom_in_template(value=1, template="{{ ti.xcom_pull('b') }}"))[-1])
