"""The workloads that a stock task can run too."""

import tempfile

from airflow.sdk import DAG, Asset, ObjectStoragePath, task
from airflow.sdk.log import mask_secret


def build_tall_frame(size, **_):
    import numpy
    import pandas

    random = numpy.random.default_rng(1)
    columns = {
        "id": numpy.arange(size),
        "price": random.random(size),
        "at": numpy.arange(size).astype("datetime64[ms]"),
    }
    return pandas.DataFrame({**columns, "name": [f"customer {number}" for number in random.integers(0, 10**6, size)]})


def build_wide_frame(size, **_):
    import pandas

    return pandas.DataFrame({f"c{number}": range(200) for number in range(size)})


def mask_secrets_and_log(size, log, **_):
    for number in range(size):
        mask_secret(f"made-up-{number * 7919:09x}")
    for number in range(1000):
        log.info("A line of the usual length, with no secret in it", number=number)


def write_log_records(size, log, **_):
    for number in range(size):
        log.info("A line of the usual length", number=number)


def set_and_get_state(size, task_state_store, **_):
    for number in range(size):
        task_state_store.set(f"key{number}", {"done": number})
        task_state_store.get(f"key{number}")


def write_storage_files(size, **_):
    with tempfile.TemporaryDirectory() as directory:
        for number in range(size):
            ObjectStoragePath(f"file://{directory}/{number}.json").write_text("{}")


def count_inlet_events(size, inlet_events, **_):
    return len(list(inlet_events[Asset("feed")].limit(size)))


for workload, function in {
    "frame_rows": build_tall_frame,
    "frame_columns": build_wide_frame,
    "secrets": mask_secrets_and_log,
    "log_records": write_log_records,
    "state_keys": set_and_get_state,
    "stored_files": write_storage_files,
    "inlet_events": count_inlet_events,
}.items():
    with DAG(f"stock_{workload}"):

        @task(inlets=[Asset("feed")], show_return_value_in_logs=False)
        def run_workload(name, **context):
            return globals()[name](context["dag_run"].conf["size"], log=context["task"].log, **context)

        result = run_workload(function.__name__)
        if workload.startswith("frame"):
            task(task_id="read")(lambda value: None)(result)
