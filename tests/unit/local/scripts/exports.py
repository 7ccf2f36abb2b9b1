def serve_bundle():
    from dagwire import Bundle, Context, Dag

    dag = Dag("lookups")

    @dag.task
    def read_settings(ctx: Context):
        variables = [ctx.client.get_variable(key) for key in ("city", "CITY", "zone", "plain")]
        return [*variables, ctx.client.get_connection("db").host]

    read_settings()
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()
