def define_task_functions():
    import os
    import pathlib
    import signal
    import subprocess
    import threading
    import time

    def wait_and_read_variable(directory, try_number, read_variable):
        directory = pathlib.Path(directory)
        if try_number == 1:
            (directory / "pid.new").write_text(str(os.getpid()))
            (directory / "pid.new").rename(directory / "pid")
            while not (directory / "go").exists():
                time.sleep(0.1)
        return read_variable("absent", try_number)

    def orphan_child(directory):
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        pathlib.Path(directory, "orphan").write_text(str(child.pid))
        os.kill(os.getpid(), 9)

    def inspect_process():
        signal.pthread_sigmask(signal.SIG_BLOCK, [15])
        os.fork() or os._exit(0)
        return [15 in signal.pthread_sigmask(signal.SIG_UNBLOCK, [15]), os.getenv("TRACEPARENT")]

    def write_in_background(directory):
        threading.Timer(3, pathlib.Path(directory, "written").touch).start()


def serve_dagwire_dags(is_warm_expression, wait_and_read_variable, orphan_child, write_in_background, inspect_process):
    from dagwire import Bundle, Context, Dag

    dag = Dag("ours")

    @dag.task(task_id="t", retries=1, retry_delay=1)
    def run_task(ctx: Context):
        return wait_and_read_variable(ctx.params["directory"], ctx.ti.try_number, ctx.client.get_variable)

    warming_dag = Dag("warming")
    warm_flags = warming_dag.task(lambda n: eval(is_warm_expression), task_id="t").expand(n=range(8))
    warming_dag.task(lambda warm: all(warm), task_id="all")(warm_flags)
    process_dag = Dag("ours_process")
    for function in (orphan_child, write_in_background):
        process_dag.task(function)("{{ params.directory }}")
    process_dag.task(inspect_process)()
    run_task()
    bundle = Bundle()
    bundle.register(dag, warming_dag, process_dag)
    bundle.serve()


def define_stock_dags(wait_and_read_variable, inspect_process):
    from airflow.sdk import DAG, Variable, task

    with DAG("stock"):
        task(task_id="t", retries=1, retry_delay=1)(
            lambda ti, params: wait_and_read_variable(params["directory"], ti.try_number, Variable.get)
        )()
    with DAG("stock_process"):
        task(inspect_process)()
