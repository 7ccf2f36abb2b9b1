"""A bundle for a different Python version than Airflow's, which records each of its imports under Airflow."""

import os
import sys

from dagwire import Bundle, TaskHandler

if home := os.environ.get("AIRFLOW_HOME"):
    with open(f"{home}/launches", "a") as launches:
        launches.write("in Airflow's process\n" if "airflow" in sys.modules else "in a separate process\n")


def get_python_version() -> str:
    return "{}.{}".format(*sys.version_info)


bundle = Bundle()
bundle.register(TaskHandler("*", "get_python_version", get_python_version))
if __name__ == "__main__":
    bundle.serve()
