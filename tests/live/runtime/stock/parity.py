"""The stock equivalents of the Dags in bundles/parity.py."""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.hitl import ApprovalOperator, HITLOperator
from airflow.providers.standard.sensors.date_time import DateTimeSensorAsync
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.providers.standard.triggers.temporal import DateTimeTrigger, TimeDeltaTrigger
from airflow.sdk import (
    DAG,
    Asset,
    AssetAlias,
    BaseOperator,
    ExceptionRetryPolicy,
    LoopDecision,
    Param,
    PokeReturnValue,
    RetryAction,
    RetryRule,
    Variable,
    get_current_context,
    literal,
    task,
    task_group,
)
from airflow.sdk.exceptions import AirflowSkipException


def materialize_value(value):
    """Convert a lazy XCom sequence to a list, and return any other `value` unchanged."""
    return list(value) if type(value).__name__ == "LazyXComSequence" else value


def create_echo_task(task_id, **options):
    return task(task_id=task_id, **options)(lambda x=None, y=None: [materialize_value(x), materialize_value(y)])


def add_constant_task(task_id, value):
    return task(task_id=task_id)(lambda: value)()


with DAG("stock_mapping"):

    @task(task_id="unless_two", map_index_template="item {{ task.op_kwargs['x'] }}")
    def multiply_or_skip(x):
        if x == 2:
            raise AirflowSkipException
        return x * 10

    products = multiply_or_skip.expand(x=add_constant_task("numbers", [1, 2, 3]))
    cross_product = create_echo_task("crossed").expand(x=["a", "b"], y=add_constant_task("pairs", {"k": 1, "l": 2}))
    create_echo_task("collected", trigger_rule="none_failed")(products, cross_product)
    create_echo_task("second_order", trigger_rule="none_failed").expand(x=["p", "q"], y=products)
    create_echo_task("records").partial(y=0).expand_kwargs(add_constant_task("dicts", [{"x": 1}, {"x": (2,)}]))
    create_echo_task("after_none", trigger_rule="none_failed")(
        create_echo_task("none").expand(x=add_constant_task("empty", []))
    )
    create_echo_task("over_text").expand(x=add_constant_task("text", "abc"))

with DAG("stock_groups"):

    @task_group(group_id="each")
    def process_item(item):
        odd, even = create_echo_task("odd")(item), create_echo_task("even")(item)
        task.branch(task_id="pick")(lambda x: "each.odd" if x % 2 else "each.even")(item) >> [odd, even]
        return create_echo_task("join", trigger_rule="none_failed_min_one_success")(odd, even)

    create_echo_task("gathered")(process_item.expand(item=add_constant_task("items", [1, 2])))

TEMPLATES = [
    "{{ ds }} {{ ds_nodash }} {{ ts }} {{ ts_nodash }} {{ logical_date }} {{ data_interval_end | ds }}",
    "{{ macros.ds_add(ds, -3) }} {{ macros.ds_format(ds, '%Y-%m-%d', '%d.%m') }} {{ logical_date + macros.timedelta(1) }}",
    "{{ logical_date.subtract(days=1).in_timezone('Asia/Tokyo') }} {{ task.owner }} {{ dag.dag_id[-6:] }}",
    "{{ params.n + 1 }} {{ dag_run.conf['note'] }} {{ run_id == dag_run.run_id }} {{ ti.task_id }}",
    "{{ var.value.colour }} {{ var.json.sizes.small }} {{ var.value.get('absent', 'plain') }} {{ conn.shop.host }}",
    "{{ ti.xcom_pull(task_ids='split', key='a') }} {{ prev_start_date_success }}",
]
with DAG("stock_values", params={"n": Param(1, type="integer", maximum=9), "region": "eu"}):

    @task(task_id="split")
    def return_dict() -> dict[str, object]:
        return {"a": 1, "b": "{{ data, not a template }}"}

    @task(params={"own": True})
    def read_params(params=None):
        names = ("TASK_ID", "TRY_NUMBER", "LOGICAL_DATE", "DAG_OWNER")
        return [dict(params), [os.environ[f"AIRFLOW_CTX_{name}"] for name in names]]

    @task.stub(task_id="stub", queue="dagwire")
    def call_handler(x): ...

    parts = return_dict()
    create_echo_task("picked")({"nested": [parts["a"]]}, parts["b"])
    parts >> create_echo_task("rendered")(TEMPLATES, literal("{{ kept }}"))
    create_echo_task("unknown_name")("{{ no_such_name }}")
    create_echo_task("escape")("{{ ''.__class__.__mro__ }}")
    read_params(), call_handler(TEMPLATES[0])


def succeed_on_third_poke():
    store = get_current_context()["task_state_store"]
    store.set("pokes", count := (store.get("pokes") or 0) + 1)
    return PokeReturnValue(count == 3, count)


class DeferringOperator(BaseOperator):
    def execute(self, context):
        if self.task_id == "deferred":
            self.defer(
                trigger=DateTimeTrigger(datetime(2020, 1, 1, tzinfo=UTC)),
                method_name="resume_task",
                kwargs={"saved": (1, 2)},
            )
        self.defer(
            trigger=TimeDeltaTrigger(timedelta(hours=1)), method_name="resume_task", timeout=timedelta(seconds=1)
        )

    def resume_task(self, context, event, saved):
        return [event.year, saved]


with DAG("stock_waiting", default_args={"poke_interval": 5}):
    for mode in ("poke", "reschedule"):
        task.sensor(task_id=mode, mode=mode)(succeed_on_third_poke)()
        task.sensor(task_id=f"{mode}_timeout", mode=mode, timeout=1, retries=2)(lambda: False)()
        task.sensor(task_id=f"{mode}_soft", mode=mode, timeout=1, soft_fail=True)(lambda: False)()
    DeferringOperator(task_id="deferred"), DeferringOperator(task_id="trigger_times_out")
    until = DateTimeSensorAsync(task_id="until", target_time="{{ ts }}")
    until >> WaitSensor(task_id="for", time_to_wait=timedelta(seconds=1), deferrable=True)

with DAG("stock_human"):
    for name in ("approved", "rejected"):
        ApprovalOperator(task_id=name, subject="Go on?") >> EmptyOperator(task_id=f"after_{name}")
    form = {"amount": Param(1, type="integer")}
    choice = HITLOperator(task_id="choice", subject="Pick", options=["a", "b", "c"], multiple=True, params=form)
    task(task_id="echo")(lambda answer: [answer["params_input"], None])(choice.output)
    short_timeout_options = {"subject": "Pick", "response_timeout": timedelta(seconds=1)}
    HITLOperator(task_id="defaulted", options=["a", "b"], defaults="b", **short_timeout_options)
    HITLOperator(task_id="ignored", options=["a"], **short_timeout_options)

with DAG("stock_loops") as dag:

    @task(task_id="count_up")
    def add_iteration_index(*, loop):
        return (loop.previous or 0) + loop.index

    @task(task_id="batch")
    def list_batch(*, loop):
        return [loop.index, 1]

    def is_sum_reached(*, loop):
        return LoopDecision(stop=sum(loop.result) > 25, reason="the sum")

    task_group(group_id="fixed")(lambda: add_iteration_index()).loop(max_iterations=3)
    create_echo_task("passes")(dag.get_task("fixed.count_up").output)
    multiply_task = task(task_id="times")(lambda x: x * 10)
    task_group(group_id="until")(lambda: multiply_task.expand(x=list_batch())).loop(
        max_iterations=5, until=is_sum_reached
    )
    task_group(group_id="endless")(lambda: add_iteration_index()).loop(max_iterations=2, until=lambda: False)


def create_callback(name):
    def record_call(context):
        ti = context["ti"]
        Variable.set(f"{ti.dag_id}.{ti.task_id}.{ti.try_number}.{name}", "called")

    return record_call


def create_raising_function(error):
    def raise_error():
        raise error

    return raise_error


callbacks = {
    f"on_{name}_callback": create_callback(name) for name in ("execute", "success", "failure", "retry", "skipped")
}
with DAG("stock_retries", default_args=callbacks):
    policy = ExceptionRetryPolicy(
        rules=[
            RetryRule(exception=ConnectionError, retry_delay=timedelta(seconds=1)),
            RetryRule(exception=KeyError, action=RetryAction.FAIL, reason="bad key"),
        ]
    )

    @task(task_id="remembers", retries=1, retry_delay=timedelta(hours=1), retry_policy=policy)
    def reuse_state(ti=None, task_state_store=None):
        if (previous_state := task_state_store.get("seen")) is None:
            task_state_store.set("seen", {"by_try": ti.try_number})
            raise ConnectionError
        task_state_store.delete("seen")
        return [previous_state, task_state_store.get("seen") or "gone"]

    @task(task_id="asks", trigger_rule="all_done")
    def query_metadata(ti=None):
        run = {"dag_id": ti.dag_id, "run_ids": [ti.run_id]}
        counts = [ti.get_ti_count(**run, states=["failed"]), ti.get_dr_count(ti.dag_id, states=["running"])]
        states = ti.get_task_states(**run, task_ids=["skips"])[ti.run_id]
        return [states, counts, ti.get_dagrun_state(ti.dag_id, ti.run_id), ti.get_previous_dagrun()]

    [
        reuse_state(),
        task(task_id="gives_up", retries=3, retry_policy=policy)(create_raising_function(KeyError()))(),
        task(task_id="skips")(create_raising_function(AirflowSkipException()))(),
        create_echo_task("echo", on_success_callback=[lambda context: 1 / 0, create_callback("second")])(),
    ] >> query_metadata()

DAGWIRE_ASSET, STOCK_ASSET = Asset("ours", "s3://lake/ours?a=1&b=2#part"), Asset("stock", "s3://lake/stock/")
ALIAS, HANDLER_ASSET = AssetAlias("ours_alias"), Asset("by_handler")
with DAG("stock_producer"):

    @task(task_id="produce", outlets=[STOCK_ASSET])
    def emit_events(outlet_events=None):
        outlet_events[STOCK_ASSET].extra = {"rows": 4}

    emit_events(), task.stub(task_id="stub", queue="dagwire", outlets=[HANDLER_ASSET])(call_handler.function)(1)

with DAG("stock_consumer", schedule=(STOCK_ASSET & DAGWIRE_ASSET & HANDLER_ASSET) | Asset("never")):

    @task(task_id="consume", inlets=[DAGWIRE_ASSET, ALIAS])
    def read_events(triggering_asset_events=None, inlet_events=None, asset_state_store=None):
        events = {
            asset.name: [event.extra for event in asset_events]
            for asset, asset_events in triggering_asset_events.items()
        }
        past_events = [[event.extra for event in inlet_events[inlet]] for inlet in (DAGWIRE_ASSET, ALIAS)]
        return [events, past_events, asset_state_store[DAGWIRE_ASSET].get("mark")]

    read_events()
