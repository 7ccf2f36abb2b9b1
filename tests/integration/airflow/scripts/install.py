import json
import sys

from airflow.sdk import DAG, task


def print_loaded_modules():
    with DAG("stock"):
        task(lambda: None, task_id="plain")()
        assert callable(task.external_python)  # this reads every provider's metadata

    print(json.dumps(sorted(name for name in sys.modules if name.partition(".")[0] == "dagwire")))
