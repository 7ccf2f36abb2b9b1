from dagwire import Dag, get_client


def define_dag_with_empty_task():
    dag = Dag("d")
    dag.empty("e")


def define_dag_and_handler():
    dag = Dag("n")
    dag.empty(get_client().get_variable("k", "e"))

    def run_task(): ...
