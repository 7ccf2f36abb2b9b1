from dagwire import Asset, Dag, Label


def define_dag_from_sets():
    dag = Dag("d", tags={"x", "y", "z"})
    start = dag.task(lambda names: None, task_id="start")({"p", "q", "r"})
    for name in {"a", "b", "c", "d"}:
        group = dag.task_group(name)
        group.empty("t", outlets=[Asset(name)])
        start >> Label(group, name)
