from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pendulum
from airflow.sdk import DAG, task

VALUES = {
    "aware": datetime(2026, 1, 2, 3, 4, 5, 678901, UTC),
    "offset": datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=-3))),
    "zoned": pendulum.datetime(2026, 7, 1, tz="Europe/Paris"),
    "date": date(2026, 1, 2),
    "timedelta": timedelta(days=1, microseconds=5),
    "decimal": Decimal("1.10"),
    "uuid": UUID(int=7),
    "tuple": (1, ("a",)),
    "set": {1, 2},
}

with DAG("interop"):

    @task(task_id="produce")
    def return_values():
        return VALUES

    @task.stub(task_id="echo", queue="dagwire")
    def echo_values(values) -> dict: ...

    @task(task_id="check")
    def check_values(values, decimal_value):
        assert values == VALUES and decimal_value == VALUES["decimal"]
        assert values["zoned"].utcoffset() == timedelta(hours=2)

    @task.stub(task_id="by_field", queue="dagwire")
    def bind_by_field(price: str, StartDay: str): ...

    @task(task_id="each")
    def format_item(item):
        return f"<{item}>"

    @task.stub(task_id="wrong_type", queue="dagwire")
    def pass_wrong_type(count): ...

    @task.stub(task_id="no_handler", queue="dagwire")
    def call_missing_handler(): ...

    @task.stub(task_id="long_list", queue="dagwire")
    def return_long_list(): ...

    echoed = echo_values(return_values())
    check_values(echoed, echoed["decimal"])
    format_item.expand(item=bind_by_field("1.25", "2026-01-02"))
    pass_wrong_type("three"), call_missing_handler(), return_long_list()

with DAG("unloadable"):
    task.stub(queue="dagwire", task_id="stub")(echo_values.function)(1)

with DAG("impatient"):

    @task.stub(task_id="slow", queue="dagwire")
    def exceed_timeout(): ...

    exceed_timeout()
