"""Assertions on `Kit`, run by an interpreter that has both Airflow and dagwire installed."""

import asyncio
import logging
import os
import sys
from functools import partial

from dagwire import Dag, Param
from dagwire.testing import Kit

os.environ.update(AIRFLOW_VAR_COLOUR="of the real Airflow", AIRFLOW__CORE__PARALLELISM="77")
if sys.argv[1] == "top":
    import airflow.sdk.execution_time.context  # noqa: F401


def access_variables_and_connection():
    from airflow.sdk import BaseHook, Variable

    logging.getLogger("shop").info("Read")
    Variable.set("seen", "yes")
    Variable.delete("old")
    return [Variable.get("colour"), Variable.get("absent", "default"), BaseHook.get_connection("db").host]


for host in ("one", "other"):
    kit = Kit(variables={"colour": "teal", "old": "1"}, connections={"db": f"postgres://{host}"})
    result = kit.call(access_variables_and_connection)
    assert result.value == ["teal", "default", host]
    assert kit.variables == {"colour": "teal", "seen": "yes"}
    assert any("Read" in entry.event for entry in result.logs)

from airflow import exceptions, settings  # noqa: E402
from airflow.configuration import conf  # noqa: E402
from airflow.sdk import BaseNotifier, Variable, get_current_context, timezone  # noqa: E402

assert (Variable.get("colour"), conf.getint("core", "parallelism")) == ("of the real Airflow", 77)
assert settings.engine is not None
assert Kit().call(lambda: get_current_context()["ds"]).value == "2026-01-01"
# A lookup error differs from a missing Variable, so the default must not be returned.
assert Kit().call(lambda: Variable.get("keys", "default")).state == "failed"

notifications = []


class RecordingNotifier(BaseNotifier):
    template_fields = ("text",)
    text = "{{ task.task_id }} {{ ti.state }}: {{ exception }}"

    def notify(self, context):
        notifications.append((self.text, context["exception"]))


class CustomSkipException(exceptions.AirflowSkipException):
    pass


def raise_error(error):
    raise error


async def raise_skip_in_task_group():
    async def raise_skip_exception():
        raise CustomSkipException("no rows")

    async with asyncio.TaskGroup() as group:
        group.create_task(raise_skip_exception())


notifier = RecordingNotifier()
CALLBACKS = {
    "on_failure_callback": notifier,
    "on_skipped_callback": notifier,
    "on_retry_callback": lambda ctx: notifier(ctx),
}
for error, state in [
    (CustomSkipException("why"), "skipped"),
    (exceptions.AirflowFailException("why"), "failed"),
    (exceptions.AirflowSensorTimeout("why"), "failed"),
    (exceptions.AirflowTaskTerminated("why"), "failed"),
    (exceptions.AirflowTaskTimeout("why"), "up_for_retry"),
    (exceptions.AirflowException("why"), "up_for_retry"),
]:
    result = Kit().call(Dag("d").task(partial(raise_error, error), task_id="t", retries=1, **CALLBACKS))
    assert (result.state, result.error, notifications) == (state, error, [(f"t {state}: why", error)]), (
        result.logs,
        notifications,
    )
    notifications.clear()

task_with_param = Dag("d", params={"n": Param(1, type="integer")}).task(lambda: None, task_id="t", **CALLBACKS)
assert Kit(conf={"n": "x"}).call(task_with_param).state == "failed"
assert notifications.pop()[0].startswith("t failed: ")
assert Kit().call(raise_skip_in_task_group).state == "skipped"
assert (
    Kit().call(lambda: raise_error(exceptions.AirflowRescheduleException(timezone.utcnow()))).state
    == "up_for_reschedule"
)
sensor = Dag("d").sensor(lambda: raise_error(exceptions.AirflowFailException()), task_id="t", soft_fail=True)
assert Kit().call(sensor).state == "skipped"
