from dagwire import Context, Dag, TaskHandler, get_client


def return_params_and_conf():
    options = {"params": {"n": 1}}

    def run_task(ctx: Context):
        return [dict(ctx.params), ctx.dag_run.conf]


def register_upstream_handler(bundle):
    bundle.register(TaskHandler("d", "up", lambda: 4))

    def run_task(a):
        print(a)


def define_upstream_task():
    dag = Dag("d")
    dag.task(lambda a: print(a + get_client().xcom_pull("up")), task_id="t")(dag.task(lambda: 4, task_id="up")())


def define_branch_task():
    dag = Dag("d")
    dag.branch(lambda: "a", task_id="t")() >> [dag.empty("a"), dag.empty("b")]


def define_trigger_task():
    dag = Dag("d")
    dag.trigger_dag_run("t", trigger_dag_id="other")


def define_sensor_task(result):
    dag = Dag("d")
    dag.sensor(lambda: result, task_id="t")()


def disable_execution_timeout():
    options = {"execution_timeout": None}


def define_task_group(has_loop):
    dag = Dag("d")
    dag.task(lambda: print("ran"), task_id="t")()
    task_group = dag.task_group("g")
    (task_group.loop(max_iterations=2) if has_loop else task_group).task(lambda: 1, task_id="step")()
