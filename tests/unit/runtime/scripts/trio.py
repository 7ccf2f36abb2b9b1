import time

import trio

from dagwire import Context


def cancel_client_call():
    def run_task(ctx: Context):
        async def call_client_with_timeout():
            with trio.move_on_after(0.3):
                try:
                    await ctx.aclient.get_variable("slow")
                finally:
                    await ctx.aclient.get_variable("never")

        trio.run(call_client_with_timeout)
        return ctx.client.get_variable("next")


def make_concurrent_calls(uses_anyio):
    import anyio

    def run_task(ctx: Context):
        values = {}

        async def fetch_variable(key):
            values[key] = await ctx.aclient.get_variable(key)

        async def fetch_all_variables():
            async with trio.open_nursery() as nursery:
                for key in "abc":
                    nursery.start_soon(fetch_variable, key)

        anyio.run(fetch_all_variables, backend="trio") if uses_anyio else trio.run(fetch_all_variables)
        return values


def exceed_timeout(blocks_loop):
    options = {"execution_timeout": 0.5}

    def run_task(ctx: Context):
        async def sleep_with_cleanup():
            try:
                time.sleep(600) if blocks_loop else await trio.sleep(600)
            finally:
                with trio.CancelScope(shield=True):
                    await ctx.aclient.xcom_push("cleaned", True)

        async def run_nursery():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(sleep_with_cleanup)

        trio.run(run_nursery)
