# ruff: noqa: F401, F403, F405 (the appended Dag uses these names)
from datetime import *
from zoneinfo import ZoneInfo

import pendulum
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import *


def f(x=0, y=0): ...
def adapt_decorator(decorator):
    return lambda fn, **options: decorator(**options)(fn)


stock_task, task, task_group = task, adapt_decorator(task), adapt_decorator(task_group)
task.branch, task.short_circuit, task.sensor = map(
    adapt_decorator, (stock_task.branch, stock_task.short_circuit, stock_task.sensor)
)
