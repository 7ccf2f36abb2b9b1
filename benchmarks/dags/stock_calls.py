import time

from airflow.sdk import DAG, Connection, Variable, task


def time_stock_calls(ti):
    actions = {
        "Variable": lambda: Variable.get("colour"),
        "Connection": lambda: Connection.get("warehouse"),
        "XCom push": lambda: ti.xcom_push(f"key{time.perf_counter_ns()}", 1),
        "XCom pull": lambda: ti.xcom_pull("before", map_indexes=-1),
    }
    seconds = {name: [] for name in actions}
    for name, action in list(actions.items()) * 100:
        start = time.perf_counter()
        action()
        seconds[name].append(time.perf_counter() - start)
    return {name: sorted(samples)[50] * 1000 for name, samples in seconds.items()}


def time_calls(): ...


for prefix, body in {
    "stock": task(time_stock_calls, task_id="time_calls"),
    "operator": task.dagwire(time_calls, bundle="bodies"),
}.items():
    with DAG(f"{prefix}_calls"):
        task(task_id="before")(lambda: [1, 2])() >> body()
