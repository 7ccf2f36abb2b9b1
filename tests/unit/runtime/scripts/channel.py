import asyncio
import runpy

from dagwire import Context, Dag, get_client


def read_large_variable():
    def run_task(ctx: Context):
        return len(ctx.client.get_variable("big"))


def define_large_dag():
    dag = Dag("d")
    for n in range(20_000):
        dag.task(lambda: 1, task_id=f"t{n}")()


def interleave_sync_and_async_calls():
    async def run_task(ctx: Context):
        async_tasks = [asyncio.create_task(ctx.aclient.get_variable(f"a{n}")) for n in range(30)]
        await asyncio.sleep(0)
        sync_results = [ctx.client.get_variable(f"b{n}") for n in range(30)]
        thread_calls = [asyncio.to_thread(get_client().get_variable, f"c{n}") for n in range(30)]
        return [await asyncio.gather(*async_tasks), sync_results, await asyncio.gather(*thread_calls)]


def call_client_with_paused_loop():
    def run_task(ctx: Context):
        loop = asyncio.new_event_loop()
        pending_task = loop.create_task(ctx.aclient.get_variable("a"))
        loop.run_until_complete(asyncio.sleep(0))
        return [ctx.client.get_variable("b"), loop.run_until_complete(pending_task)]


def cancel_client_call():
    async def run_task(ctx: Context):
        cancelled_task = asyncio.create_task(ctx.aclient.get_variable("a"))
        await asyncio.sleep(0)
        cancelled_task.cancel()
        return await asyncio.gather(ctx.aclient.get_variable("b"), ctx.aclient.get_variable("c"))


def call_client_during_import():
    import_time_value = get_client().get_variable("k")

    def run_task():
        return import_time_value


def shorten_first_frame_timeout(entry):
    from dagwire import limits

    limits.FIRST_FRAME_SECONDS = 0.2
    runpy.run_path(entry, None, "__main__")
