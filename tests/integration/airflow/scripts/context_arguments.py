import json
import os
import sys
from pathlib import Path

from airflow.providers.standard.operators.python import ExternalPythonOperator
from airflow.sdk import DAG, Asset, AssetAlias

from dagwire import Bundle, Context, TaskHandler, get_client
from dagwire.airflow import DagwireOperator


def serve_bundle(SITE_PACKAGES):
    sys.path.append(SITE_PACKAGES)  # for pendulum

    def read_named_keys(ts: str = "", ds=None, conn="local", task: str | None = None):
        return [ts, ds, conn, task]

    def read_date(logical_date):
        return logical_date.in_timezone("Asia/Tokyo").hour

    def read_kwargs(**kwargs):
        return [kwargs.get("ds", "1970-01-01"), kwargs["templates_dict"], kwargs["row_count"], kwargs["ti"].task_id]

    def sum_scores(**scores: int):
        return sum(scores.values())

    def read_text(order_id: str, codes: list[str], row_count: int, **labels: str):
        return [order_id, codes, row_count, labels]

    handlers = (read_named_keys, read_date, read_kwargs, sum_scores, read_text)
    bundle = Bundle()
    bundle.register(*(TaskHandler("*", handler.__name__, handler) for handler in handlers))
    bundle.serve()


def define_and_run_dags(PLAIN_PYTHON, PENDULUM_PYTHON):
    import pendulum
    from airflow.sdk import task

    results = {}

    def record_result(context):
        ti = context["ti"]
        error = context.get("exception")
        results[ti.task_id] = repr(error) if error else ti.xcom_pull(ti.task_id, map_indexes=-1)
        if ti.task_id == "use_objects":
            events = context["outlet_events"]
            alias_events = events[AssetAlias("latest")].asset_alias_events
            results["events"] = [events[Asset("sales")].extra, [event.extra for event in alias_events]]

    def bind_parameters(first: list[str], /, second: str, *rest, run_id, ts="", conn="local", task="a", ds, **kwargs):
        values = [first, second, rest, run_id, ts, conn, task, ds]
        return repr([*values, kwargs["extra"], kwargs["templates_dict"], kwargs["ds_nodash"], kwargs["inlets"]])

    def omit_unknown_names(ti, items: list, ds=None, var=None, templates_dict=None):
        return repr([ti, items, ds, var, templates_dict])

    def read_dates(logical_date, prev_start_date_success):
        return [logical_date.in_timezone("Asia/Tokyo").isoformat(), logical_date.timezone_name, prev_start_date_success]

    def take_reserved_name(ds):
        return ds

    def return_kwargs(**kwargs):
        import copy
        import pickle

        print(kwargs)
        return pickle.loads(pickle.dumps(copy.deepcopy(kwargs)))

    def return_object(dag_run):
        return {"run": dag_run}

    def return_asset(inlets):
        from airflow.sdk import Asset

        return {"is_asset": isinstance(inlets[0], Asset), "asset": inlets[0]}

    def use_objects(ctx: Context, row_count, ti, dag_run, macros, outlets, outlet_events, var, conn, **kwargs):
        import multiprocessing

        def capture_error(function):
            try:
                function()
            except Exception as error:
                return f"{type(error).__name__}: {error}"

        ti.xcom_push("pair", (1, 2))
        ti.xcom_push(key="lookalike", value={"dagwire.reference": "import", "module": "os", "name": ""})
        outlet_events[outlets[0]].extra["rows"] = row_count
        outlet_events[outlets[1]].add(outlets[0], extra={"via": "alias"})
        fork_context = multiprocessing.get_context("fork")
        queue = fork_context.SimpleQueue()
        fork_context.Process(target=lambda: queue.put([dag_run.conf, capture_error(lambda: ti.task_id)])).start()
        child_conf, child_error = queue.get()
        next_month = kwargs["logical_date"] + macros.dateutil.relativedelta.relativedelta(months=1)
        return {
            "ctx": [row_count, ctx.ti.task_id, get_client().get_variable("region")],
            "ti": [ti.task_id, ti.try_number, repr(ti.xcom_pull(key="pair")), ti.xcom_pull(["up", "use_objects"], key="pair")[0]],
            "lookalike": ti.xcom_pull(key="lookalike")["module"],
            "dag_run": [dag_run.conf, dag_run.run_type, dag_run.run_type.value, dag_run.logical_date.isoformat()],
            "macros": [macros.ds_add(kwargs["ds"], 1), macros.timedelta(days=2).days, next_month.month],
            "definitions": [kwargs["dag"].dag_id, sorted(kwargs["task"].upstream_task_ids), kwargs["params"]],
            "assets": [outlets[0].name, outlets[0].extra, len(kwargs["triggering_asset_events"])],
            "secrets": [var["value"].region, var["value"].get("absent", "default"), conn.get("store").host],
            "date_type": type(kwargs["logical_date"]).__module__,
            "child_conf": child_conf,
            "child_error": child_error,
            "missing_attribute": capture_error(lambda: ti.absent),
            "private_attribute": capture_error(lambda: ti._cached_template_context),
        }  # fmt: skip

    def read_named_keys(): ...

    def read_date(logical_date): ...

    def read_text(order_id, codes, row_count, **labels): ...

    callbacks = {"on_success_callback": record_result, "on_failure_callback": record_result}
    with DAG("arguments", default_args=callbacks, params={"limit": 1}) as dag:
        for prefix, operator in (("stock", ExternalPythonOperator), ("inline", DagwireOperator)):
            for function, python, args, kwargs in (
                (bind_parameters, PLAIN_PYTHON, [None, 3, 4], {"extra": 5, "run_id": "mine", "templates_dict": 6}),
                (omit_unknown_names, PLAIN_PYTHON, ["mine", (1, 2)], {"unknown": 1}),
                (read_dates, PENDULUM_PYTHON, [], {}),
                (take_reserved_name, PLAIN_PYTHON, ["mine"], {}),
            ):
                operator(
                    task_id=f"{prefix}_{function.__name__}",
                    python_callable=function,
                    python=python,
                    op_args=args,
                    op_kwargs=kwargs,
                    templates_dict={"day": "{{ ds }}"},
                )
        task.dagwire(return_kwargs, python=PLAIN_PYTHON)()
        task.dagwire(return_object, python=PLAIN_PYTHON)()
        task.dagwire(return_asset, python=sys.executable, inlets=[Asset("sales", extra={"owner": "ops"})])()
        outlets = [Asset("sales", extra={"owner": "ops"}), AssetAlias("latest")]
        upstream = task(task_id="up")(lambda ti: ti.xcom_push("pair", "upstream"))()
        upstream >> task.dagwire(use_objects, python=PLAIN_PYTHON, outlets=outlets)(7)
        task.dagwire(read_named_keys, bundle="app")()
        task.dagwire(read_date, bundle="app")()
        DagwireOperator(task_id="read_kwargs", bundle="app", op_kwargs={"row_count": 2}, templates_dict={"day": "{{ ds }}"})  # fmt: skip
        DagwireOperator(task_id="sum_scores", bundle="app", op_kwargs={"first": 1, "second": 2})

    with DAG("native", default_args=callbacks, params={"code": "12"}, render_template_as_native_obj=True) as native:
        task.dagwire(read_text, bundle="app")(
            "4417", ["{{ params.code }}", "1.10", "{{ params.code }}.10", "+{{ params.code }}"], "3", query='{"a": 1}'
        )

    if __name__ == "__main__":
        os.environ.update(AIRFLOW_VAR_REGION="eu", AIRFLOW_CONN_STORE="http://store.invalid")
        dag.test(logical_date=pendulum.datetime(2024, 1, 2), run_conf={"limit": 5})
        native.test()
        Path("results.json").write_text(json.dumps(results, default=str))
