"""Tests of sensors in `poke` and `reschedule` mode."""

from datetime import timedelta

import pytest

from dagwire import FailTask, PokeReturnValue, SkipTask
from tests.support.in_process import add_seconds_to_now, make_task_body
from tests.support.peer import NOW

FAILURE_FLAGS = (None, "soft_fail", "silent_fail", "never_fail")
BACKOFF_OPTIONS = {"poke_interval": 10, "exponential_backoff": True}


def build_flag_options(flag):
    return {flag: True} if flag else {}


@pytest.mark.parametrize("flag", FAILURE_FLAGS)
@pytest.mark.parametrize(
    ("poke_results", "states"),
    [  # a state for each of FAILURE_FLAGS
        ([False, True], "success success success success"),
        ([False], "failed skipped failed failed"),
        ([ValueError(), True], "up_for_retry up_for_retry success skipped"),
        ([ValueError()], "up_for_retry up_for_retry failed skipped"),
        ([FailTask(), True], "failed skipped failed skipped"),
        ([SkipTask(), True], "skipped skipped skipped skipped"),
    ],
)
def test_poke_results_and_failure_flag_determine_the_state(task_runner, dag, poke_results, states, flag):
    assert (
        task_runner(dag.sensor(make_task_body(*poke_results), timeout=200, **build_flag_options(flag))()).state
        == states.split()[FAILURE_FLAGS.index(flag)]
    )


@pytest.mark.parametrize(
    ("poke_results", "value"),
    [([True], None), (["yes"], None), ([PokeReturnValue(False, "early"), PokeReturnValue(True, "file")], "file")],
)
def test_only_a_poke_return_value_is_stored(task_runner, dag, poke_results, value):
    assert task_runner(dag.sensor(make_task_body(*poke_results))()).result == value


@pytest.mark.parametrize(
    ("options", "expected_sleeps"),
    [
        ({}, [60, 60, 60, 60]),
        ({"poke_interval": timedelta(seconds=10), "max_wait": 5}, [10, 10, 10, 10]),
        (BACKOFF_OPTIONS, [10, 20, 40, 80]),  # the upper bounds of Airflow's jittered intervals
        (BACKOFF_OPTIONS | {"max_wait": timedelta(seconds=25)}, [10, 20, 25, 25]),
        (BACKOFF_OPTIONS | {"timeout": 33}, [10, 20, 3]),
        (BACKOFF_OPTIONS | {"timeout": 30.5}, [10, 20, 0.5]),
        ({"timeout": 0}, []),
    ],
)
def test_poke_intervals_depend_on_the_backoff_options(task_runner, dag, options, expected_sleeps):
    assert (
        task_runner(dag.sensor(make_task_body(False, False, False, False, True), **options)()).sleep_durations
        == expected_sleeps
    )


def test_sensor_timeout_defaults_to_the_deployment_setting(task_runner, dag, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SENSORS__DEFAULT_TIMEOUT", "120")
    task_run = task_runner(dag.sensor(make_task_body(False))())
    assert task_run.state == "failed"
    assert task_run.sleep_durations == [60, 60]
    assert "120 s" in task_run.kit.reason


def run_rescheduled_sensor(task_runner, dag, reschedule_count, elapsed_seconds, poke_result=False, **options):
    ref = dag.sensor(make_task_body(poke_result), **{"mode": "reschedule"} | options)()
    return task_runner(
        ref,
        task_reschedule_count=reschedule_count,
        first_task_reschedule_start_date=add_seconds_to_now(-elapsed_seconds),
    )


@pytest.mark.parametrize(
    ("options", "reschedule_count", "elapsed_seconds", "expected_delay"),
    [
        ({}, 0, 0, 60),
        ({}, 3, 180, 60),
        ({"timeout": 100}, 0, 500, 60),  # the timeout restarts with each try
        ({"timeout": 100}, 1, 70, 30),
        ({"timeout": 100}, 1, 99, 5),  # the minimum, so that the scheduler has recorded this process's exit
        (BACKOFF_OPTIONS, 0, 0, 10),
        (BACKOFF_OPTIONS, 3, 70, 80),
        (BACKOFF_OPTIONS | {"max_wait": 300}, 5000, 70, 300),
    ],
)
def test_reschedule_date_is_computed_from_interval_and_timeout(
    task_runner, dag, options, reschedule_count, elapsed_seconds, expected_delay
):
    task_run = run_rescheduled_sensor(task_runner, dag, reschedule_count, elapsed_seconds, **options)
    assert task_run.outcome == {
        "type": "RescheduleTask",
        "reschedule_date": add_seconds_to_now(expected_delay),
        "end_date": NOW,
    }
    assert task_run.sleep_durations == []


@pytest.mark.parametrize(
    ("poke_result", "flag", "state"),
    [(False, None, "failed"), (False, "soft_fail", "skipped"), (True, None, "success")],
)
def test_reschedule_mode_measures_the_timeout_from_the_first_poke(task_runner, dag, poke_result, flag, state):
    assert (
        run_rescheduled_sensor(task_runner, dag, 2, 101, poke_result, timeout=100, **build_flag_options(flag)).state
        == state
    )


def test_poke_mode_ignores_earlier_reschedules(task_runner, dag):
    assert run_rescheduled_sensor(
        task_runner, dag, 2, 500, mode="poke", timeout=30, **BACKOFF_OPTIONS
    ).sleep_durations == [
        10,
        20,
    ]


@pytest.mark.parametrize("flag", FAILURE_FLAGS)
@pytest.mark.parametrize(
    ("cause", "states"),
    [
        ("Trigger timeout", "failed skipped failed skipped"),
        ("Trigger failure", "up_for_retry skipped up_for_retry skipped"),
    ],
)
def test_state_after_a_trigger_failure_depends_on_the_failure_flag(task_runner, dag, cause, states, flag):
    task_run = task_runner(
        dag.sensor(make_task_body(True), **build_flag_options(flag))(), method="__fail__", saved={"error": cause}
    )
    assert task_run.state == states.split()[FAILURE_FLAGS.index(flag)]


def test_sensor_is_not_poked_after_its_trigger_fires(task_runner, dag):
    assert task_runner(dag.sensor(make_task_body(ValueError()))(), event="fired").result is None


@pytest.mark.parametrize(("local_mode", "expected_delay"), [("skip-waits", 0.05), ("1", 60)])
def test_local_run_includes_skipped_sleeps_in_the_elapsed_time(
    task_runner, dag, monkeypatch, local_mode, expected_delay
):
    monkeypatch.setenv("DAGWIRE_LOCAL", local_mode)
    task_run = task_runner(dag.sensor(make_task_body(False), timeout=150)())
    assert (task_run.state, task_run.sleep_durations[:2]) == ("failed", [expected_delay, expected_delay])
    assert len(task_run.sleep_durations) < 5
