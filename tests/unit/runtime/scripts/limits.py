from dagwire import Dag


def limit_memory():
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


def map_over_array():
    import numpy

    dag = Dag("d")
    dag.task(lambda n: n, task_id="each").expand(n=dag.task(lambda: numpy.ones(2, "int8"), task_id="t")())
