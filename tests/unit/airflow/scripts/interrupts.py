from dagwire import Context


def define_blocking_handler():
    options = {"execution_timeout": 0.5}

    def run_task(ctx: Context):
        try:
            ctx.client.get_variable("k", default="fallback")
        finally:
            ctx.client.xcom_push("cleanup", "done")
