def read_exported_values(Context):
    def run_task(ctx: Context):
        connection = ctx.client.get_connection("out")
        return [
            connection.port,
            connection.extra_dejson,
            *(ctx.client.get_variable(f"out_{suffix}", deserialize_json=True) for suffix in "abc"),
        ]
