def chain_mapped_tasks(task, f):
    upstream = task(f)()
    task(f, task_id="m").partial(y=1).expand(x=task(f, task_id="n").expand(x=upstream, y={"k": 1}))


def expand_task_kwargs(task, f):
    upstream = task(f)()
    task(f, task_id="m").expand_kwargs(upstream)
    task(f, task_id="n").expand_kwargs([{"x": 1}])


def link_empty_group_in_airflow(EmptyOperator, TaskGroup):
    upstream, downstream = EmptyOperator(task_id="a"), EmptyOperator(task_id="z")
    upstream >> TaskGroup("e") >> downstream


def link_empty_group(dag):
    upstream, downstream, empty_group = dag.empty("a"), dag.empty("z"), dag.task_group("e")
    downstream << empty_group
    empty_group << upstream


def nest_empty_group_in_airflow(TaskGroup, EmptyOperator):
    group = TaskGroup("g")
    EmptyOperator(task_id="a", task_group=group)
    TaskGroup("e", parent_group=group) >> EmptyOperator(task_id="z")


def set_group_options_in_airflow(TaskGroup, EmptyOperator):
    group = TaskGroup(
        "g",
        tooltip="t",
        ui_color="red",
        ui_fgcolor="blue",
        group_display_name="G",
        doc_md="d",
        default_args={"retries": 7},
    )
    EmptyOperator(task_id="e", task_group=group)


def expand_task_group(dag, f):
    group = dag.task_group("g")
    group.task(f)(group.expand(v=dag.task(f)()))


def loop_task_group(dag, f):
    group = dag.task_group("g").loop(max_iterations=3, until=f)
    group >> dag.task(f)()
    group.task(f, task_id="t")()


def nest_empty_group(dag):
    group = dag.task_group("g")
    group.task_group("e") >> dag.empty("z")
    group.empty("a")
