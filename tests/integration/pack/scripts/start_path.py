def serve_bundle():
    import sys

    from dagwire import Bundle, Context, Dag

    dag = Dag("d", schedule="5 4 * * *", default_args={"retries": 1})

    async def print_modules(ctx: Context):
        ctx.log.info("Hello")
        print(*sys.modules)

    def print_modules_with_argument(number: int):
        print(*sys.modules)

    dag.task(print_modules, task_id="t")()
    dag.task(print_modules_with_argument, task_id="with_argument")(1)
    bundle = Bundle()
    bundle.register(dag)
    bundle.serve()


def report_interpreter_state():
    import gc
    import sys
    import types

    from dagwire import Bundle, TaskHandler

    def run_task():
        modules = [
            module
            for name, module in sys.modules.items()
            if name.partition(".")[0] in {*sys.stdlib_module_names, "msgspec"}
        ]
        synthetic_names = [
            module.__name__ for module in modules if isinstance(module, types.ModuleType) and module.__spec__ is None
        ]
        return [sorted(synthetic_names), list(gc.get_threshold()), gc.isenabled()]

    if sys.argv[1:] == ["plain"]:
        print(run_task())
    else:
        bundle = Bundle()
        bundle.register(TaskHandler("d", "t", run_task))
        bundle.serve()


def print_asyncio_modules():
    import asyncio  # noqa: F401
    import sys

    print(*sys.modules)


def define_anyio_handler():
    import anyio

    async def run_task():
        await anyio.sleep(0)
        return 1


def define_gevent_handler(get_client):
    from gevent import monkey

    monkey.patch_all()

    def run_task():
        return get_client().get_variable("k", 1)


def define_failing_async_handler(asyncio):
    async def run_task():
        await asyncio.to_thread(abs, 1)
        await asyncio.sleep(0.01)
        raise KeyError("own")


def register_cyclic_dag(Bundle, Dag):
    def run_task():
        dag = Dag("x")
        first = dag.empty("a")
        first >> dag.empty("b") >> first
        Bundle().register(dag)
