"""Sensors: tasks that poll a condition, in one process or across rescheduled ones."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

from dagwire import clock
from dagwire.authoring.config import TaskConfig, build_settings_field
from dagwire.authoring.kinds.base import Kind, TaskServices, TaskSuspension
from dagwire.authoring.options import Duration, NamedTaskOptions
from dagwire.authoring.task_types import PokeReturnValue
from dagwire.errors import FailTask, SkipTask, TaskCancelled, TaskError, TriggerTimeout, describe_exception
from dagwire.protocol.outcomes import RescheduleTask


class SensorOptions(NamedTaskOptions, total=False):
    """The options of `sensor`."""

    #: Between calls, `"poke"` sleeps in the worker, and `"reschedule"` frees it.
    mode: Literal["poke", "reschedule"]
    #: The interval between two calls.
    poke_interval: Duration
    #: The maximum total wait, after which the sensor fails with no retry.
    timeout: Duration
    #: Skips the sensor, instead of failing it, on a timeout or `FailTask`.
    soft_fail: bool
    #: Logs the function's errors, except `FailTask`, and calls it again.
    silent_fail: bool
    #: Skips the sensor when its function raises an error.
    never_fail: bool
    #: Doubles the interval after each call.
    exponential_backoff: bool
    #: The maximum interval between two calls.
    max_wait: Duration | None


class SensorConfig(TaskConfig, frozen=True, kw_only=True):
    mode: str = "poke"
    poke_interval: float = 60
    timeout: float = build_settings_field(lambda deployment: deployment.sensor_timeout)
    soft_fail: bool = False
    silent_fail: bool = False
    never_fail: bool = False
    exponential_backoff: bool = False
    max_wait: float | None = None

    @property
    def is_soft(self) -> bool:
        return self.soft_fail or self.never_fail

    @property
    def is_reschedule_mode(self) -> bool:
        return self.mode == "reschedule"


def _run_sensor(services: TaskServices[SensorConfig]) -> Any:
    try:
        poke = services.bind_body(default_resume_result=True)
    except TaskError as error:  # the trigger of a deferral failed
        if services.config.is_soft:
            raise SkipTask(describe_exception(error)) from error
        if isinstance(error, TriggerTimeout):
            raise FailTask(f"the sensor timed out: {error}") from None
        raise
    return _poll_condition(services, poke)


def _poll_condition(services: TaskServices[SensorConfig], poke: Callable[[], Any]) -> Any:
    config, run_context = services.config, services.details.ti_context
    poke_count = (run_context.task_reschedule_count or 0) if config.is_reschedule_mode else 0
    start_time = (run_context.first_task_reschedule_start_date if poke_count else None) or clock.get_utc_now()
    while not (result := _call_poke_function(services, poke)):
        now = clock.get_utc_now()
        remaining_seconds = config.timeout - (now - start_time).total_seconds()
        if remaining_seconds <= 0:
            exception_type = SkipTask if config.soft_fail else FailTask  # never_fail covers only the function
            raise exception_type(f"the sensor timed out: its condition was not met within {config.timeout:g} s")
        # Airflow fails a task whose reschedule date arrives before the scheduler records the process's exit.
        max_delay = max(remaining_seconds, 5) if config.is_reschedule_mode else remaining_seconds
        delay = min(_compute_poke_delay(config, poke_count), max_delay)
        poke_count += 1
        if config.is_reschedule_mode:
            services.write_log(logging.INFO, f"Not yet; asking again in {delay:g} s, with the worker free until then")
            raise TaskSuspension(RescheduleTask(now + timedelta(seconds=delay), now))
        start_time -= timedelta(seconds=delay - services.sleep(delay))  # a shortened sleep counts in full
    return result.xcom_value if isinstance(result, PokeReturnValue) else None


def _call_poke_function(services: TaskServices[SensorConfig], poke: Callable[[], Any]) -> Any:
    config = services.config
    try:
        return poke()
    except TaskCancelled:
        if config.is_soft:
            services.skip_if_timed_out()
        raise
    except SkipTask:
        raise
    except Exception as error:
        is_final = isinstance(error, FailTask)
        if config.silent_fail and not is_final:
            message = f"The sensor failed, and will be asked again: {describe_exception(error)}"
            services.write_log(logging.ERROR, message, error)
            return False
        if config.is_soft if is_final else config.never_fail:
            raise SkipTask(describe_exception(error)) from error
        raise


def _compute_poke_delay(config: SensorConfig, poke_count: int) -> float:
    if not config.exponential_backoff:
        return config.poke_interval
    return min(config.poke_interval * 2.0 ** min(poke_count, 40), config.max_wait or float("inf"))


SENSOR = Kind(
    get_options_type=lambda: SensorOptions,
    config_type=SensorConfig,
    airflow_fields={"task_type": "DagwireSensor", "_operator_name": "@task.sensor", "_is_sensor": True},
    run=_run_sensor,
    serialize_extra_fields=lambda config: {"reschedule": True} if config.is_reschedule_mode else {},
)
