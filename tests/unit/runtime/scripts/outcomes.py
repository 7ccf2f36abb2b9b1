import asyncio
import atexit
import hashlib
import os
import pathlib
import re
import signal
import subprocess
import threading
import time

from dagwire import Context, TaskCancelled


def raise_in_finally_block():
    def run_task():
        try:
            print("ready")
            time.sleep(60)
        finally:
            raise ValueError("late")


def abort_at_exit():
    import atexit

    def run_task():
        atexit.register(os.abort)


def start_child_ignoring_sigterm():
    def run_task():
        subprocess.Popen("trap '' TERM; sleep 600 & sleep 600", shell=True)
        print("ready")
        time.sleep(600)


def hold_gil():
    options = {"execution_timeout": 0.3}

    def run_task():
        sum(range(10**13))


def register_exit_handlers(directory):
    unclosed_file = open(f"{directory}/open", "w")  # noqa: SIM115
    options = {"on_success_callback": lambda _: threading.Thread(target=time.sleep, args=[600]).start()}

    def run_task():
        unclosed_file.write("kept")
        atexit.register(pathlib.Path(directory, "atexit").write_text, "ran")
        atexit.register(lambda: 1 / 0)


def define_sleeping_handlers():
    def sleep_in_sync_task(ctx: Context):
        try:
            print("ready")
            time.sleep(600)
        except Exception:
            return "swallowed"
        finally:
            ctx.client.xcom_push("cleaned", ctx.cancelled)

    async def sleep_in_async_task(ctx: Context):
        try:
            print("ready")
            await asyncio.sleep(600)
        except Exception:
            return "swallowed"
        finally:
            await ctx.aclient.xcom_push("cleaned", ctx.cancelled)

    async def block_event_loop(ctx: Context):
        try:
            print("ready")
            time.sleep(600)
        except Exception:
            return "swallowed"
        finally:
            await ctx.aclient.xcom_push("cleaned", ctx.cancelled)

    async def sleep_in_thread(ctx: Context):
        try:
            print("ready")
            await asyncio.to_thread(time.sleep, 600)
        except Exception:
            return "swallowed"
        finally:
            ctx.client.xcom_push("cleaned", ctx.cancelled)


def catch_cancellation(continue_task):
    def run_task():
        try:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(600)
        except TaskCancelled:
            return continue_task()


def define_blocking_handlers():
    options = {"execution_timeout": 0.3}

    def call_sleep():
        time.sleep(600)

    def run_child_process():
        subprocess.run(["sleep", "600"])

    def wait_for_child_process():
        with subprocess.Popen(["sleep", "600"]) as child:
            child.wait()

    def match_regex():
        re.match("(a+)+b", "a" * 64)

    def hash_password():
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

    def run_event_loop():
        asyncio.run(asyncio.sleep(600))
