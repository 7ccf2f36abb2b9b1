from dagwire import Context, InvalidValue, get_client, get_current_context


def call_getters_in_thread():
    from concurrent.futures import ThreadPoolExecutor

    def run_task(ctx: Context):
        return ThreadPoolExecutor().submit(lambda: [get_current_context() is ctx, get_client() is ctx.client]).result()


def define_expression_task(evaluate_expression):
    def run_task(ctx: Context):
        return evaluate_expression(ctx, ctx.client)


def call_client_with_invalid_key(invalid_key):
    def run_task(ctx: Context):
        client, rejection_count = ctx.client, 0
        for operation in (
            client.get_variable,
            client.delete_variable,
            lambda key: client.xcom_pull("t", key),
            lambda key: client.set_variable(key, "v"),
            lambda key: client.xcom_push(key, 1),
        ):
            try:
                operation(invalid_key)
            except InvalidValue:
                rejection_count += 1
        return rejection_count
