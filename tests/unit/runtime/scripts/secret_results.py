from dagwire import Context, Dag


def return_secret():
    dag = Dag("d")

    @dag.task
    def get_dsn(ctx: Context):
        return ctx.client.get_connection("db").dsn()

    @dag.task
    def get_host(ctx: Context):
        return ctx.client.get_connection("db").host

    get_dsn()
    get_host()
