def define_settings_dag(Dag, Context):
    dag = Dag("d")

    @dag.task
    def read_settings(ctx: Context):
        connection = ctx.client.get_connection("db")
        print("password", connection.password, "\x1b[2J")
        return [
            ctx.client.get_variable("k"),
            connection.host,
            connection.password,
            dict(ctx.params),
            ctx.dag_run.logical_date.day,
        ]

    read_settings()


def define_barrier_dag(Dag, directory):
    import pathlib
    import time

    dag = Dag("d")

    def wait_for_peer_task(name: str, peer_name: str):
        pathlib.Path(directory, name).touch()
        while not pathlib.Path(directory, peer_name).exists():
            time.sleep(0.01)

    dag.task(wait_for_peer_task, execution_timeout=30).expand_kwargs(
        [{"name": "a", "peer_name": "b"}, {"name": "b", "peer_name": "a"}]
    )


def define_slow_cleanup_dag(Dag, directory, cleanup_seconds):
    import pathlib
    import subprocess
    import time

    dag = Dag("d")

    def spawn_child_and_sleep():
        subprocess.Popen(["sleep", "600"])
        try:
            pathlib.Path(directory, "started").touch()
            time.sleep(600)
        finally:
            pathlib.Path(directory, "cleaning").touch()
            time.sleep(cleanup_seconds)

    dag.task(spawn_child_and_sleep, retries=1)() >> dag.task(print, task_id="later", trigger_rule="all_done")(
        "later ran"
    )


def define_waiting_dag(Dag, Context, os, timedelta):
    dag = Dag("d")

    @dag.task(retries=2)
    def succeed_on_third_try(ctx: Context):
        if ctx.ti.try_number == 1:
            os._exit(0)
        assert ctx.ti.try_number == 3

    succeed_on_third_try(), dag.wait_for("day", timedelta(days=1))
    for mode in ("poke", "reschedule"):
        dag.sensor(lambda: False, task_id=mode, mode=mode, timeout=200, soft_fail=True)()
    dag.approval("ask", subject="Go?") >> dag.empty("after")


def add_task_with_unknown_trigger(dag, Context, Trigger):
    def defer_task(ctx: Context):
        ctx.defer(Trigger("some.Trigger"))

    dag.task(defer_task)()


def define_dagrun_timeout_dag(Dag, time):
    dag = Dag("d", dagrun_timeout=0.5)
    dag.task(lambda: time.sleep(600), task_id="t")()


def define_fail_fast_dag(Dag, time):
    dag = Dag("d", fail_fast=True)
    dag.task(lambda x: time.sleep(600 / x), task_id="t").expand(x=[0, 1])


def define_negative_retries_dag(Dag):
    dag = Dag("d")
    dag.empty("a", retries=-1)


def define_failing_task_dag(Dag):
    dag = Dag("d")
    dag.task(lambda: 1 / 0, task_id="t")()


def define_breakpoint_handler():
    def run_task():
        answer = 41
        breakpoint()
        answer += 1
        raise ValueError


def define_packaging_version_handler():
    def run_task():
        import packaging

        return packaging.__version__


def define_mapped_group_dag(Dag):
    dag = Dag("d")
    group = dag.task_group("g")
    mapped_task = group.task(lambda n: n, task_id="work")(group.expand(n=dag.task(lambda: [1, 2], task_id="list")()))
    mapped_task >> [group.empty(rule, trigger_rule=rule) for rule in ("one_failed", "one_success")]
