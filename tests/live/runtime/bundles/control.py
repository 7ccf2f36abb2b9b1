# /// script
# ///
from datetime import datetime, timedelta

from dagwire import Bundle, Context, Cron, Dag, Delta, Events, Label

bundle = Bundle()


def return_none(value: object = None) -> None:
    pass


def raise_error() -> None:
    raise RuntimeError("failed on purpose")


def add_tasks(scope, *names, function=return_none, **options):
    refs = [scope.task(function, task_id=name, **options)() for name in names]
    return refs if len(refs) > 1 else refs[0]


dag = Dag("branching")
for name, choose_branch in {
    "by_id": lambda a, b, inner: "by_id.a",
    "by_ref": lambda a, b, inner: [a, b],
    "by_group": lambda a, b, inner: inner,
    "by_group_id": lambda a, b, inner: "by_group_id.inner",
    "nothing": lambda a, b, inner: None,
    "typo": lambda a, b, inner: "aa",
}.items():
    group = dag.task_group(name)
    inner = group.task_group("inner")
    inner.empty("root") >> inner.empty("leaf")
    a, b = add_tasks(group, "a"), group.empty("b")
    branch = group.branch(
        lambda choose_branch=choose_branch, nodes=(a, b, inner): choose_branch(*nodes), task_id="pick"
    )()
    join = group.empty("join", trigger_rule="none_failed_min_one_success")
    branch.before(Label(a, "first"), Label(b, "second"), Label(inner, "several"), join)
    a >> join
dag.branch(lambda: "only_child", task_id="lone")() >> dag.empty("only_child")
bundle.register(dag)

dag = Dag("gates")
for name, condition, is_recursive in (("open", True, True), ("far", False, True), ("near", False, False)):
    group = dag.task_group(name)
    gate = group.short_circuit(
        lambda condition=condition: condition, task_id="gate", ignore_downstream_trigger_rules=is_recursive
    )()
    setup = add_tasks(group, "setup")
    setup >> gate >> group.empty("work") >> add_tasks(group, "teardown").as_teardown(setups=setup)
    gate >> group.empty("child") >> group.empty("grandchild", trigger_rule="all_done")
bundle.register(dag)

dag = Dag("cleanup")
for name, setup_function, work_function in (
    ("broken_work", return_none, raise_error),
    ("broken_setup", raise_error, return_none),
    ("sound", return_none, return_none),
):
    group = dag.task_group(name)
    outer, inner = add_tasks(group, "outer", function=setup_function), add_tasks(group, "inner")
    stop_inner = add_tasks(group, "stop_inner").as_teardown(setups=[inner])
    (
        outer
        >> inner
        >> add_tasks(group, "work", function=work_function)
        >> stop_inner
        >> add_tasks(group, "stop_outer").as_teardown(setups=[outer])
    )
bundle.register(dag)

for dag_id, fails_run in (("lenient_teardown", False), ("strict_teardown", True)):
    dag = Dag(dag_id)
    dag.empty("work") >> add_tasks(dag, "teardown", function=raise_error).as_teardown(on_failure_fail_dagrun=fails_run)
    bundle.register(dag)

dag = Dag("grouped")
late_group = dag.task_group("late")
add_tasks(dag, "a") >> dag.task_group("hollow") >> add_tasks(dag, "b") >> late_group >> dag.empty("end")
add_tasks(late_group, "added")
bundle.register(dag)

dag = Dag("target")


@dag.task(task_id="receive")
def return_params(ctx: Context) -> object:
    if ctx.params.get("fail"):
        raise RuntimeError("asked to fail")
    return dict(ctx.params)


dag.wait_for("linger", timedelta(seconds=3)) >> return_params()
bundle.register(dag)

dag = Dag("triggers", default_args={"poke_interval": 1, "retry_delay": timedelta()})
target_options = {"trigger_dag_id": "target", "logical_date": None}
rows = dag.task(lambda: 7, task_id="rows")()
named_run_options = {
    "trigger_dag_id": "target",
    "trigger_run_id": "for_{{ run_id }}",
    "run_after": "2026-01-01T00:00:00Z",
}
first = dag.trigger_dag_run(
    "first", conf={"rows": rows.output}, note="a note", wait_for_completion=True, **named_run_options
)
first >> dag.trigger_dag_run("clashes", retries=2, **named_run_options)
first >> dag.trigger_dag_run("skips", skip_when_already_exists=True, **named_run_options)
first >> dag.trigger_dag_run("resets", reset_dag_run=True, wait_for_completion=True, **named_run_options)
dag.trigger_dag_run("dated", trigger_dag_id="target")
dag.trigger_dag_run("unknown", trigger_dag_id="no_such_dag")
wait_options = {"wait_for_completion": True, **target_options}
dag.trigger_dag_run("defers", deferrable=True, **wait_options)
dag.trigger_dag_run("defers_to_failure", deferrable=True, conf={"fail": True}, **wait_options)
dag.trigger_dag_run("accepts_failure", conf={"fail": True}, allowed_states=["failed"], failed_states=[], **wait_options)
dag.trigger_dag_run("rejoins", execution_timeout=2, retries=60, **wait_options)
bundle.register(dag)

DATE_RANGE_OPTIONS = {"start_date": datetime(2026, 1, 1), "end_date": datetime(2026, 1, 3), "catchup": True}
for dag_id, schedule in {
    "once": "@once",
    "zoned": Cron("0 9 * * *", timezone="Asia/Tokyo"),
    "crons": ["0 6 1 * *", "0 7 2 * *"],
    "delta": timedelta(days=2),
    "intervals": Cron("0 12 * * *", data_intervals=True),
    "delta_intervals": Delta(timedelta(hours=30), data_intervals=True),
    "dates": Events([datetime(2026, 1, 2, 3)]),
}.items():
    dag = Dag(f"schedule_{dag_id}", schedule=schedule, **DATE_RANGE_OPTIONS)
    dag.empty("tick")
    bundle.register(dag)
dag = Dag("schedule_continuous", schedule="@continuous", start_date=datetime(2026, 1, 1), is_paused_upon_creation=True)
dag.empty("tick")
bundle.register(dag)

if __name__ == "__main__":
    bundle.serve()
