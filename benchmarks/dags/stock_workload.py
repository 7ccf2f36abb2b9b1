"""A Dag of one task. It is copied to names such as pandas_inline.py, which select a workload and an operator.

Each Dag has its own file, since a task's runner parses the whole file.
"""

import os
import sys
from pathlib import Path

from airflow.sdk import DAG, task

DAG_ID = Path(__file__).stem
WORKLOAD, VARIANT = DAG_ID.split("_")
HOME = os.environ["AIRFLOW_HOME"]


def return_none():
    pass


def sum_column():
    import pandas

    return int(pandas.DataFrame({"n": range(1000)})["n"].sum())


def fit_line():
    from sklearn.linear_model import LinearRegression

    return float(LinearRegression().fit([[0], [1]], [0, 2]).coef_[0])


def declare_handler(): ...


function, requirements = {
    "noop": (return_none, []),
    "pandas": (sum_column, ["pandas==3.1.2"]),
    "sklearn": (fit_line, ["scikit-learn==1.10.0"]),
}[WORKLOAD]
# Without `python_version`, uv selects the machine's default Python, which may differ from Airflow's.
environment = {"requirements": requirements, "python_version": "{}.{}".format(*sys.version_info)}
python = f"{HOME}/{WORKLOAD}/bin/python"
# `expect_airflow=False` is the stock operators' fastest setting.
build_task = {
    "stock": lambda: task(function),
    "external": lambda: task.external_python(python=python, expect_airflow=False)(function),
    "virtualenv": lambda: task.virtualenv(function, **environment, expect_airflow=False),
    "cached": lambda: task.virtualenv(function, **environment, expect_airflow=False, venv_cache_path=f"{HOME}/venvs"),
    "inline": lambda: task.dagwire(function, **environment),
    "python": lambda: task.dagwire(function, python=python),
    "bundle": lambda: task.dagwire(declare_handler, bundle=f"with_{WORKLOAD}", handler=function.__name__),
}[VARIANT]

with DAG(DAG_ID):
    build_task()()
