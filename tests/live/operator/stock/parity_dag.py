"""A stock Dag with every dependency and argument pattern, built once with each operator."""

from datetime import UTC, date, datetime, timedelta

import bodies
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, BaseNotifier, Param, task_group
from journal import append_entry
from task_decorators import DagwireDecorators, StockDecorators


class JournalNotifier(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        super().__init__()
        self.text = text

    def notify(self, context):
        append_entry("notifier", context["ti"], self.text)


def create_callback(event):
    return lambda context: append_entry("callback", context["ti"], event, context.get("exception") is not None)


def build_dag(decorators):
    def create_task(function, task_id, decorator=decorators.default, **options):
        return decorator(task_id=task_id, **options)(function)

    defaults = {f"on_{event}_callback": create_callback(event) for event in ("execute", "success", "retry", "skipped")}
    defaults |= {
        "on_failure_callback": [create_callback("failure"), JournalNotifier("{{ ti.task_id }} failed on {{ ds }}")],
        "email": f"{decorators.name}@example.invalid",
        "retry_delay": timedelta(seconds=1),
    }
    with DAG(
        f"parity_{decorators.name}",
        params={"size": Param(1, type="integer")},
        default_args=defaults,
        user_defined_macros={"shout": str.upper},
    ) as dag:
        plan = create_task(bodies.build_plan, "plan", multiple_outputs=True)(dag.param("limit", 7))
        rows = create_task(bodies.build_rows, "bulky", outlets=[Asset(f"rows_{decorators.name}")])()
        scores = create_task(bodies.score_region, "score", map_index_template="in {{ task.op_kwargs.region }}")
        scores = scores.partial(rows=rows).expand(region=create_task(bodies.echo_value, "regions")(plan["regions"]))
        create_task(bodies.gather_scores, "gather", decorator=decorators.with_lazy_arguments)(scores)
        create_task(bodies.add_numbers, "add").expand_kwargs(create_task(bodies.echo_value, "pairs")(plan["pairs"]))

        @task_group(group_id="group")
        def add_and_echo_number(number):
            create_task(bodies.echo_value, "echo")(create_task(bodies.add_numbers, "add")(number, right=10))

        add_and_echo_number.expand(number=[1, 2])
        create_task(bodies.echo_value, "nested")({"sizes": [plan["size"], 0], "deep": {"regions": plan["regions"]}})
        create_task(bodies.echo_value, "templated")(
            ["{{ shout(var.value.colour) }}", "{{ macros.ds_add(ds, params.size) }}"]
        )
        create_task(bodies.shift_dates, "dated")(
            date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC), timedelta(days=1)
        )
        create_task(
            bodies.read_context,
            "from_context",
            templates_dict={"day": "{{ ds_nodash }}"},
            decorator=decorators.with_context,
        )()
        names = ["GIVEN", "ON_WORKER"]
        create_task(bodies.read_environment, "inherited", env_vars={"GIVEN": "yes"})(names)
        create_task(bodies.read_environment, "isolated", env_vars={"GIVEN": "yes"}, inherit_env=False)(names)
        create_task(bodies.get_user, "user", run_as_user="nobody")()
        create_task(bodies.fail_first_try, "flaky", retries=1)("try {{ ti.try_number }}")
        create_task(bodies.sleep_past_timeout, "slow", execution_timeout=timedelta(seconds=1))()
        create_task(bodies.exit_process, "leave", skip_on_exit_code=99)(99)

        setup = create_task(bodies.echo_value, "setup", do_xcom_push=False)("unseen")
        teardown = create_task(bodies.echo_value, "teardown")("tidy").as_teardown(setups=setup)
        killed = create_task(bodies.kill_process, "killed", retries=1)()
        setup >> killed >> [teardown, EmptyOperator(task_id="after_killed")]

        branch = decorators.branch(task_id="branch")(bodies.choose_branch)("taken")
        branch >> [EmptyOperator(task_id=name) for name in ("taken", "not_taken")]


build_dag(StockDecorators)
build_dag(DagwireDecorators)
