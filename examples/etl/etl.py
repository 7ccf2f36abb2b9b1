# /// script
# requires-python = ">=3.11"
# ///
"""Groups, a gate, a labelled branch, mapping, a triggered Dag, and a setup with its teardown."""

from dataclasses import dataclass

from dagwire import Bundle, Context, Dag, Label, Param


@dataclass
class Row:
    id: int
    amount: float


dag = Dag("etl", params={"rows": Param(3, type="integer", minimum=0)})
staging = dag.task_group("staging", tooltip="Fetch and check the rows")


@dag.task
def start() -> str:
    return "cluster-1"


@dag.task
def stop(cluster: str) -> None:
    print(f"Stopping {cluster}")


@staging.task(retries=2)
async def extract(ctx: Context, cluster: str) -> list[Row]:
    ctx.log.info("Extracting", cluster=cluster)
    return [Row(number, number * 1.5) for number in range(ctx.params["rows"])]


@staging.task
def check(row: Row) -> bool:
    return row.amount >= 0


@dag.short_circuit
def has_rows(verdicts: list[bool]) -> bool:
    return all(verdicts)


@dag.branch
def pick(rows: list[Row]) -> str:
    return "bulk" if len(rows) > 1000 else "small"


def load(rows: list[Row], batch: int = 1) -> float:
    return sum(row.amount for row in rows)


cluster = start()
rows = extract(cluster.output)
small = dag.task(load, task_id="small")(rows.output)
bulk = dag.task(load, task_id="bulk")(rows.output, batch=500)
choice = pick(rows.output)
staging >> has_rows(check.expand(row=rows.output).output) >> choice
choice.before(Label(bulk, "many"), Label(small, "few"))
small >> dag.trigger_dag_run("report", trigger_dag_id="reporting", conf={"total": small.output})
[small, bulk] >> stop(cluster.output).as_teardown(setups=[cluster])

reporting = Dag("reporting")


@reporting.task
def publish(ctx: Context) -> str:
    return f"The total is {ctx.params.get('total')}"


publish()
bundle = Bundle()
bundle.register(dag, reporting)

if __name__ == "__main__":
    bundle.serve()
