from placeholders import SHAPE, SIZE

from dagwire import Bundle, Dag

bundle, dag = Bundle(), Dag("d")
match SHAPE:
    case "Dags":
        dag.empty("e")
        for number in range(SIZE):
            other_dag = Dag(f"d{number}")
            other_dag.empty("e")
            bundle.register(other_dag)
    case "fan-in":
        [dag.empty(f"e{number}") for number in range(SIZE)] >> dag.task(lambda: 1, task_id="sink")()
    case "nested groups":
        group = dag
        for _ in range(SIZE):
            upstream = group.empty("e")
            group = group.task_group("g")
            upstream >> group
    case "mapped results":
        dag.task(lambda x: 1, task_id="c")(dag.task(lambda x: x, task_id="m").expand(x=range(SIZE)))
    case "MB of data":
        dag.task(lambda: 1, task_id="t")()
bundle.register(dag)
bundle.serve()
