from airflow.sdk import DAG, task

from dagwire import Bundle, Dag, TaskHandler


def serve_build(build_name, is_native, task_count):
    def get_build(index: int) -> str:
        return build_name

    bundle = Bundle()
    if is_native:
        dag = Dag("native")
        dag.task(get_build).expand(index=range(task_count))
        bundle.register(dag)
    else:
        bundle.register(TaskHandler("*", "get_build", get_build))
        bundle.register(*(TaskHandler("stubs", f"t{index}", get_build) for index in range(task_count)))
    bundle.serve()


def define_stock_dag(dag_id, task_count, decorator_name, options):
    def get_build(index: int) -> str: ...

    with DAG(dag_id):
        for index in range(task_count):
            getattr(task, decorator_name)(task_id=f"t{index}", **options)(get_build)(index)
