def define_task(BUILD, HAS_FAULTS, SLEEP_SECONDS):
    import os
    import signal
    import subprocess
    import sys
    import threading
    import time

    from dagwire import Context, FailTask, SkipTask

    def raise_error(error_type):
        raise error_type("injected")

    def inject_fault(fault_index, is_inline):
        faults = [
            lambda: raise_error(RuntimeError),
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            lambda: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(60)),
            lambda: os._exit(0),
            lambda: os.abort(),
            lambda: sys.exit(3),
            lambda: raise_error(FailTask),
            lambda: raise_error(SkipTask),
            # Like the stock operators, an inline task waits for a child that holds its output.
            lambda: subprocess.Popen(["sleep", "2" if is_inline else "600"]),
            lambda: threading.Thread(target=time.sleep, args=[600], daemon=True).start(),
        ]
        faults[fault_index]()

    def sum_range(ctx: Context, index: int):
        import numpy

        # The parent may be killed at any time.
        parent_name = subprocess.run(["cat", f"/proc/{os.getppid()}/comm"], capture_output=True, text=True).stdout
        if HAS_FAULTS and index % 50 < 10 and ctx.ti.try_number == 1:
            inject_fault(index % 50, ctx.ti.dag_id == "inline")
        open(os.environ["DAGWIRE_CACHE"] + ".busy", "w").close()
        time.sleep(SLEEP_SECONDS)
        return {
            "index": index,
            "sum": int(numpy.arange(index).sum()),
            "random": numpy.random.random(),
            "build": BUILD,
            "cache": os.path.basename(os.environ["DAGWIRE_CACHE"]),
            "is_warm": parent_name.strip() == "dagwire-server",
        }


def serve_bundle(sum_range, TASK_COUNTS, RETRIES):
    from dagwire import Bundle, Dag, TaskHandler

    dag = Dag("native", max_active_tasks=4, default_args={"retries": RETRIES, "retry_delay": 0})
    results = dag.task(sum_range, task_id="work").expand(index=range(TASK_COUNTS["native"]))
    dag.task(lambda results: results, task_id="collect", trigger_rule="all_done")(results)
    bundle = Bundle()
    bundle.register(dag, TaskHandler("*", "sum_range", sum_range))
    bundle.serve()


def define_operator_dags(sum_range, TASK_COUNTS, RETRIES):
    from airflow.sdk import DAG, task

    def declare_sum_range(index: int): ...

    decorated_tasks = {
        "inline": task.dagwire(sum_range, task_id="work", requirements=["numpy"]),
        "bundle": task.dagwire(declare_sum_range, task_id="work", bundle="churn", handler="sum_range"),
    }
    for dag_id, decorated_task in decorated_tasks.items():
        with DAG(dag_id, max_active_tasks=2, default_args={"retries": RETRIES, "retry_delay": 0}):
            results = decorated_task.expand(index=list(range(TASK_COUNTS[dag_id])))
            task(task_id="collect", trigger_rule="all_done")(lambda results: list(results))(results)
