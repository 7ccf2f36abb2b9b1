# /// script
# ///
"""Large XComs and a high volume of log records. stock_work.py is the stock equivalent."""

import time
from dataclasses import dataclass

from dagwire import Bundle, Context, Dag

COUNT = 100_000


@dataclass
class BenchmarkRow:
    id: int
    name: str
    amount: float


def record_peak_memory(ctx: Context) -> None:
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    ctx.client.set_variable(f"peak_{ctx.ti.run_id}_{ctx.ti.task_id}", peak)


def push_plain_rows() -> list[dict[str, object]]:
    return [{"id": number, "name": f"row {number}", "amount": number / 2} for number in range(COUNT)]


def pull_plain_rows(rows):
    assert len(rows) == COUNT


def push_typed_rows() -> list[BenchmarkRow]:
    return [BenchmarkRow(number, f"row {number}", number / 2) for number in range(COUNT)]


def pull_typed_rows(rows: list[BenchmarkRow]) -> None:
    assert rows[-1].id == COUNT - 1


def write_log_records(ctx: Context, count: int) -> float:
    start = time.perf_counter()
    for number in range(count):
        ctx.log.info("A record", number=number)
    return (time.perf_counter() - start) * 1000


bundle = Bundle()
dag_options = {"default_args": {"on_success_callback": record_peak_memory}}
for name, push, pull in (("plain", push_plain_rows, pull_plain_rows), ("typed", push_typed_rows, pull_typed_rows)):
    dag = Dag(f"native_{name}", **dag_options)
    dag.task(pull, task_id="pull")(dag.task(push, task_id="push")())
    bundle.register(dag)
for dag_id, count in (("native_logs", COUNT), ("native_few_logs", 1000)):
    dag = Dag(dag_id, **dag_options)
    dag.task(write_log_records, task_id="write_log_records")(count)
    bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
