# /// script
# dependencies = ["apache-airflow-providers-sqlite==4.3.4", "apache-airflow==3.4.1"]
# ///
from airflow.providers.sqlite.hooks.sqlite import SqliteHook
from placeholders import SIZE

from dagwire import Bundle, Dag

dag = Dag("d")
for number in range(5):
    dag.task(lambda: [SqliteHook("db").get_first("select 1")[0] for _ in range(SIZE)], task_id=f"t{number}")()
bundle = Bundle()
bundle.register(dag)
bundle.serve()
