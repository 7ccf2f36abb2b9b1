"""The stock equivalent of work.py."""

import time

import structlog
from airflow.sdk import DAG, Variable, task
from stock_rows import StockRow

COUNT = 100_000


def record_peak_memory(context):
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    Variable.set(f"peak_{context['run_id']}_{context['ti'].task_id}", str(peak))


def pull_rows(rows):
    assert len(rows) == COUNT


dag_options = {"default_args": {"on_success_callback": record_peak_memory}}
# By default a stock task also logs its return value.
for name, row_type, logs_result in (
    ("plain", dict, True),
    ("typed", StockRow, True),
    ("quiet_plain", dict, False),
    ("quiet_typed", StockRow, False),
):
    with DAG(f"stock_{name}", **dag_options):

        @task(task_id="push", show_return_value_in_logs=logs_result)
        def push_rows(row_type=row_type):
            return [row_type(id=number, name=f"row {number}", amount=number / 2) for number in range(COUNT)]

        task(pull_rows, task_id="pull")(push_rows())

with DAG("stock_logs", **dag_options):

    @task
    def write_log_records():
        log, start = structlog.get_logger("task"), time.perf_counter()
        for number in range(COUNT):
            log.info("A record", number=number)
        return (time.perf_counter() - start) * 1000

    write_log_records()
