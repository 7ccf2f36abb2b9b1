import sys


def build_case_dag(case):
    from stubs_dag import build_dag

    dag = build_dag(case)


def define_stock_dag():
    from airflow.sdk import DAG, task

    with DAG("stock"):
        task(lambda: 1, task_id="one")()


def print_loaded_modules():
    from airflow.dag_processing.dagbag import DagBag

    assert DagBag(sys.argv[1]).dags["stock"]
    print(*sorted(name for name in sys.modules if name.startswith("dagwire.")))
