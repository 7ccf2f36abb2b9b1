"""Static type tests for mypy and pyright. Each `type: ignore` asserts an error, because an unused one is reported."""

from dataclasses import dataclass
from datetime import timedelta
from typing import assert_type

from dagwire import Bundle, Connection, Context, Dag, Label, TaskHandler, TaskRef, Trigger


@dataclass
class SalesRow:
    id: int
    amount: float


dag = Dag("etl", schedule="@daily", params={"region": "eu"})
staging = dag.task_group("staging")


@dag.task
def start_cluster() -> str:
    return "cluster"


@dag.task
def stop_cluster(cluster: str) -> None: ...


@staging.task(retries=2)
async def extract_rows(ctx: Context, cluster: str) -> list[SalesRow]:
    assert_type(await ctx.aclient.get_connection("warehouse"), Connection)
    assert_type(ctx.client.variable_keys(), list[str])
    ctx.client.get_connection(1)  # type: ignore[arg-type]
    return []


@dag.short_circuit
def has_rows(rows: list[SalesRow]) -> bool:
    return bool(rows)


@dag.branch
def choose_loader(rows: list[SalesRow]) -> str:
    return "bulk" if len(rows) > 1000 else "small"


def load_rows(rows: list[SalesRow], batch: int = 1) -> None: ...


cluster = start_cluster()
rows = extract_rows(cluster.output)
small = dag.task(load_rows, task_id="small")(rows.output)
bulk = dag.task(load_rows, task_id="bulk")(rows.output, batch=500)
choice = choose_loader(rows.output)
staging >> has_rows(rows.output) >> choice
choice.before(Label(bulk, "many"), Label(small, "few"))
bulk >> dag.trigger_dag_run("report", trigger_dag_id="reporting", conf={"source": "etl"})
[small, bulk] >> stop_cluster(cluster.output).as_teardown(setups=[cluster])


def compute_score(ctx: Context, country: str, extracted: dict[str, int]) -> float:
    return 1.0


bundle = Bundle()
bundle.register(dag, TaskHandler("py_etl", "score", compute_score))

assert_type(cluster, TaskRef[str])
assert_type(rows.output, list[SalesRow])
assert_type(choice >> Label(small, "few"), TaskRef[None])
assert_type(start_cluster.expand(x=[1]).output, list[str])
assert_type(staging.expand(row=rows.output), SalesRow)

extract_rows(rows.output)  # type: ignore[arg-type]
extract_rows()  # type: ignore[call-arg]
cluster >> start_cluster  # type: ignore[operator]
dag.task(load_rows, retires=2)  # type: ignore[call-overload]
dag.task(trigger_rule="all_sucess")  # type: ignore[call-overload]
dag.empty("e", retries="2")  # type: ignore[arg-type]
dag.short_circuit(start_cluster.fn, poke_interval=1)  # type: ignore[call-overload]
dag.short_circuit(load_rows)  # type: ignore[arg-type]
Dag("d", shedule="@daily")  # type: ignore[call-arg]


def resume_task(ctx: Context, event: dict[str, int], attempt: int) -> None:
    ctx.defer(Trigger.after(timedelta(1)), resume_task, attempt="two")  # type: ignore[call-overload]
