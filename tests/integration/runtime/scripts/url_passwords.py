from urllib.parse import unquote

from dagwire import Bundle, Context, Dag


def print_and_return_url():
    dag = Dag("d")

    @dag.task(task_id="read")
    def read_url(ctx: Context):
        url = ctx.client.get_variable("database_url")
        print(url, unquote(url), ctx.client.get_variable("config", deserialize_json=True))
        return url

    read_url()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def return_url():
    dag = Dag("d")

    @dag.task(task_id="read")
    def read_url(ctx: Context):
        return ctx.client.get_variable("database_url")

    read_url()
