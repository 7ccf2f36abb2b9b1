def serve_bundle(handlers, has_native_dag):
    from dagwire import Bundle, Dag, TaskHandler

    def run_task(): ...

    native_dag = Dag("d")
    native_dag.task(run_task)()
    bundle = Bundle()
    if has_native_dag:
        bundle.register(native_dag)
    else:
        bundle.register(*(TaskHandler(dag_id, task_id, run_task) for dag_id, task_id in handlers))
    bundle.serve()
