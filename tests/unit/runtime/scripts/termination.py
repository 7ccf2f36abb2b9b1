import asyncio
import multiprocessing
import os
import signal
import subprocess
import time
from concurrent import futures

from dagwire import Context, FailTask, get_client


def run_cleanup_after_disconnect():
    def run_task(ctx: Context):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])  # defer the stop signal until the call fails
        try:
            print("ready", flush=True)
            ctx.client.get_variable("k")
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGURG])
            time.sleep(0.3)
            open("cleaned", "w").close()


def add_loop_signal_handler(CHILD_COMMAND):
    async def run_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "custom handler")
        with subprocess.Popen(CHILD_COMMAND):
            await asyncio.sleep(600)


def start_idle_pool():
    def run_task():
        with multiprocessing.Pool(2):
            time.sleep(0.2)
            print("ready")
            time.sleep(600)


def start_process_and_raise():
    def wait_for_sigterm():
        signal.signal(signal.SIGTERM, lambda *_: print("SIGTERM"))
        time.sleep(600)

    def run_task():
        multiprocessing.Process(target=wait_for_sigterm).start()
        raise FailTask


def define_blocked_coroutines():
    async def ignore_cancellation():
        while True:
            try:
                await asyncio.sleep(600)
            except BaseException:
                pass

    async def sleep_in_finally_block():
        try:
            await asyncio.sleep(600)
        finally:
            time.sleep(600)

    async def generate_numbers():
        try:
            yield 1
        finally:
            await ignore_cancellation()

    async def start_background_task(awaitable):
        global background_task
        background_task = asyncio.ensure_future(awaitable)
        await asyncio.sleep(0.1)


def block_anyio_thread(start_background_task):
    import anyio

    async def run_task():
        await start_background_task(anyio.to_thread.run_sync(time.sleep, 600))


def suspend_async_generator(generate_numbers):
    rows = generate_numbers()

    async def run_task():
        await anext(rows)


def block_thread_in_callback(start_background_task):
    options = {"on_success_callback": lambda _: start_background_task(asyncio.to_thread(time.sleep, 600))}

    def run_task():
        pass


def define_child_command():
    CHILD_COMMAND = ["sh", "child.sh"]


def wait_for_child(CHILD_COMMAND):
    def run_task():
        with subprocess.Popen(CHILD_COMMAND) as child:
            child.wait()


def start_child_and_await(CHILD_COMMAND):
    async def run_task():
        with subprocess.Popen(CHILD_COMMAND):
            await asyncio.sleep(600)


def start_child_and_block_loop(CHILD_COMMAND):
    async def run_task():
        with subprocess.Popen(CHILD_COMMAND):
            time.sleep(600)


def start_child_during_import(CHILD_COMMAND):
    with subprocess.Popen(CHILD_COMMAND):
        time.sleep(600)


def define_child_handlers(CHILD_COMMAND):
    def call_os_system():
        os.system("sh child.sh")

    def block_signals():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        subprocess.call(CHILD_COMMAND, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []))

    def replace_signal_handlers():
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.signal(signal.SIGURG, signal.SIG_IGN)
        subprocess.call(CHILD_COMMAND)

    def start_new_session():
        with subprocess.Popen(CHILD_COMMAND, start_new_session=True):
            time.sleep(600)

    def spawn_orphan_process():
        os.system("sh child.sh &")
        time.sleep(600)

    def start_daemon():
        subprocess.run("sh child.sh &", shell=True, start_new_session=True, env={})
        time.sleep(600)

    def run_child_in_thread():
        with futures.ThreadPoolExecutor() as executor:
            executor.submit(subprocess.run, CHILD_COMMAND).result()

    def run_child_with_trio():
        import trio

        trio.run(trio.run_process, CHILD_COMMAND)


def start_child_and_exceed_timeout(CHILD_COMMAND, holds_gil):
    options = {"execution_timeout": 0.5}

    def run_task():
        with subprocess.Popen(CHILD_COMMAND) as child:
            sum(range(10**13)) if holds_gil else child.wait()


def run_child_in_executor(method, CHILD_COMMAND):
    def run_task():
        with futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            pool.submit(subprocess.call, CHILD_COMMAND).result()


def run_child_in_pool(method, CHILD_COMMAND):
    def run_task():
        with multiprocessing.get_context(method).Pool(3) as pool:
            pool.map(time.sleep, [0.1] * 3)
            pool.apply(subprocess.call, [CHILD_COMMAND])


def start_child_in_cleanup(CHILD_COMMAND, is_async):
    def run_sync_task():
        try:
            subprocess.run(CHILD_COMMAND, check=True)
        finally:
            subprocess.run("sleep 0.8 && echo cleaned > cleaned", shell=True)

    async def run_async_task():
        run_sync_task()

    run_task = run_async_task if is_async else run_sync_task


def start_child_and_sleep(CHILD_COMMAND):
    def run_task():
        subprocess.Popen(CHILD_COMMAND)
        time.sleep(600)


def push_xcom_in_background(start_background_task):
    def push_xcom_after_delay():
        time.sleep(0.4)
        get_client().xcom_push("late", 1)

    async def run_task():
        await start_background_task(asyncio.to_thread(push_xcom_after_delay))


def exceed_timeout_in_thread_pool(uses_asyncio):
    options = {"execution_timeout": 0.3}

    def run_task():
        try:
            if uses_asyncio:
                asyncio.run(asyncio.to_thread(time.sleep, 600))
            else:
                with futures.ThreadPoolExecutor() as executor:
                    executor.submit(time.sleep, 600).result()
        finally:
            print("cleaned")
