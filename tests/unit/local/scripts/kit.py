def define_bundle_factory():
    from dagwire import Bundle, Dag

    def make_bundle(result):
        dag, bundle = Dag("d"), Bundle()
        dag.task(lambda: result, task_id="t")()
        bundle.register(dag)
        return bundle

    bundle = make_bundle(1)
    if __name__ == "__main__":
        bundle.serve()


def define_mapped_dag(Dag):
    dag = Dag("d")
    first = dag.task(lambda x: x, task_id="first").expand(x=range(1000))
    dag.task(lambda x: x, task_id="second").expand(x=first), dag.task(lambda xs: sum(xs), task_id="total")(first)
