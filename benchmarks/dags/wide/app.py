# /// script
# dependencies = ["pandas==3.1.2", "polars==2.2.0", "pyarrow==27.0.0", "universal-pathlib"]
# ///
"""Workloads, each a producer task that reads `size` from the run's conf and an optional consumer of its result."""

import tempfile

import numpy
import pandas
import pyarrow

from dagwire import Asset, Bundle, Context, Dag, TaskHandler, storage_path

FEED = Asset("feed")


def generate_columns(size):
    random = numpy.random.default_rng(1)
    return {
        "id": numpy.arange(size),
        "price": random.random(size),
        "name": [f"customer {number}" for number in random.integers(0, 10**6, size)],
        "at": numpy.arange(size).astype("datetime64[ms]"),
    }


def build_tall_frame(ctx: Context):
    return pandas.DataFrame(generate_columns(ctx.dag_run.conf["size"]))


def build_wide_frame(ctx: Context):
    return pandas.DataFrame({f"c{number}": range(200) for number in range(ctx.dag_run.conf["size"])})


def build_polars_frame(ctx: Context):
    import polars

    return polars.DataFrame(generate_columns(ctx.dag_run.conf["size"]))


def build_arrow_table(ctx: Context):
    return pyarrow.table(generate_columns(ctx.dag_run.conf["size"]))


def build_small_frames(ctx: Context):
    return [pandas.DataFrame(generate_columns(20)) for _ in range(ctx.dag_run.conf["size"])]


def generate_random_array(ctx: Context):
    return numpy.random.default_rng(1).random(ctx.dag_run.conf["size"], "float32")


def generate_random_bytes(ctx: Context):
    return numpy.random.default_rng(1).bytes(ctx.dag_run.conf["size"])


def mask_secrets_and_log(ctx: Context):
    for number in range(ctx.dag_run.conf["size"]):
        ctx.client.mask_secret(f"made-up-{number * 7919:09x}")
    for number in range(1000):
        ctx.log.info("A line of the usual length, with no secret in it", number=number)


def write_log_records(ctx: Context):
    for number in range(ctx.dag_run.conf["size"]):
        ctx.log.info("A line of the usual length", number=number)


def set_and_get_state(ctx: Context):
    for number in range(ctx.dag_run.conf["size"]):
        ctx.client.set_state(f"key{number}", {"done": number})
        ctx.client.get_state(f"key{number}")


def write_storage_files(ctx: Context):
    with tempfile.TemporaryDirectory() as directory:
        for number in range(ctx.dag_run.conf["size"]):
            storage_path(f"file://{directory}/{number}.json").write_text("{}")


def count_inlet_events(ctx: Context):
    return len(list(ctx.inlet_events[FEED].limit(ctx.dag_run.conf["size"])))


def read_frame(value: pandas.DataFrame): ...
def read_table(value: pyarrow.Table): ...
def read_frames(value: list[pandas.DataFrame]): ...
def read_array(value: numpy.ndarray): ...
def read_bytes(value: bytes): ...


# The producer and the consumer of each workload.
WORKLOADS = {
    "frame_rows": (build_tall_frame, read_frame),
    "frame_columns": (build_wide_frame, read_frame),
    "polars_rows": (build_polars_frame, read_frame),
    "arrow_rows": (build_arrow_table, read_table),
    "small_frames": (build_small_frames, read_frames),
    "array_items": (generate_random_array, read_array),
    "raw_bytes": (generate_random_bytes, read_bytes),
    "secrets": (mask_secrets_and_log, None),
    "log_records": (write_log_records, None),
    "state_keys": (set_and_get_state, None),
    "stored_files": (write_storage_files, None),
    "inlet_events": (count_inlet_events, None),
}
bundle = Bundle()
for workload, (producer, consumer) in WORKLOADS.items():
    dag = Dag(f"native_{workload}")
    result = dag.task(producer, inlets=[FEED])()
    if consumer:
        dag.task(consumer)(result)
    bundle.register(dag)
handlers = {fn.__name__: fn for functions in WORKLOADS.values() for fn in functions if fn}
bundle.register(*(TaskHandler("*", name, fn) for name, fn in handlers.items()))
if __name__ == "__main__":
    bundle.serve()
