"""Tasks under Airflow's coordinator, where each starts a new interpreter."""

from benchmarks.connections import compare_connection_reads
from benchmarks.foreign import add_floor, add_typescript_handler
from benchmarks.live import ensure_airflow, run_dag_to_success, sample_dags, time_dags
from benchmarks.report import print_ratio, print_samples
from benchmarks.workloads import STOCK, add_workload

NATIVE, HANDLER, TYPESCRIPT = "dagwire native", "dagwire handler", "TypeScript SDK"
ASYNC, LOGGING, FLOOR = "dagwire async def", "dagwire with ctx.log", "bare sockets, the floor"
STOCK_VALUES, NATIVE_VALUES = "stock, argument and result", "dagwire, argument and result"
VALUE_DAG_IDS = {STOCK_VALUES: "stock_values", NATIVE_VALUES: "native_values"}
DAG_IDS = {NATIVE: "native", HANDLER: "stub", ASYNC: "native_async", LOGGING: "native_log", FLOOR: "floor"}


def main() -> None:
    airflow = ensure_airflow("noop", "stock_noop")
    dag_ids = add_workload(airflow, "noop", [STOCK]) | DAG_IDS | VALUE_DAG_IDS
    add_floor(airflow)
    if node_version := add_typescript_handler(airflow):
        dag_ids[TYPESCRIPT] = "typescript"
    print(f"Node.js {node_version}" if node_version else "The TypeScript SDK is left out, since Node.js is not on PATH")
    sample_dags(airflow, dag_ids, 1)  # fills the caches, and warms the API server
    samples = time_dags(airflow, "A no-op task under Airflow's coordinator", dag_ids, 9)
    for subject in (NATIVE, HANDLER):
        print_ratio(samples, subject, STOCK, target=0.85)
    print_ratio(samples, FLOOR, STOCK)
    print_ratio(samples, NATIVE_VALUES, STOCK_VALUES)
    if node_version:
        print_ratio(samples, HANDLER, TYPESCRIPT, target=0.75)
    for variant in (ASYNC, LOGGING):
        print_ratio(samples, variant, NATIVE, target=1.15)
    memory = {
        label: [run_dag_to_success(airflow, dag_id).get_xcom("measure")]
        for label, dag_id in {STOCK: "stock_memory", NATIVE: "native_memory"}.items()
    }
    print_samples("Resident memory of a task's process (target 30 MB)", "MB", memory)
    print_ratio(memory, NATIVE, STOCK, target=0.2)
    compare_connection_reads(airflow, {"Airflow's coordinator": "connections_native"})
