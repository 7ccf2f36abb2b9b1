# /// script
# dependencies = ["psycopg[binary]==3.3.11"]
# [tool.dagwire]
# preload = ["psycopg"]
# ///
import psycopg

from dagwire import Bundle, Context, Dag

dag = Dag("native_query")


@dag.task(task_id="noop")
def select_constant(ctx: Context) -> None:
    with psycopg.connect(ctx.client.get_connection("warehouse").dsn()) as database:
        assert database.execute("select 1").fetchone() == (1,)


select_constant()
bundle = Bundle()
bundle.register(dag)
if __name__ == "__main__":
    bundle.serve()
