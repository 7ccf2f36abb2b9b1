# /// script
# ///
from dagwire import Bundle, Context, Dag, TaskHandler


def log_connection_urls(ctx: Context) -> None:
    for number in range(200):
        connection = ctx.client.get_connection(f"c{number}")
        ctx.log.info("Connecting", url=connection.sqlalchemy_url(), dsn=connection.dsn())


dag = Dag("connections_native")
dag.task(log_connection_urls)()
bundle = Bundle()
bundle.register(dag, TaskHandler("*", "log_connection_urls", log_connection_urls))
if __name__ == "__main__":
    bundle.serve()
