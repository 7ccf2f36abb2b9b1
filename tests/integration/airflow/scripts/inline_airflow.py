import importlib
import json
import os
import sys
from pathlib import Path

from airflow.sdk import DAG, task


def serve_configuration_bundle():
    from dagwire import Bundle, TaskHandler

    def read_bundle_options():
        # These two statements replace a packed copy of Airflow, which would take minutes to pack.
        sys.path.append(os.environ["AIRFLOW_SITE_PACKAGES"])
        importlib.import_module("dagwire.runtime.airflow_shim.install")
        conf = importlib.import_module("airflow.configuration").conf
        conf.set("myteam", "table", "from the handler")
        options = [
            ("myteam", "table"),
            ("myteam", "schema"),
            ("myteam", "region"),
            ("myteam", "unset"),
            ("database", "max_db_retries"),
        ]
        return [conf.get(section, key, fallback="staging") for section, key in options]

    bundle = Bundle()
    bundle.register(TaskHandler("*", "read_bundle_options", read_bundle_options))
    bundle.serve()


def define_and_run_dag():
    def use_airflow(run_id=None):
        import plugin_module
        from airflow.configuration import conf
        from airflow.models import Variable as ModelVariable
        from airflow.sdk import BaseHook, Variable, get_current_context
        from airflow.sdk.execution_time.xcom import XCom

        Variable.set("colour", "teal")
        XCom.set(key="extra", value={"rows": (1, 2)}, dag_id="d", task_id="use_airflow", run_id=run_id)
        return {
            "variables": [Variable.get("colour"), ModelVariable.get("colour"), ModelVariable.get("unset", "default")],
            "host": BaseHook.get_connection("shop").host,
            "options": [conf.get("myteam", key, fallback="staging") for key in ("schema", "region", "unset")],
            "xcom": repr(XCom.get_one(key="extra", dag_id="d", task_id="use_airflow", run_id=run_id)),
            "task_id": get_current_context()["ti"].task_id,
            "plugin": plugin_module.VALUE,
        }

    def write_logs():
        import logging

        logging.info("visible info record")
        logging.debug("hidden debug record")
        print("visible printed line")

    def enable_debug_level():
        import logging

        logging.basicConfig(level=logging.DEBUG)
        return logging.root.isEnabledFor(logging.DEBUG)

    @task.dagwire(bundle="app")
    def read_bundle_options(): ...

    @task
    def save_results(results):
        Path("results.json").write_text(json.dumps(results))

    with DAG("d") as dag:
        functions = use_airflow, write_logs, enable_debug_level
        results = {function.__name__: task.dagwire(python=sys.executable)(function)() for function in functions}
        save_results(results | {"read_bundle_options": read_bundle_options()})

    if __name__ == "__main__":
        dag.test()
