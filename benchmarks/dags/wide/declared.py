from airflow.sdk import DAG, Asset, task

# The names of the producer and the consumer of each workload in app.py.
HANDLER_NAMES = {
    "frame_rows": ("build_tall_frame", "read_frame"),
    "frame_columns": ("build_wide_frame", "read_frame"),
    "polars_rows": ("build_polars_frame", "read_frame"),
    "arrow_rows": ("build_arrow_table", "read_table"),
    "small_frames": ("build_small_frames", "read_frames"),
    "array_items": ("generate_random_array", "read_array"),
    "raw_bytes": ("generate_random_bytes", "read_bytes"),
    "secrets": ("mask_secrets_and_log", None),
    "log_records": ("write_log_records", None),
    "state_keys": ("set_and_get_state", None),
    "stored_files": ("write_storage_files", None),
    "inlet_events": ("count_inlet_events", None),
}

for workload, (producer_name, consumer_name) in HANDLER_NAMES.items():
    with DAG(f"operator_{workload}"):

        def produce_value(): ...
        def read_value(value): ...

        produce_value.__name__, read_value.__name__ = producer_name, consumer_name or ""
        result = task.dagwire(produce_value, bundle="wide", inlets=[Asset("feed")])()
        if consumer_name:
            task.dagwire(read_value, bundle="wide")(result)
