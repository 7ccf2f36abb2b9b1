# /// script
# ///
import time

from dagwire import Bundle, Context, TaskHandler


def echo_rows(rows: list[dict]) -> list[dict]:
    return rows


def time_calls(ctx: Context) -> dict[str, float]:
    actions = {
        "Variable": lambda: ctx.client.get_variable("colour"),
        "Connection": lambda: ctx.client.get_connection("warehouse"),
        "XCom push": lambda: ctx.client.xcom_push(f"key{time.perf_counter_ns()}", 1),
        "XCom pull": lambda: ctx.client.xcom_pull("before"),
    }
    seconds = {name: [] for name in actions}
    for name, action in list(actions.items()) * 100:
        start = time.perf_counter()
        action()
        seconds[name].append(time.perf_counter() - start)
    return {name: sorted(samples)[50] * 1000 for name, samples in seconds.items()}


bundle = Bundle()
bundle.register(*(TaskHandler("*", fn.__name__, fn) for fn in (echo_rows, time_calls)))
if __name__ == "__main__":
    bundle.serve()
