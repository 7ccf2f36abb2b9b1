"""Running the real task runner in the test's process, against the local API server."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakSet

from msgspec import Raw, json, msgpack

from dagwire.authoring.config import HandlerConfig
from dagwire.authoring.edge_resolution import resolve_edges
from dagwire.authoring.graph import Graph, TaskNode
from dagwire.authoring.handler import ANY_DAG, TaskHandler
from dagwire.authoring.task import Task, TaskRef
from dagwire.errors import UsageError
from dagwire.host.supervisor import LogRecordData
from dagwire.local.api_server import LocalApiServer
from dagwire.local.bundle_process import build_task_environment
from dagwire.local.database import InMemoryDatabase
from dagwire.protocol.framing import Frame
from dagwire.protocol.message import Request, decode_body, to_builtin_datetime
from dagwire.protocol.startup import StartupDetails
from dagwire.runtime.airflow_shim.import_hook import PatchingFinder
from dagwire.runtime.airflow_shim.patches import build_patches
from dagwire.runtime.api.context_var import find_current_context
from dagwire.runtime.api.task_state import Job, TaskExecutionState
from dagwire.runtime.ipc.channel import Waiter
from dagwire.runtime.ipc.dispatcher import RequestDispatcher
from dagwire.runtime.log.sink import LogSink
from dagwire.runtime.log.writer import LogWriter
from dagwire.runtime.process.cancellation import Cancellation, T
from dagwire.runtime.task.runner import TaskRunner
from dagwire.values.introspection.signature import get_function_name

Target = Task[..., Any] | TaskRef[Any] | TaskHandler | Callable[..., Any]

_ADAPTERS = build_patches(lambda: find_current_context() is not None)
_patched_modules: WeakSet[ModuleType] = WeakSet()


def build_job(target: Target) -> tuple[Job, str, str]:
    """Return the job for `target`, with its Dag id and task id."""
    if isinstance(target, TaskHandler):
        return Job.from_handler(target), "test" if target.dag_id == ANY_DAG else target.dag_id, target.task_id
    if not isinstance(target, Task | TaskRef):
        return Job(target, HandlerConfig(multiple_outputs=False), {}), "test", get_function_name(target)
    node: TaskNode = target._member if isinstance(target, TaskRef) else target._resolve_node()
    graph: Graph = node.graph
    if not graph.is_registered:
        resolve_edges(graph)
    return Job.from_task(node), graph.dag_id, node.id


class InProcessCancellation(Cancellation):
    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Run coroutines on `loop` if it is set, so that they can use the test's async fixtures."""
        super().__init__()
        self._loop = loop

    def run_awaitable(self, awaitable: Awaitable[T]) -> T:
        if self._loop is None:
            if asyncio._get_running_loop():
                getattr(awaitable, "close", lambda: None)()
                raise UsageError("in an async test, use `await kit.acall(...)`")
            return super().run_awaitable(awaitable)

        async def capture_outcome() -> Callable[[], T]:
            try:
                result = await self.await_with_cancellation(awaitable)
            except BaseException as error:  # a SystemExit would otherwise end the test's loop
                return partial(_raise_error, error)
            return lambda: result

        return asyncio.run_coroutine_threadsafe(capture_outcome(), self._loop).result()()


class _DirectChannel:
    def __init__(self, api_server: LocalApiServer) -> None:
        self._api_server = api_server
        self._lock = threading.RLock()

    def submit_request(self, request_type: type[Request], body: Raw, waiter: Waiter) -> None:
        with self._lock:
            response = self._api_server.handle_request(body)
        waiter(Frame(0, *(Raw(msgpack.encode(value, enc_hook=to_builtin_datetime)) for value in response)))


class _SinkHandler(logging.Handler):
    def __init__(self, sink: LogSink) -> None:
        super().__init__()
        self._sink = sink

    def emit(self, record: logging.LogRecord) -> None:
        self._sink.forward_record(record, self)


def run_job(
    job: Job, details: StartupDetails, server: LocalApiServer, cancellation: Cancellation, database: InMemoryDatabase
) -> tuple[list[LogRecordData], BaseException | None]:
    """Run `job`, and return its log records and the exception that it raised, if any."""
    records: list[LogRecordData] = []
    sink = LogSink(LogWriter(lambda line: records.append(json.decode(line))))
    # A round trip gives `details` the types that a task process would decode.
    details = decode_body(Raw(msgpack.encode(details, enc_hook=to_builtin_datetime)), StartupDetails)
    state = TaskExecutionState(RequestDispatcher(_DirectChannel(server), details), details, cancellation, sink)
    state.dispatcher.environment = build_task_environment(database)
    with _isolate_process_state(sink):
        TaskRunner(state).run_task(lambda: job)
    if isinstance(state.error, KeyboardInterrupt):
        raise state.error
    return records, state.error


@contextmanager
def _isolate_process_state(sink: LogSink) -> Iterator[None]:
    """Forward logging to `sink`, and afterwards restore the process state that a task changes."""
    handler, level = _SinkHandler(sink), logging.root.level
    original_names = set(os.environ)

    def attach_handler() -> None:
        logging.root.addHandler(handler)
        logging.root.setLevel(min(level, sink.get_threshold("")))

    attach_handler()
    try:
        with _patch_airflow_hooks(attach_handler):
            yield
    finally:
        logging.root.removeHandler(handler)
        logging.root.setLevel(level)
        for name in os.environ.keys() - original_names:
            if name.startswith("AIRFLOW_CTX_"):
                del os.environ[name]


def _raise_error(error: BaseException) -> Any:
    raise error


@contextmanager
def _patch_airflow_hooks(restore_logging: Callable[[], object]) -> Iterator[None]:
    """Route the lookups of Airflow's hooks to the running task, inside the block.

    Other tests may use the same Airflow, so Airflow initializes normally, and queries the kit only while a task runs.
    `restore_logging` is called if the task is the first to import Airflow, which replaces the root logger's handlers.
    """
    for name in _ADAPTERS.keys() & sys.modules.keys():
        _patch_module(name, sys.modules[name])
    finder = PatchingFinder(
        {}, {name: partial(_patch_module, name) for name in _ADAPTERS}, {"airflow": lambda _: restore_logging()}
    )
    sys.meta_path.insert(0, finder)
    saved_stores = dict(_get_object_store_cache())
    _get_object_store_cache().clear()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _get_object_store_cache().clear()
        _get_object_store_cache().update(saved_stores)


def _patch_module(name: str, module: object) -> None:
    if isinstance(module, ModuleType) and module not in _patched_modules:  # a test may have put a mock there
        _patched_modules.add(module)
        _ADAPTERS[name](module)


def _get_object_store_cache() -> dict[str, Any]:
    """Return ObjectStoragePath's cache of file systems by Connection id. Another kit may redefine an id."""
    return getattr(sys.modules.get("airflow.sdk.io.store"), "_STORE_CACHE", {})
