from dataclasses import dataclass
from datetime import date, datetime, timedelta

from airflow.sdk import DAG, task

from dagwire import Bundle, Context, TaskHandler
from dagwire.airflow import DagwireOperator


def serve_bundle():
    @dataclass
    class Query:
        run_id: str = "x"
        limit: int = 5

    def compute_score(ctx: Context, region: str, top: int = 3) -> float: ...
    def accept_timestamp(ds: str, at: datetime, reason: str = "none", *, last: int) -> None: ...
    def run_query(query: Query) -> list[Query]: ...
    def accept_variadic_arguments(first: int, *args, **kwargs): ...
    def accept_default_argument(top: int = 3): ...
    def accept_optional_date(ds: str | None = None): ...

    handlers = {
        "compute_score": compute_score,
        "dated": accept_timestamp,
        "search": run_query,
        "many": accept_variadic_arguments,
        "dates": accept_optional_date,
    }
    bundle = Bundle()
    bundle.register(*(TaskHandler("*", name, handler) for name, handler in handlers.items()))
    bundle.register(
        TaskHandler("stubs", "timed", compute_score, execution_timeout=60), TaskHandler("stubs", "search", run_query)
    )
    bundle.register(*(TaskHandler("stubs", name, compute_score) for name in "swapped typed mapped lossy dated".split()))
    bundle.register(TaskHandler("stubs", "idle", accept_default_argument))
    bundle.serve()


def define_valid_dags():
    from declared.sales import compute_score, dated, many, search

    with DAG("valid"):
        compute_score.expand(region=["eu"]), dated(at=None, last=1), search(limit=1), many(1, 2, more=3)

    with DAG("stubs"):

        @task.stub(task_id="timed", queue="dagwire", execution_timeout=timedelta(minutes=1))
        def score_area(area: str, top: int = 1) -> float: ...

        @task.stub(task_id="search", queue="dagwire")
        def run_query(limit: int) -> list[dict]: ...

        score_area("eu"), run_query(1)


def define_drifted_dag(bundle):
    with DAG("drifted"):

        @task.dagwire(bundle=bundle)
        def compute_score(regoin: str): ...

        compute_score("eu")


def define_invalid_stubs():
    with DAG("stubs", user_defined_macros={"area": "eu"}):

        @task.stub(task_id="swapped")
        def swap_parameters(top: int, region: str): ...

        @task.stub(task_id="typed")
        def change_types(area: int) -> str: ...

        @task.stub(task_id="mapped")
        def map_regions(region: str): ...

        @task.stub(task_id="idle")
        def change_default(top: int = 4): ...

        @task.stub(task_id="search")
        def add_fields(limit: int, offset: int, runId: str): ...

        @task.stub(task_id="timd")
        def misspell_id(): ...

        @task.stub(task_id="dated")
        def pass_date(region): ...

        @task.stub(
            task_id="lossy",
            execution_timeout=timedelta(minutes=1),
            params={"a": 1},
            on_failure_callback=print,
            email="a@example.com",
            run_as_user="etl",
            pre_execute=print,
            do_xcom_push=False,
        )
        def set_options(region: str): ...

        swap_parameters(1, "eu")
        change_types(1)
        map_regions.expand(region=["eu"])
        change_default()
        add_fields(1, 2, "x")
        misspell_id()
        set_options("{{ area }}")
        pass_date(date(2026, 1, 1))

    with DAG("orphan"):
        misspell_id.override(queue="java")()


def define_classic_task():
    with DAG("classic"):
        DagwireOperator(task_id="compute_score", bundle="sales", op_args=["eu"])


def define_misspelt_mapped_task():
    with DAG("classic"):
        DagwireOperator.partial(task_id="compute_scor", bundle="sales").expand(op_args=[["eu"]])
