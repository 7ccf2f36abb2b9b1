# /// script
# ///
"""Groups of ten chains of ten tasks, all downstream of `noop`, which the benchmark times."""

from dagwire import Bundle, Dag

SIZE = 10


def return_one(value: int | None = None) -> int:
    return 1


def build_dag(size: int) -> Dag:
    dag = Dag(f"large_{size}")
    gate = dag.short_circuit(lambda: False, task_id="gate")()
    dag.task(lambda: None, task_id="noop")() >> gate
    for number in range(size):
        if number % 100 == 0:
            group = dag.task_group(f"g{number}")
            gate >> group
        if number % 10 == 0:
            previous = None
        previous = group.task(return_one, task_id=f"t{number}", retries=2)(previous)
    return dag


bundle = Bundle()
bundle.register(build_dag(SIZE))
if __name__ == "__main__":
    bundle.serve()
