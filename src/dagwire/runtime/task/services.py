"""Invocation of a task's body and callbacks, and the services that the runtime gives to a task's kind."""

import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from dagwire.authoring.config import Callbacks
from dagwire.authoring.kinds.base import RunsClient
from dagwire.errors import InvalidValue, TaskCancelled, describe_exception
from dagwire.protocol.outcomes import LoopDecisionPayload
from dagwire.runtime.api.context import Context
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.runtime.process.shutdown import flush_files
from dagwire.runtime.task.outcome import translate_exception
from dagwire.values.introspection.signature import Signature

callback_option = ContextVar("dagwire_callback", default="")
"""The name of the option whose callback is running, such as "on_failure_callback"."""

_MAX_LOOP_REASON_BYTES = 512
_MAX_LOCAL_SLEEP_SECONDS = 0.05


def _reject_generator(result: object, source_name: str) -> None:
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise InvalidValue(f"{source_name} gave a generator, whose body has not run. Return a list")


def _register_function_imports(function: object) -> None:
    """Make the leading imports of `function` count as loaded for the values that are decoded before it runs."""
    from dagwire.values import loaded_libraries

    def list_imports() -> tuple[str, ...]:
        from dagwire.runtime.task.function_imports import list_function_imports

        return list_function_imports(function)

    loaded_libraries.list_task_imports = list_imports


class UserCodeInvoker:
    def __init__(self, state: TaskExecutionState, context: Context) -> None:
        self._state = state
        self._context = context
        self._pid = os.getpid()

    def call_function(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, await its result if that is awaitable, and translate Airflow's exceptions."""
        try:
            result = function(*args, **kwargs)
            if isinstance(result, Awaitable):
                result = self._state.cancellation.run_awaitable(result)
        except BaseException as error:
            if (translated := translate_exception(error, self._state)) is error:
                raise
            raise translated from error
        self.exit_if_forked(None)
        return result

    def run_callbacks(self, option: str, callbacks: Callbacks, *, is_cancellable: bool) -> None:
        for callback in callbacks:
            token = callback_option.set(option)
            try:
                _reject_generator(self.call_function(callback, self._context), option)
            except BaseException as error:
                if isinstance(error, TaskCancelled) and is_cancellable:
                    raise
                message = f"{option} failed, which changes no outcome: {describe_exception(error)}"
                self._state.write_log(logging.ERROR, message, error)
            finally:
                callback_option.reset(token)

    def exit_if_forked(self, error: BaseException | None) -> None:
        """Exit if this is a child of `os.fork()` that returned from user code. Only the parent reports the outcome."""
        if os.getpid() != self._pid:
            code = error.code if isinstance(error, SystemExit) else error
            if error is not None and not isinstance(error, SystemExit):
                self._state.write_log(logging.ERROR, f"A forked process failed: {describe_exception(error)}", error)
            flush_files(sys.stdout, sys.stderr)
            os._exit(code if isinstance(code, int) else int(code is not None))


class RuntimeTaskServices:
    """The implementation of `authoring.kinds.base.TaskServices`, which documents each member."""

    def __init__(self, state: TaskExecutionState, context: Context, invoker: UserCodeInvoker) -> None:
        self._state = state
        self._context = context
        self._invoker = invoker
        self.config: Any = state.job.config
        self.details = state.details
        self.execute_call = state.dispatcher.run_call
        self.write_log = state.write_log
        self.defer = context.defer
        self.mask_secrets = state.dispatcher.masker.redact_text

    @property
    def timezone(self) -> str | int:
        return self._state.job.dag.timezone

    @property
    def rendered_map_index(self) -> str | None:
        return self._state.rendered_map_index

    @property
    def client(self) -> RunsClient:
        return self._context.client

    def bind_body(
        self,
        default_function: Callable[..., Any] = lambda: None,
        *,
        default_resume_result: Any = None,
        allow_generator: bool = False,
    ) -> Callable[[], Any]:
        if self.config.on_execute_callback or self.details.ti_context.next_method is not None:
            _register_function_imports(self._state.job.function)
        if self.details.ti_context.next_method is None:
            function = self._state.job.function or default_function
            args, kwargs = self._resolve_arguments(function)
            self._invoker.run_callbacks("on_execute_callback", self.config.on_execute_callback, is_cancellable=True)
        else:
            from dagwire.runtime.api.deferral import bind_resume_function

            function, args, kwargs = bind_resume_function(self._state, self._context, default_resume_result)

        def call_body() -> Any:
            result = self._invoker.call_function(function, *args, **kwargs)
            if not allow_generator:
                _reject_generator(result, "the task")
            if remote_objects := sys.modules.get("dagwire.runtime.api.remote_objects"):  # only it creates proxies
                result = remote_objects.remove_proxies(result)
            return result

        return call_body

    def get_resume_event(self) -> Any:
        from dagwire.runtime.api.deferral import decode_resume_kwargs

        return None if self.details.ti_context.next_method is None else decode_resume_kwargs(self._state)["event"] or {}

    def sleep(self, seconds: float, *, is_polling: bool = False) -> float:
        mode = os.environ.get("DAGWIRE_LOCAL")  # only `dagwire run` sets it
        if mode == "skip-waits" or (mode and is_polling):  # polling a local host is free
            seconds = min(seconds, _MAX_LOCAL_SLEEP_SECONDS)
        time.sleep(seconds)
        return seconds

    def follow_branches(self, choice: Any) -> Any:
        from dagwire.runtime.task.branching import follow_branches

        return follow_branches(self._state, choice)

    def skip_downstream(self, *, recursive: bool) -> bool:
        from dagwire.runtime.task.branching import skip_downstream

        return skip_downstream(self._state, recursive=recursive)

    def skip_if_timed_out(self) -> None:
        self._state.skips_on_timeout = True

    def decide_loop(self, stop: bool, reason: str | None) -> None:
        text = self._state.sanitize_text(str(reason or ""), _MAX_LOOP_REASON_BYTES)
        text = text.encode()[:_MAX_LOOP_REASON_BYTES].decode(errors="ignore")
        self._state.loop_decision = LoopDecisionPayload(stop, text or None)

    def _resolve_arguments(self, function: Callable[..., Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if (operator := self._state.job.operator) and operator.body:
            from dagwire.runtime.inline.call import resolve_inline_arguments

            return resolve_inline_arguments(function, operator, self._state, self._context)
        signature = Signature(function)
        if not (signature.parameters or self.details.ti_context.arg_bindings or self.config.map_index_template):
            return signature.prepare_call({}, self._context)
        from dagwire.runtime.task.arguments import ArgumentResolver

        _register_function_imports(function)
        return ArgumentResolver(self._state, self._context).resolve_arguments(signature)
