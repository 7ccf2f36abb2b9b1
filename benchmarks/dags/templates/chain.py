from placeholders import SIZE

from dagwire import Bundle, Dag

dag, value = Dag("chain"), 0
for number in range(SIZE):
    value = dag.task(lambda x: x + 1, task_id=f"t{number}")(value if number % 10 else 0)
bundle = Bundle()
bundle.register(dag)
bundle.serve()
