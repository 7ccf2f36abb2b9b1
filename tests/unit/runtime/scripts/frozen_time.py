import logging
import re
import subprocess
import time

import freezegun


def log_and_call_client(freezes_at_import, is_async):
    from datetime import UTC, datetime

    from dagwire import Context

    if freezes_at_import:
        freezegun.freeze_time("2001-02-03").start()

    def run_sync_task(ctx: Context):
        if not freezes_at_import:
            freezegun.freeze_time("2001-02-03").start()
        ctx.log.info("frozen")
        logging.info("by logging")
        ctx.client.get_dag_run_count(dag_id="d", logical_dates=[datetime.now(UTC)])
        return str(ctx.client.get_previous_dag_run().run_after)

    async def run_async_task(ctx: Context):
        return run_sync_task(ctx)

    run_task = run_async_task if is_async else run_sync_task


def exceed_timeout(freezes_at_import, is_async):
    if freezes_at_import:
        freezegun.freeze_time("2001-02-03").start()
    options = {"execution_timeout": 1}

    def start_child_process():
        if not freezes_at_import:
            freezegun.freeze_time("2001-02-03").start()
        subprocess.Popen("trap '' TERM; sleep 600", shell=True)

    def run_sync_task():
        start_child_process()
        re.match("(a+)+b", "a" * 64)

    async def run_async_task():
        start_child_process()
        time.sleep(600)

    run_task = run_async_task if is_async else run_sync_task


def call_task_with_kit():
    freezegun.freeze_time("2001-02-03").start()
    from datetime import UTC, datetime

    from dagwire import Context
    from dagwire.testing import Kit

    def run_sync_task(ctx: Context):
        ctx.log.info("frozen")
        return ctx.client.get_variable("k") + str(datetime.now(UTC).year)

    async def run_async_task(ctx: Context):
        return run_sync_task(ctx)

    for function in (run_sync_task, run_async_task):
        print(Kit(variables={"k": "in "}).call(function).value)
