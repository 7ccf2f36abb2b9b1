"""Execution of one try of a task, from the lookup of its job to the report of its single outcome."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from dagwire import settings
from dagwire.authoring.kinds.base import TaskSuspension
from dagwire.errors import DagwireError, InvalidValue, SkipTask, TaskError
from dagwire.protocol.outcomes import SetExecutionTimeout
from dagwire.protocol.tracing import get_trace_variables
from dagwire.runtime.api.backend_checks import check_impersonation
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.context_var import activate_context
from dagwire.runtime.api.task_state import Job, TaskExecutionState
from dagwire.runtime.log.records import get_user_traceback
from dagwire.runtime.process.shutdown import flush_files
from dagwire.runtime.task.outcome import TaskTermination, build_success, handle_task_exception
from dagwire.runtime.task.services import RuntimeTaskServices, UserCodeInvoker


class TaskRunner:
    def __init__(self, state: TaskExecutionState) -> None:
        self._state = state
        self._context = Context(state)
        self._invoker = UserCodeInvoker(state, self._context)
        self._report_lock = threading.RLock()
        self.is_reporting = False

    def run_task(self, find_job: Callable[[], Job]) -> int:
        """Run the job that `find_job` returns, report its outcome, and return the process's exit code."""
        with activate_context(self._context):
            try:
                with self._state.cancellation.allow_interrupts():
                    self._state.job = find_job()
                    termination = self._execute_job()
                self._state.cancellation.raise_if_requested()
            except BaseException as error:
                self._invoker.exit_if_forked(error)
                if os.environ.get("DAGWIRE_PDB"):
                    _start_post_mortem(error)
                return self.report_exception(error)
            return self._report_outcome(termination) if self._acquire_report_lock() else 1

    def report_exception(self, error: BaseException) -> int:
        """Report the outcome that `error` causes, and return the process's exit code."""
        return self._report_outcome(handle_task_exception(error, self._state)) if self._acquire_report_lock() else 1

    def _acquire_report_lock(self) -> bool:
        """Acquire the report lock, and return whether no outcome is reported yet. Other threads block until exit."""
        self._report_lock.acquire()
        is_first, self.is_reporting = not self.is_reporting, True
        return is_first

    def _execute_job(self) -> TaskTermination:
        state, job, config = self._state, self._state.job, self._state.job.config
        if state.dispatcher.host and state.dispatcher.host.lost:
            raise TaskError(f"the task's process {state.dispatcher.host.lost}")
        self._prepare_task()
        timeout = 0 if os.environ.get("DAGWIRE_PDB") else float(config.execution_timeout or 0)
        if timeout:
            state.dispatcher.send_request(SetExecutionTimeout(timeout))
        with state.cancellation.enforce_timeout(timeout) if timeout else nullcontext():
            result = self._run_body_and_wait_for_work()
        state.cancellation.raise_if_requested()
        if (result is not None or job.is_mapped_over) and config.do_xcom_push:
            from dagwire.runtime.task.results import push_result

            push_result(state, result)
        if not config.outlets:
            return build_success(state, [], [])
        return build_success(state, *state.dispatcher.run_call(self._context.outlet_events._build_report()))

    def _run_body_and_wait_for_work(self) -> object:
        """Run the body, then wait for background work unless the body failed, since that work may then never end."""
        try:
            result = self._state.job.kind.run(RuntimeTaskServices(self._state, self._context, self._invoker))
        except (SkipTask, TaskSuspension) as error:
            self._invoker.exit_if_forked(error)
            self._wait_for_background_work()
            raise
        self._wait_for_background_work()
        return result

    def _wait_for_background_work(self) -> None:
        self._state.cancellation.raise_if_requested()
        self._state.cancellation.wait_for_background_work(partial(self._state.write_log, logging.INFO))

    def _prepare_task(self) -> None:
        state, job = self._state, self._state.job
        check_impersonation()
        if job.node and job.node.config.email:  # the Dag processor's coordinator may differ from the worker's
            from dagwire.runtime.task.email import validate_email_support

            validate_email_support(job.node, state.dispatcher.host)
        state.dispatcher.bundle_task_ids = job.bundle_task_ids
        if not job.operator:  # Airflow's task runner has already exported them, with the owner
            _export_context(self._context, job.node.config.owner if job.node else settings.get_settings().default_owner)
        for key in state.details.ti_context.xcom_keys_to_clear or ():
            self._context.client.xcom_delete(key)
        if job.config.params or job.node:
            self._context.params  # invalid params fail the task before its body starts
        if job.config.inlets or job.config.outlets:
            from dagwire.runtime.api.asset_events import validate_assets_active

            validate_assets_active(state)

    def _report_outcome(self, termination: TaskTermination) -> int:
        state = self._state
        flush_files(sys.stdout, sys.stderr)
        # Airflow reads the log for as long as the task runs, but only for a limited time after the outcome.
        while state.cancellation.reason is None and not state.log_sink.writer.wait_until_drained(0.1):
            pass
        try:
            state.dispatcher.send_request(termination.outcome)
        except DagwireError as error:
            if isinstance(error, InvalidValue) and state.error is None:  # nothing was sent
                self.is_reporting = False
                return self.report_exception(error)
            state.write_log(logging.ERROR, f"The task's outcome could not be reported: {error}")
            return 1
        self._invoker.run_callbacks(termination.callback_option, termination.callbacks, is_cancellable=False)
        return 0


def _start_post_mortem(error: BaseException) -> None:
    """Open the debugger at `error`. Only `dagwire run` requests this, with DAGWIRE_PDB."""
    import bdb
    import pdb

    traceback = get_user_traceback(error)
    if traceback and isinstance(error, Exception) and not isinstance(error, SkipTask | bdb.BdbQuit):
        print(f"{type(error).__name__}: {error}\nEntering the debugger. `c` lets the task fail.", file=sys.stderr)
        pdb.post_mortem(traceback)


def _export_context(context: Context, owner: str) -> None:
    """Export `context` and `owner` as a stock task's `AIRFLOW_CTX_*` variables, with the W3C trace parent."""
    ti, dag_run = context.ti, context.dag_run
    values = {
        "AIRFLOW_CTX_DAG_ID": ti.dag_id,
        "AIRFLOW_CTX_TASK_ID": ti.task_id,
        "AIRFLOW_CTX_TRY_NUMBER": ti.try_number,
        "AIRFLOW_CTX_DAG_RUN_ID": ti.run_id,
        "AIRFLOW_CTX_DAG_OWNER": owner,
        "AIRFLOW_CTX_LOGICAL_DATE": dag_run.logical_date and dag_run.logical_date.isoformat(),
        "AIRFLOW_CTX_TEAM_NAME": dag_run.team_name,
        **get_trace_variables(ti.context_carrier, is_tracing_on=settings.get_settings().tracing_on),
    }
    os.environ.update({name: str(value) for name, value in values.items() if value})
