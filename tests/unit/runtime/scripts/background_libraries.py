import gc
import importlib.util
import multiprocessing
import pathlib
import sys
import threading
import time
import weakref
from concurrent import futures


def define_marker_writer_and_executor_factory():
    fork_context = multiprocessing.get_context("fork")
    options = {"execution_timeout": 20}

    def write_marker_file():
        time.sleep(0.3)
        pathlib.Path("written").touch()

    def create_vendored_executor():  # a separate copy of the executor's module, like joblib's loky
        origin = importlib.util.find_spec("concurrent.futures.process").origin
        spec = importlib.util.spec_from_file_location("vendored", origin)
        sys.modules["vendored"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        executor = module.ProcessPoolExecutor(1, fork_context)
        executor.submit(int).result()
        return executor


def reuse_executor_in_thread(create_vendored_executor, write_marker_file):
    def run_task():
        executor = create_vendored_executor()
        threading.Timer(0.3, executor.submit, [write_marker_file]).start()


def create_executor_in_thread(create_vendored_executor, write_marker_file):
    def submit_marker_write():
        global executor
        executor = create_vendored_executor()
        executor.submit(write_marker_file)

    def run_task():
        threading.Timer(0.3, submit_marker_write).start()


def register_exit_hook(write_marker_file):
    def wait_for_exit_hook():
        stop_event = threading.Event()
        threading._register_atexit(stop_event.set)
        stop_event.wait()
        write_marker_file()

    def run_task():
        threading.Timer(0.3, wait_for_exit_hook).start()


def join_main_thread(write_marker_file):
    def run_task():
        stop_event = threading.Event()
        threading.Thread(target=lambda: (stop_event.wait(), write_marker_file())).start()
        threading.Thread(target=lambda: (threading.main_thread().join(), stop_event.set())).start()


def start_kill_timer(fork_context, write_marker_file):
    def run_task():
        child = fork_context.Process(target=write_marker_file)
        child.start()
        timer = threading.Timer(600, child.kill)
        timer.daemon = True
        timer.start()


def register_finalizer(fork_context, write_marker_file):
    def run_task():
        child = fork_context.Process(target=time.sleep, args=[600])
        child.start()
        weakref.finalize(write_marker_file, child.terminate)
        write_marker_file()


def freeze_gc_with_thread_pool(write_marker_file):
    def run_task():
        futures.ThreadPoolExecutor().submit(write_marker_file)
        gc.freeze()


def freeze_gc_with_process_pool(fork_context, write_marker_file):
    def run_task():
        futures.ProcessPoolExecutor(1, fork_context).submit(write_marker_file)
        gc.freeze()
