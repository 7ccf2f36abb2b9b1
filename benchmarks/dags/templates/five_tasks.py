import os  # noqa: F401

from placeholders import EXPRESSION

from dagwire import Bundle, Dag

dag = Dag("d")
for number in range(5):
    dag.task(lambda: EXPRESSION, task_id=f"t{number}")()
bundle = Bundle()
bundle.register(dag)
bundle.serve()
