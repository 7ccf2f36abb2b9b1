# /// script
# ///
from dagwire import Bundle, Context, Dag, TaskHandler


def return_none() -> None:
    pass


async def return_none_async() -> None:
    pass


def log_greeting(ctx: Context) -> None:
    ctx.log.info("Hello", answer=42)


def wrap_in_list(number: int) -> list[int]:
    return [number]


def measure_memory() -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) * 1024 / 1e6


bundle = Bundle()
bundle.register(TaskHandler("stub", "noop", return_none))
for dag_id, fn in {
    "native": return_none,
    "native_async": return_none_async,
    "native_log": log_greeting,
}.items():
    dag = Dag(dag_id)
    dag.task(fn, task_id="noop")()
    bundle.register(dag)
dag = Dag("native_memory")
dag.task(measure_memory, task_id="measure")()
bundle.register(dag)
dag = Dag("native_values")
dag.task(wrap_in_list, task_id="noop")(1)
bundle.register(dag)
dag = Dag("native_100")
dag.task(lambda number: None, task_id="noop").expand(number=range(100))
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
