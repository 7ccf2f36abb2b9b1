import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent import futures

from dagwire import Context, get_client


def raise_exception_with_failing_getattr():
    class BrokenError(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    def run_task():
        raise BrokenError


def exhaust_file_descriptors():
    def run_task():
        files = []
        while True:
            files.append(open(os.devnull))  # noqa: SIM115


def replace_stdout_with_failing_stream():
    class BrokenStream:
        def flush(self):
            raise RuntimeError

    def run_task():
        sys.stdout = BrokenStream()


def close_streams():
    def run_task():
        sys.stdout.close()
        sys.stderr.close()
        os.close(1)
        os.close(2)


def start_unjoined_child_processes():
    def run_task():
        subprocess.Popen(["sleep", "600"])
        os.system("sleep 600 &")


def start_process_and_raise():
    def run_task():
        multiprocessing.Process(target=time.sleep, args=[600]).start()
        1 / 0


def start_process_pool_and_raise():
    def run_task():
        futures.ProcessPoolExecutor().submit(time.sleep, 600)
        1 / 0


def return_in_forked_child():
    def run_task():
        if os.fork():
            os.wait()


def exit_in_forked_child():
    options = {"execution_timeout": 30}

    def run_task():
        assert os.wait()[1] == 768 if os.fork() else sys.exit(3)


def define_generator_body():
    options = {"do_xcom_push": False}

    def run_task():
        yield


def run_loops_in_threads():
    from concurrent.futures import ThreadPoolExecutor

    def run_task(ctx: Context):
        return list(ThreadPoolExecutor(8).map(lambda n: asyncio.run(ctx.aclient.get_variable(str(n))), range(200)))


def trigger_segfault():
    import ctypes

    def run_task():
        ctypes.string_at(0)


def replace_logging_config():
    import logging.config

    def run_task(ctx: Context):
        handlers = {"console": {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}}
        logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": ["console"]}})
        logging.error("by logging")
        ctx.log.info("by ctx")
        1 / 0


def write_large_output():
    def run_task(ctx: Context):
        for n in range(50_000):
            ctx.log.info("line", n=n)
            print(n)


def map_in_process_pool(method):
    greeting = get_client().get_variable("k")

    def format_greeting(n):
        return f"{greeting} {n}"

    def run_task():
        with multiprocessing.get_context(method).Pool(2) as pool:
            return pool.map(format_greeting, [1, 2])


def call_client_in_child(method):
    def set_variable():
        get_client().set_variable("k", "v")

    def run_task():
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.apply(set_variable)


def define_signal_interference_tasks(function_name):
    def print_ready_and_sleep():
        print("ready")
        time.sleep(600)

    def ignore_sigterm():
        signal.signal(signal.SIGTERM, lambda *_: None)
        print_ready_and_sleep()

    def reset_sigurg():
        signal.signal(signal.SIGURG, signal.SIG_DFL)
        print_ready_and_sleep()

    async def sleep_in_coroutine():
        print_ready_and_sleep()

    async def gather_sleep_coroutines():
        await asyncio.gather(sleep_in_coroutine(), asyncio.sleep(600), return_exceptions=True)

    def block_event_loop():
        asyncio.run(gather_sleep_coroutines())

    def run_task():
        try:
            globals()[function_name]()
        finally:
            print("cleaned")
