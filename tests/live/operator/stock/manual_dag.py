"""Dags for `airflow dags test` and `dag.test()`. They are paused so that the scheduler skips their tasks."""

import bodies
from airflow.sdk import DAG
from journal import append_entry
from task_decorators import DagwireDecorators, StockDecorators


def build_dag(decorators):
    defaults = {"on_success_callback": lambda context: append_entry("callback", context["ti"], "success")}
    with DAG(f"manual_{decorators.name}", is_paused_upon_creation=True, default_args=defaults) as dag:
        scores = (
            decorators.default(task_id="score")(bodies.score_region)
            .partial(rows=decorators.default(task_id="bulky")(bodies.build_rows)())
            .expand(region=["eu", "us"])
        )
        decorators.with_lazy_arguments(task_id="gather")(bodies.gather_scores)(scores)
    return dag


stock_dag, dagwire_dag = build_dag(StockDecorators), build_dag(DagwireDecorators)

if __name__ == "__main__":
    stock_dag.test()
    dagwire_dag.test()
