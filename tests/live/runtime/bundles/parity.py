# /// script
# ///
"""Dags whose states and XComs must equal those of their equivalents in stock/parity.py."""

import os
from datetime import UTC, datetime, timedelta

from dagwire import (
    Asset,
    AssetAlias,
    Bundle,
    Context,
    Dag,
    LoopDecision,
    Param,
    PokeReturnValue,
    RetryRule,
    SkipTask,
    TaskHandler,
    Trigger,
    literal,
)

bundle = Bundle()


def echo_arguments(x=None, y=None):
    return [x, y]


def add_constant_task(dag, task_id, value, **options):
    return dag.task(lambda: value, task_id=task_id, **options)()


def multiply_or_skip(x):
    if x == 2:
        raise SkipTask
    return x * 10


dag = Dag("ours_mapping")
numbers, empty = add_constant_task(dag, "numbers", [1, 2, 3]), add_constant_task(dag, "empty", [])
products = dag.task(multiply_or_skip, task_id="unless_two", map_index_template="item {{ x }}").expand(x=numbers)
cross_product = dag.task(echo_arguments, task_id="crossed").expand(
    x=["a", "b"], y=add_constant_task(dag, "pairs", {"k": 1, "l": 2})
)
dag.task(echo_arguments, task_id="collected", trigger_rule="none_failed")(products, cross_product)
dag.task(echo_arguments, task_id="second_order", trigger_rule="none_failed").expand(x=["p", "q"], y=products)
dag.task(echo_arguments, task_id="records").partial(y=0).expand_kwargs(
    add_constant_task(dag, "dicts", [{"x": 1}, {"x": (2,)}])
)
dag.task(echo_arguments, task_id="after_none", trigger_rule="none_failed")(
    dag.task(echo_arguments, task_id="none").expand(x=empty)
)
dag.task(echo_arguments, task_id="over_text").expand(x=add_constant_task(dag, "text", "abc"))
bundle.register(dag)

dag = Dag("ours_groups")
group = dag.task_group("each")
item = group.expand(item=add_constant_task(dag, "items", [1, 2]))
branch = group.branch(lambda x: "each.odd" if x % 2 else "each.even", task_id="pick")(item)
odd, even = (group.task(echo_arguments, task_id=name)(item) for name in ("odd", "even"))
branch >> [odd, even]
joined = group.task(echo_arguments, task_id="join", trigger_rule="none_failed_min_one_success")(odd, even)
dag.task(echo_arguments, task_id="gathered")(joined)
bundle.register(dag)

dag = Dag("ours_values", params={"n": Param(1, type="integer", maximum=9), "region": "eu"})


@dag.task(task_id="split")
def return_dict() -> dict[str, object]:
    return {"a": 1, "b": "{{ data, not a template }}"}


@dag.task(params={"own": True})
def read_params(ctx: Context):
    exported = [os.environ[f"AIRFLOW_CTX_{name}"] for name in ("TASK_ID", "TRY_NUMBER", "LOGICAL_DATE", "DAG_OWNER")]
    return [dict(ctx.params), exported]


TEMPLATES = [
    "{{ ds }} {{ ds_nodash }} {{ ts }} {{ ts_nodash }} {{ logical_date }} {{ data_interval_end | ds }}",
    "{{ macros.ds_add(ds, -3) }} {{ macros.ds_format(ds, '%Y-%m-%d', '%d.%m') }} {{ logical_date + macros.timedelta(1) }}",
    "{{ logical_date.subtract(days=1).in_timezone('Asia/Tokyo') }} {{ task.owner }} {{ dag.dag_id[-6:] }}",
    "{{ params.n + 1 }} {{ dag_run.conf['note'] }} {{ run_id == dag_run.run_id }} {{ ti.task_id }}",
    "{{ var.value.colour }} {{ var.json.sizes.small }} {{ var.value.get('absent', 'plain') }} {{ conn.shop.host }}",
    "{{ ti.xcom_pull(task_ids='split', key='a') }} {{ prev_start_date_success }}",
]
parts = return_dict()
dag.task(echo_arguments, task_id="picked")({"nested": [parts["a"]]}, parts["b"])
parts >> dag.task(echo_arguments, task_id="rendered")(TEMPLATES, literal("{{ kept }}"))
dag.task(echo_arguments, task_id="unknown_name")("{{ no_such_name }}")
dag.task(echo_arguments, task_id="escape")("{{ ''.__class__.__mro__ }}")
read_params()
bundle.register(dag, TaskHandler("stock_values", "stub", echo_arguments, params={"n": 1, "region": "eu"}))

dag = Dag("ours_waiting", default_args={"poke_interval": 5})


def succeed_on_third_poke(ctx: Context):
    count = ctx.client.get_state("pokes", 0) + 1
    ctx.client.set_state("pokes", count)
    return PokeReturnValue(count == 3, count)


def resume_task(ctx: Context, event: datetime, saved: tuple[int, ...]):
    return [event.year, saved]


@dag.task(task_id="deferred")
async def defer_and_resume(ctx: Context):
    ctx.defer(Trigger.at(datetime(2020, 1, 1, tzinfo=UTC)), resume_task, saved=(1, 2))


@dag.task(task_id="trigger_times_out")
def defer_until_timeout(ctx: Context):
    ctx.defer(Trigger.after(timedelta(hours=1), timeout=timedelta(seconds=1)))


for mode in ("poke", "reschedule"):
    dag.sensor(succeed_on_third_poke, task_id=mode, mode=mode)()
    dag.sensor(lambda: False, task_id=f"{mode}_timeout", mode=mode, timeout=1, retries=2)()
    dag.sensor(lambda: False, task_id=f"{mode}_soft", mode=mode, timeout=1, soft_fail=True)()
defer_and_resume(), defer_until_timeout()
dag.wait_until("until", "{{ ts }}") >> dag.wait_for("for", timedelta(seconds=1))
bundle.register(dag)

dag = Dag("ours_human")
for name in ("approved", "rejected"):
    dag.approval(name, subject="Go on?") >> dag.empty(f"after_{name}")
form = {"amount": Param(1, type="integer")}
dag.task(echo_arguments, task_id="echo")(
    dag.human_input("choice", subject="Pick", options=["a", "b", "c"], multiple=True, params=form)["params_input"]
)
dag.human_input("defaulted", subject="Pick", options=["a", "b"], defaults="b", response_timeout=timedelta(seconds=1))
dag.human_input("ignored", subject="Pick", options=["a"], response_timeout=timedelta(seconds=1))
bundle.register(dag)

dag = Dag("ours_loops")


def add_iteration_index(ctx: Context):
    return (ctx.loop.previous or 0) + ctx.loop.index


def is_sum_reached(ctx: Context):
    return LoopDecision(sum(ctx.loop.result) > 25, "the sum")


def list_batch(ctx: Context):
    return [ctx.loop.index, 1]


dag.task(echo_arguments, task_id="passes")(
    dag.task_group("fixed").loop(max_iterations=3).task(add_iteration_index, task_id="count_up")()
)
group = dag.task_group("until").loop(max_iterations=5, until=is_sum_reached)
group.task(lambda x: x * 10, task_id="times").expand(x=group.task(list_batch, task_id="batch")())
dag.task_group("endless").loop(max_iterations=2, until=lambda: False).task(add_iteration_index, task_id="count_up")()
bundle.register(dag)


def create_callback(name):
    return lambda ctx: ctx.client.set_variable(f"{ctx.ti.dag_id}.{ctx.ti.task_id}.{ctx.ti.try_number}.{name}", "called")


def raise_in_callback(ctx):
    raise RuntimeError("a broken callback")


def create_raising_function(error):
    def raise_error():
        raise error

    return raise_error


def reuse_state(ctx: Context):
    if (previous_state := ctx.client.get_state("seen")) is None:
        ctx.client.set_state("seen", {"by_try": ctx.ti.try_number})
        raise ConnectionError
    ctx.client.delete_state("seen")
    return [previous_state, ctx.client.get_state("seen", "gone")]


def query_metadata(ctx: Context):
    client = ctx.client
    client.set_dag_run_note("noted")
    counts = [client.get_task_count(states=["failed"]), client.get_dag_run_count(states=["running"])]
    return [client.get_task_states(["skips"]), counts, client.get_dag_run_state(), client.get_previous_dag_run()]


callbacks = {
    f"on_{name}_callback": create_callback(name) for name in ("execute", "success", "failure", "retry", "skipped")
}
dag = Dag("ours_retries", default_args=callbacks)
policy = [RetryRule(ConnectionError, retry_delay=timedelta(seconds=1)), RetryRule(KeyError, "fail", reason="bad key")]
[
    dag.task(reuse_state, task_id="remembers", retries=1, retry_delay=timedelta(hours=1), retry_policy=policy)(),
    dag.task(create_raising_function(KeyError()), task_id="gives_up", retries=3, retry_policy=policy)(),
    dag.task(create_raising_function(SkipTask()), task_id="skips")(),
    dag.task(echo_arguments, task_id="echo", on_success_callback=[raise_in_callback, create_callback("second")])(),
] >> dag.task(query_metadata, task_id="asks", trigger_rule="all_done")()
bundle.register(dag)

# The asset URIs differ from those in the stock file, and must normalize to the same assets.
DAGWIRE_ASSET, STOCK_ASSET = Asset("ours", "S3://lake/ours/?b=2&a=1"), Asset("stock", "s3://lake/stock")
ALIAS, HANDLER_ASSET = AssetAlias("ours_alias"), Asset("by_handler")
dag = Dag("ours_producer")


@dag.task(task_id="produce", outlets=[DAGWIRE_ASSET, ALIAS])
def emit_events(ctx: Context):
    ctx.outlet_events[DAGWIRE_ASSET].extra = {"rows": 3}
    ctx.outlet_events[ALIAS].add(Asset("s3://lake/ours_dynamic"), {"late": True})
    ctx.client.set_state("mark", 3, asset=DAGWIRE_ASSET)


def read_events(ctx: Context):
    events = {
        asset.name: [event.extra for event in asset_events]
        for asset, asset_events in ctx.triggering_asset_events.items()
    }
    past_events = [[event.extra for event in ctx.client.get_asset_events(inlet)] for inlet in (DAGWIRE_ASSET, ALIAS)]
    return [events, past_events, ctx.client.get_state("mark", asset=DAGWIRE_ASSET)]


emit_events()
bundle.register(dag, TaskHandler("stock_producer", "stub", echo_arguments, outlets=[HANDLER_ASSET]))
dag = Dag("ours_consumer", schedule=(STOCK_ASSET & DAGWIRE_ASSET & HANDLER_ASSET) | Asset("never"))
dag.task(read_events, task_id="consume", inlets=[DAGWIRE_ASSET, ALIAS])()
bundle.register(dag)

if __name__ == "__main__":
    bundle.serve()
