import asyncio
import atexit
import contextlib
import multiprocessing
import os
import pathlib
import subprocess
import threading
import time
from concurrent import futures

from dagwire import SkipTask


def define_marker_writers():
    fork_context = multiprocessing.get_context("fork")

    def write_marker_file(seconds=0.3):
        time.sleep(seconds)
        pathlib.Path("written").touch()

    def submit_marker_write():
        time.sleep(0.1)
        futures.ThreadPoolExecutor().submit(write_marker_file)

    def write_marker_after_main_thread():
        while threading.main_thread().is_alive():
            time.sleep(0.01)
        write_marker_file()

    shared_executor = futures.ThreadPoolExecutor(1)


def queue_executor_call(shared_executor, write_marker_file):
    def run_task():
        shared_executor.submit(time.sleep, 0.1)
        shared_executor.submit(write_marker_file)


def submit_to_process_pool(fork_context, write_marker_file):
    def run_task():
        futures.ProcessPoolExecutor(1, fork_context).submit(write_marker_file)


def start_thread_and_skip_task(write_marker_file):
    def run_task():
        threading.Thread(target=write_marker_file).start()
        raise SkipTask


def submit_to_executor_in_callback(shared_executor):
    options = {"on_success_callback": lambda _: print(shared_executor.submit(str, "executor is usable").result())}


def start_workers_with_exit_hooks(fork_context):
    def run_task():
        global manager, pool
        manager = fork_context.Manager()
        server = fork_context.Process(target=time.sleep, args=[600])
        server.start()
        atexit.register(server.terminate)
        pool = futures.ProcessPoolExecutor(1, fork_context)
        pool.submit(int).result()
        stop_event = threading.Event()
        threading._register_atexit(stop_event.set)  # as joblib stops its workers
        threading.Thread(target=stop_event.wait).start()
        threading.Thread(target=threading.main_thread().join).start()


def start_blocked_thread():
    options = {"execution_timeout": 1.5}

    def run_task():
        threading.Thread(target=time.sleep, args=[600], name="uploader").start()
        return 1


def start_unjoined_workers(fork_context):
    async def upload_file():
        await asyncio.sleep(600)

    async def run_task():
        global task
        daemon = fork_context.Process(target=time.sleep, args=[600], daemon=True)
        daemon.start()
        threading.Thread(target=time.sleep, args=[600], name="poller", daemon=True).start()
        task = asyncio.create_task(upload_file(), name="uploading")
        return [subprocess.Popen(["sh", "-c", "read line", "--password=hunter2"], stdin=os.pipe()[0]).pid, daemon.pid]


def start_polling_thread():
    def submit_until_shutdown():
        executor = futures.ThreadPoolExecutor(1)
        with contextlib.suppress(RuntimeError):
            while True:
                executor.submit(time.sleep, 0.05).result()

    def run_task():
        threading.Thread(target=submit_until_shutdown, daemon=True).start()
        time.sleep(0.1)
