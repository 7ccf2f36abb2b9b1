"""Client call costs in milliseconds per call, as CPU time and wall time. Each is the median of its rounds."""

import time
from statistics import median

from dagwire import Asset, Bundle, Client, Context, Dag

ROUNDS, COUNT = 10, 200
# The arguments of each call. A secret is sent only once, so each `mask_secret` call has a unique value.
ARGUMENTS = {
    "get_variable": ["k"],
    "set_variable": ["other", "v"],
    "delete_variable": ["other"],
    "get_connection": ["c"],
    "xcom_push": ["key", {"a": [1, 2]}],
    "xcom_pull": ["produce_value"],
    "xcom_delete": ["key"],
    "set_state": ["key", 1],
    "get_state": ["key"],
    "delete_state": ["key"],
    "get_asset_events": [Asset("a")],
    "set_dag_run_note": ["A note"],
}
NAMES = [*ARGUMENTS, *(name for name in vars(Client) if name[0] != "_" and name not in ARGUMENTS)]
dag = Dag("calls")


def iterate_timed_calls(client, costs):
    """Yield each method of `client` with its arguments, and record the cost of each method in `costs`."""
    samples = {name: [] for name in NAMES}
    # `mask_secret` runs last, since each registered secret adds to the cost of redacting a note.
    for name in sorted(NAMES * ROUNDS, key="mask_secret".__eq__):
        call, cpu, clock = getattr(client, name), time.process_time(), time.perf_counter()
        for number in range(COUNT):
            yield call, [f"secret-{clock}-{number}"] if name == "mask_secret" else ARGUMENTS.get(name, ())
        samples[name].append([time.process_time() - cpu, time.perf_counter() - clock])
    for name, rounds in samples.items():
        costs[name] = [median(values) * 1000 / COUNT for values in zip(*rounds, strict=True)]


@dag.task
def produce_value():
    return {"a": [1, 2]}


@dag.task
def time_blocking_calls(ctx: Context):
    for call, arguments in iterate_timed_calls(ctx.client, costs := {}):
        call(*arguments)
    return costs


@dag.task
async def time_awaited_calls(ctx: Context):
    for call, arguments in iterate_timed_calls(ctx.aclient, costs := {}):
        await call(*arguments)
    return costs


produce_value() >> time_blocking_calls() >> time_awaited_calls()
bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
