"""The context dict that Airflow's notifiers expect."""

import copy
import datetime
import inspect
import os
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from lazy_object_proxy import Proxy

from dagwire.errors import DagwireError
from dagwire.protocol.requests import PrevSuccessfulDagRunResult
from dagwire.runtime.api.context import Context
from dagwire.runtime.task.services import callback_option
from dagwire.runtime.task.templates import rendering
from dagwire.runtime.task.templates.macros import convert_to_pendulum

_STATE_BY_CALLBACK = {
    "on_success_callback": "success",
    "on_failure_callback": "failed",
    "on_retry_callback": "up_for_retry",
    "on_skipped_callback": "skipped",
}


class _StockContextBuilder(rendering.TemplateRenderer):
    """A builder of the complete template context, since Airflow does the rendering and may need any name."""

    def build_context(self) -> dict[str, Any]:
        context, ti = self._context, self._variables["ti"]
        ti.task = SimpleNamespace(**self._get_task_options() | {"task_id": ti.task_id, "dag_id": ti.dag_id})
        ti.state = _STATE_BY_CALLBACK.get(callback_option.get(), "running")
        names = {name: _convert_datetime(value) for name, value in self._variables.items()}
        names |= {name: getattr(context, name) for name in rendering._EVENT_VARIABLES}
        get_previous_dates = cache(self._fetch_previous_dates)
        for name in (f"prev_{field}_success" for field in PrevSuccessfulDagRunResult.__struct_fields__):
            names[name] = Proxy(partial(lambda name: _convert_datetime(get_previous_dates()[name]), name))
        if context.exception is not None:
            names["exception"] = context.exception
        return names | {"task": ti.task, "dag": self._build_dag()}

    def _build_dag(self) -> Any:
        job, dag = self._state.job, self._variables["dag"]
        if code := getattr(job.function and inspect.unwrap(job.function), "__code__", None):
            self._environment.loader = rendering.jinja2.FileSystemLoader(os.path.dirname(code.co_filename))
        dag.render_template_as_native_obj = job.dag.render_template_as_native_obj
        dag.get_template_env = lambda **_: self._environment
        return dag


def _convert_datetime(value: object) -> object:
    return convert_to_pendulum(value) if type(value) is datetime.datetime else value


def build_stock_context(context: Context) -> dict[str, Any]:
    try:
        context.params
    except DagwireError:  # invalid params may be the cause of the failure, whose alert must still be sent
        context = copy.copy(context)
        vars(context)["params"] = context.dag_run.conf
    return _StockContextBuilder(context._state, context).build_context()
