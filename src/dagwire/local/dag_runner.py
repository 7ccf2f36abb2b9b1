"""Running a Dag, and the Dags that it triggers, with a real subprocess for each task."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskGroup

from dagwire.authoring.params import Param, resolve_params
from dagwire.host.spawn import LaunchSpec
from dagwire.local.api_server import ApiError, LocalApiServer
from dagwire.local.dag_model import SerializedDagView, SerializedTask, strip_type_tags
from dagwire.local.database import InMemoryDatabase, LocalDagRun, LocalTaskInstance, TaskInstanceGroup, create_run
from dagwire.local.errors import LocalError
from dagwire.local.scheduler import RunScheduler
from dagwire.local.task_runner import LocalTaskRunner, RunObserver
from dagwire.local.triggerer import LocalTriggerer
from dagwire.protocol.message import ErrorResponse
from dagwire.protocol.requests import TriggerDagRun
from dagwire.protocol.startup import ArgBinding, LoopContext

_MAX_RUNS = 1000


@dataclass(eq=False, repr=False)
class LocalDagRunner:
    launch_spec: LaunchSpec
    dags: Mapping[str, Any]
    database: InMemoryDatabase
    triggerer: LocalTriggerer
    observer: RunObserver
    parallelism: int = 16  # Airflow's default for one Dag

    def __post_init__(self) -> None:
        variables = {"DAGWIRE_LOCAL": "skip-waits"} if self.triggerer.skip_waits else {}
        self.launch_spec = self.launch_spec._replace(environment={**self.launch_spec.environment, **variables})
        self._schedulers: dict[LocalDagRun, RunScheduler] = {}
        self._task_runners: dict[LocalTaskInstance, LocalTaskRunner] = {}
        self._stopped_runs: set[LocalDagRun] = set()
        self._is_stopped = False

    async def run_dag(self, run: LocalDagRun) -> None:
        """Execute `run`, and return once all the runs that it triggered have finished too."""
        _check_params(self.dags[run.data.dag_id], run)
        async with anyio.create_task_group() as self._runs:
            self._runs.start_soon(self._execute_run, self.database.add_run(run))

    async def run_task(self, run: LocalDagRun, task_id: str, arguments: list[ArgBinding]) -> None:
        """Run the native task or handler `task_id`, ignoring its upstream tasks."""
        dag = self.dags.get(run.data.dag_id)
        task = SerializedDagView(dag).tasks[task_id] if dag else SerializedTask(task_id, {})
        group = TaskInstanceGroup(self.database.add_run(run), task_id, task.loop_id, 1 if task.loop else 0)
        if task.expansion:
            group.expand_instances(1)
        (instance,) = group.instances
        async with anyio.create_task_group() as self._runs:
            instance.set_state(await self._run_instance(task, instance, [], False, arg_bindings=arguments or None))
            self.observer.handle_state_change(instance)
        run.state = "failed" if instance.state == "failed" else "success"

    def request_stop(self) -> None:
        """Request cancellation of the running tasks, and stop scheduling new ones."""
        self._is_stopped = True
        for task_runner in self._task_runners.values():
            task_runner.request_stop()

    def skip_tasks(self, source: LocalTaskInstance, task_ids: list[str]) -> None:
        if scheduler := self._schedulers.get(source.group.run):
            scheduler.skip_tasks(source, task_ids)

    def trigger_dag_run(self, request: TriggerDagRun) -> ErrorResponse | None:
        if request.dag_id not in self.dags:
            raise ApiError(404, "only the Dags of this bundle can be triggered locally")
        if len(self._schedulers) >= _MAX_RUNS:
            raise ApiError(429, f"one command starts {_MAX_RUNS} runs at most")
        conf = {key: msgspec.msgpack.decode(value) for key, value in (request.conf or {}).items()}
        fields = {"run_id": request.run_id, "run_type": "operator_triggered", "note": request.note}
        run_after = request.run_after or datetime.now(UTC)
        run = create_run(request.dag_id, conf, request.logical_date, run_after=run_after, **fields)
        for (dag_id, run_id), existing_run in self.database.runs.items():
            is_same_date = request.logical_date is not None and existing_run.data.logical_date == request.logical_date
            if dag_id == request.dag_id and (run_id == request.run_id or is_same_date):
                if not request.reset_dag_run or run_id != request.run_id:
                    return ErrorResponse("DAGRUN_ALREADY_EXISTS")
                self._stop_run(existing_run)
                run = LocalDagRun(existing_run.data)  # as in Airflow, the new conf is not applied
        try:
            _check_params(self.dags[request.dag_id], run)
        except LocalError as error:
            raise ApiError(400, str(error)) from None
        self._runs.start_soon(self._execute_run, self.database.add_run(run))
        return None

    async def _execute_run(self, run: LocalDagRun) -> None:
        view = SerializedDagView(self.dags[run.data.dag_id])
        scheduler = self._schedulers[run] = RunScheduler(view, run, self.observer.handle_state_change)
        # Each run has a separate semaphore, so a task that waits for another run cannot starve it.
        run_semaphore = anyio.Semaphore(min(self.parallelism, view.dag.get("max_active_tasks", self.parallelism)))
        semaphores = {task: [*_create_task_semaphores(task), run_semaphore] for task in view.tasks.values()}

        async def execute_instance(instance: LocalTaskInstance, task_group: TaskGroup) -> None:
            task = view.tasks[instance.group.task_id]
            is_terminal_mapped = bool(task.loop and view.tasks[task.loop["terminal_task_id"]].expansion)
            state = await self._run_instance(task, instance, semaphores[task], is_terminal_mapped)
            if not instance.is_finished:
                scheduler.finish_instance(instance, state)
            if state == "failed" and view.dag.get("fail_fast"):
                self._abort_unfinished_instances(view, run, scheduler)
            start_ready_instances(task_group)

        def start_ready_instances(task_group: TaskGroup) -> None:
            for instance in scheduler.iterate_ready_instances():
                if self._is_stopped or run in self._stopped_runs:
                    instance.set_state(None)
                else:
                    task_group.start_soon(execute_instance, instance, task_group)

        async def enforce_run_timeout() -> None:
            await anyio.sleep(view.dag.get("dagrun_timeout", math.inf))
            message = f"Dag {view.dag_id} passed its dagrun_timeout"
            self.observer.handle_log_record(None, {"level": "error", "event": message})
            for instance in [instance for instance in run.iterate_instances() if not instance.is_finished]:
                scheduler.finish_instance(instance, "skipped")
            self._stop_run(run)

        async with anyio.create_task_group() as timers:
            timers.start_soon(enforce_run_timeout)
            async with anyio.create_task_group() as task_group:
                start_ready_instances(task_group)
            timers.cancel_scope.cancel()
        run.state = "failed" if self._is_stopped or run in self._stopped_runs else scheduler.get_final_state()

    async def _run_instance(
        self,
        task: SerializedTask,
        instance: LocalTaskInstance,
        semaphores: list[anyio.Semaphore],
        is_terminal_mapped: bool,
        **context: Any,
    ) -> str:
        if loop := task.loop:
            count, terminal = loop["max_iterations"], loop["terminal_task_id"]
            context["loop"] = LoopContext(instance.group.iteration, count, terminal, is_terminal_mapped)
        api_server = LocalApiServer(self.database, instance, self)
        task_runner = LocalTaskRunner(
            instance, task.fields, self.launch_spec, api_server, self.triggerer, self.observer
        )
        if self._is_stopped:
            task_runner.request_stop()
        self._task_runners[instance] = task_runner
        try:
            return await task_runner.run_instance(semaphores, **context)
        finally:
            del self._task_runners[instance]

    def _stop_run(self, run: LocalDagRun) -> None:
        self._stopped_runs.add(run)
        for instance, task_runner in self._task_runners.items():
            if instance.group.run is run:
                task_runner.request_stop()

    def _abort_unfinished_instances(self, view: SerializedDagView, run: LocalDagRun, scheduler: RunScheduler) -> None:
        for instance in list(run.iterate_instances()):
            if not instance.is_finished and not view.tasks[instance.group.task_id].is_teardown:
                if instance.state != "running":
                    scheduler.finish_instance(instance, "skipped")
                if instance in self._task_runners:
                    self._task_runners[instance].request_stop()


def _create_task_semaphores(task: SerializedTask) -> list[anyio.Semaphore]:
    limits = (task.fields.get(name) for name in ("max_active_tis_per_dag", "max_active_tis_per_dagrun"))
    return [anyio.Semaphore(limit) for limit in limits if limit]


def _check_params(dag: dict[str, Any], run: LocalDagRun) -> None:
    """Raise LocalError if the conf of `run` violates the params of `dag`. Airflow would not create such a run."""
    params = {}
    for name, data in strip_type_tags(dag["params"]):
        is_required = data["default"] == {"__type": "arg_not_set", "__var": None}
        params[name] = Param(msgspec.UNSET if is_required else data["default"], schema=data["schema"])
    try:
        resolve_params([params], run.data.conf or {})
    except ValueError as error:
        raise LocalError(f"Dag {dag['dag_id']!r}: {error}") from None


def choose_dag(dag_ids: list[str], requested_id: str | None) -> str:
    if requested_id in dag_ids or (requested_id is None and len(dag_ids) == 1):
        return requested_id or dag_ids[0]
    if not dag_ids:
        raise LocalError("the bundle has no native Dag. To run one of its handlers, name it with --task")
    reason = f"has no native Dag {requested_id!r}" if requested_id else "has several Dags"
    raise LocalError(f"the bundle {reason}; name one of: {', '.join(dag_ids)}")
