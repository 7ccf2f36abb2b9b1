import asyncio
import importlib.util
import logging
import os
import threading
import time
from dataclasses import dataclass
from datetime import date, timedelta

import pytest

from dagwire import Context, Dag, SkipTask, TaskCancelled, TaskHandler, Trigger, UsageError, get_client
from dagwire.testing import Kit
from harness.airflow import ROOT
from tests.support.cli import run_cli
from tests.support.fixtures import FIXTURE_NAMES
from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@dataclass
class DatedRow:
    day: date


dag = Dag("d", params={"region": "eu"}, default_args={"retries": 1})


@dag.task
def extract_row(ctx: Context, rows: list[DatedRow], note: str) -> tuple[DatedRow, str]:
    ctx.client.xcom_push("host", ctx.client.get_connection("db").host)
    get_client().set_variable("seen", ctx.client.get_variable("limit"))
    ctx.log.warning("Extracting", password=ctx.client.get_connection("db").password, region=ctx.params["region"])
    logging.getLogger("library").info("By logging")
    return rows[0], note


extract_row(dag.empty("upstream").output, "on {{ ds }}")


def add_offset_to_event_day(ctx: Context, event: date, extra: int):
    return event.day + extra


def test_a_call_uses_the_wire_encoding_and_records_xcoms_logs_and_variables(dagwire_kit):
    dagwire_kit.variables["limit"] = 5
    dagwire_kit.connections["db"] = "postgres://me:hunter22@host"
    result = dagwire_kit.call(extract_row, [{"day": "2026-01-02"}])
    assert result.value == ({"day": date(2026, 1, 2)}, "on 2026-01-01")
    assert result.xcoms["host"] == "host"
    assert [(record.level, record.event, record.fields) for record in result.logs] == [
        ("warning", "Extracting", {"password": "***", "region": "eu"}),
        ("info", "By logging", {}),
    ]
    assert dagwire_kit.variables["seen"] == "5"
    assert "AIRFLOW_CTX_DAG_ID" not in os.environ


def test_omitted_arguments_are_read_from_upstream_xcoms():
    kit = Kit(
        xcoms={"upstream": [DatedRow(date(2026, 3, 4))]},
        variables={"limit": "1"},
        connections={"db": {"conn_type": "x"}},
    )
    assert kit.call(extract_row).value[0] == {"day": date(2026, 3, 4)}


def test_failures_skips_and_unserializable_results_are_reported_as_task_states():
    def raise_skip():
        raise SkipTask

    assert [Kit(ti={"try_number": number}).call(extract_row, [], "").state for number in (1, 2)] == [
        "up_for_retry",
        "failed",
    ]
    assert Kit().call(raise_skip).state == "skipped"
    with pytest.raises(AssertionError, match="is nan"):
        Kit().call(lambda: float("nan")).value


def test_a_blocking_task_can_be_cancelled_or_time_out():
    kit = Kit()

    def sleep_until_cancelled(ctx: Context):
        try:
            threading.Thread(target=kit.cancel).start()
            time.sleep(600)
        finally:
            ctx.client.xcom_push("cleaned", ctx.cancelled)

    result = kit.call(sleep_until_cancelled)
    assert isinstance(result.error, TaskCancelled)
    assert result.xcoms == {"cleaned": True}
    assert "timed out" in kit.call(TaskHandler("d", "t", lambda: time.sleep(600), execution_timeout=0.1)).reason


async def test_coroutine_runs_on_the_callers_event_loop_and_can_be_cancelled(dagwire_kit):
    started = asyncio.Event()

    async def await_cancellation(ctx: Context):
        try:
            started.set()
            await asyncio.sleep(600)
        finally:
            await ctx.aclient.xcom_push("cleaned", True)

    call = asyncio.create_task(dagwire_kit.acall(await_cancellation))
    await started.wait()
    dagwire_kit.cancel()
    assert (await call).state == "failed"
    assert (await call).xcoms == {"cleaned": True}
    assert (await dagwire_kit.acall(lambda x: x + 1, 1)).value == 2
    assert isinstance(dagwire_kit.call(await_cancellation).error, UsageError)


def test_a_deferred_task_is_resumed_with_any_event(dagwire_kit):
    def defer_task(ctx: Context):
        ctx.defer(
            Trigger("some.provider.Trigger", {"key": "k"}, timeout=timedelta(hours=1)),
            add_offset_to_event_day,
            extra=10,
        )

    assert dagwire_kit.call(defer_task).trigger == "some.provider.Trigger"
    assert dagwire_kit.resume("2026-01-02").value == 12


async def test_a_dag_runs_from_sync_and_async_code():
    kit = Kit(conf={"rows": 2})
    for run in (
        kit.run_dag(ROOT / "examples/etl/etl.py", "etl"),
        await kit.arun_dag(ROOT / "examples/etl/etl.py", "etl"),
    ):
        assert run.state == "success"
        assert run.states["bulk"] == "skipped"
        assert run.values["small"] == 1.5
        assert run.values["staging.check[1]"] is True
        assert run["stop"].logs[-1].event == "Stopping cluster-1"
        assert run.triggered[0].values == {"publish": "The total is 1.5"}


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_recorded_airflow_message_exchange_replays(name):
    Kit().replay(ROOT / f"fixtures/{name}.json", ROOT / "fixtures/bundle.py")


def test_a_recording_masks_secrets_and_its_replay_detects_a_change(script, tmp_path):
    source = "def run_task(ctx: Context): return [ctx.client.get_connection('db').extra_dejson, RESULT]"
    entry = script(source.replace("RESULT", "1"))[-1]
    run_cli(
        "run", entry, "--task", "t", "--conn", "db=http://u:hunter22@h?token=t0ken-1&a=b", "--record", tmp_path / "r"
    )
    (recording,) = (tmp_path / "r").iterdir()
    assert "hunter22" not in recording.read_text()
    assert "t0ken" not in recording.read_text()
    Kit().replay(recording, entry)
    with pytest.raises(AssertionError, match="sent, but not recorded"):
        Kit().replay(recording, script(source.replace("RESULT", "2"))[-1])


def test_mapped_task_fetches_only_the_required_xcoms(run):
    source = SCRIPTS.define_mapped_dag()
    replies = {
        "GetXComSequenceItem": lambda request: {"type": "XComSequenceIndexResult", "root": request["offset"]},
        "GetXComSequenceSlice": {"type": "XComSequenceSliceResult", "root": list(range(1000))},
    }
    mapped_transcript, total_transcript = (
        run(source, build_startup("second", ti={"map_index": 7}), replies),
        run(source, build_startup("total"), replies),
    )
    assert (mapped_transcript.result, total_transcript.result) == (7, 499_500)
    assert len(mapped_transcript.requests) == len(total_transcript.requests) == 3


def test_the_kits_variables_and_connections_override_the_environment(monkeypatch):
    for name, value in {"VAR_K": "shell", "CONN_DB": "x://shell", "VAR_OTHER": "shell"}.items():
        monkeypatch.setenv(f"AIRFLOW_{name}", value)

    def read_settings(ctx: Context):
        return [ctx.client.get_variable("k"), ctx.client.get_connection("db").host, ctx.client.get_variable("other")]

    assert Kit(variables={"k": "kit"}, connections={"db": "x://kit"}).call(read_settings).value == [
        "kit",
        "kit",
        "shell",
    ]


def test_run_dag_rejects_a_bundle_that_its_script_does_not_serve(tmp_path):
    (tmp_path / "app.py").write_text(SCRIPTS.define_bundle_factory())
    spec = importlib.util.spec_from_file_location("app", tmp_path / "app.py")
    spec.loader.exec_module(app := importlib.util.module_from_spec(spec))
    assert Kit().run_dag(app.bundle).values == {"t": 1}
    with pytest.raises(UsageError, match="the one Bundle that a script makes"):
        Kit().run_dag(app.make_bundle(42))
