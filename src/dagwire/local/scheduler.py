"""Trigger rules, and the choice of which task instances of a run are ready. Nothing here starts a process."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec import msgpack

from dagwire.local.dag_model import SerializedDagView, SerializedTask
from dagwire.local.database import TERMINAL_STATES, LocalDagRun, LocalTaskInstance, TaskInstanceGroup
from dagwire.protocol.outcomes import SucceedTask

RUN = "run"
SKIPPED, UPSTREAM_FAILED = "skipped", "upstream_failed"

States = Counter[str | None]


def evaluate_trigger_rule(rule: str, upstream: States, setups: States) -> str | None:
    """Apply the trigger rule `rule`, and return a terminal state, RUN, or None to keep waiting.

    `upstream` counts the states of the direct upstream instances, and `setups` the states of the setups among them.
    """
    total = upstream.total()
    succeeded, skipped = upstream["success"], upstream[SKIPPED]
    failed = upstream["failed"] + upstream[UPSTREAM_FAILED]
    all_finished = succeeded + skipped + failed == total
    if not total or rule == "always":
        return RUN
    # For each rule, conditions with their verdicts. The first true condition applies.
    verdicts: dict[str, list[tuple[object, str]]] = {
        "all_success": [(failed, UPSTREAM_FAILED), (skipped, SKIPPED), (all_finished, RUN)],
        "all_failed": [(succeeded or skipped, SKIPPED), (all_finished, RUN)],
        "all_skipped": [(succeeded or failed, SKIPPED), (all_finished, RUN)],
        "all_done": [(all_finished, RUN)],
        "all_done_min_one_success": [(skipped, SKIPPED), (all_finished, RUN if succeeded else UPSTREAM_FAILED)],
        "all_done_setup_success": [
            (all_finished and (setups["success"] or not setups.total()), RUN),
            (all_finished, SKIPPED if setups[SKIPPED] == setups.total() else UPSTREAM_FAILED),
        ],
        "one_success": [(succeeded, RUN), (all_finished, UPSTREAM_FAILED if failed else SKIPPED)],
        "one_failed": [(failed, RUN), (all_finished, SKIPPED)],
        "one_done": [(succeeded or upstream["failed"], RUN), (all_finished, SKIPPED)],
        "none_failed": [(failed, UPSTREAM_FAILED), (all_finished, RUN)],
        "none_failed_min_one_success": [(failed, UPSTREAM_FAILED), (all_finished, RUN if succeeded else SKIPPED)],
        "none_skipped": [(skipped, SKIPPED), (all_finished, RUN)],
    }
    return next((verdict for is_met, verdict in verdicts[rule] if is_met), None)


def evaluate_all_success(states: States) -> str | None:
    """Apply `all_success` to `states`, as for indirect setups and for the task that returns a mapped list."""
    return evaluate_trigger_rule("all_success", states, Counter())


_ALL_INDEXES = -1
_ANY_UPSTREAM_RULES = ("one_success", "one_failed", "one_done")


class RunScheduler:
    def __init__(
        self, dag: SerializedDagView, run: LocalDagRun, on_change: Callable[[LocalTaskInstance], None]
    ) -> None:
        self._dag = dag
        self._run = run
        self._on_change = on_change
        # A heap in topological order, so a task is evaluated once for all upstream instances that just finished.
        self._evaluation_queue: list[tuple[int, int, int, str]] = []
        self._queued: set[tuple[int, int, int, str]] = set()
        self._skipped_by_index: set[tuple[str, int, int]] = set()
        run.groups = dag.groups
        self._add_iteration(dag.tasks.values(), 1)

    def iterate_ready_instances(self) -> Iterator[LocalTaskInstance]:
        """Resolve the instances that need no process, and yield those that are ready to run."""
        while self._evaluation_queue:
            self._queued.remove(key := heapq.heappop(self._evaluation_queue))
            _, iteration, index, task_id = key
            task, group = self._dag.tasks[task_id], self._run.instance_groups[task_id][max(iteration - 1, 0)]
            for instance in group.instances if index < 0 or not group.is_expanded else [group.instances[index]]:
                if instance.state is None and self._advance_instance(task, instance):
                    instance.set_state("scheduled")
                    yield instance

    def finish_instance(self, instance: LocalTaskInstance, state: str) -> None:
        group, task = instance.group, self._dag.tasks[instance.group.task_id]
        instance.set_state(state)
        self._on_change(instance)
        if state == "success":
            self._apply_decision(task, instance)
        for dependent in task.dependents:
            shares_index = task.mapped_group is not None and dependent.mapped_group == task.mapped_group
            index = instance.map_index if shares_index else _ALL_INDEXES
            self._enqueue_task(dependent, self._get_group(dependent, group), index)

    def skip_tasks(self, source: LocalTaskInstance, task_ids: Iterable[str]) -> None:
        for task_id in task_ids:
            for instance in self._get_group(self._dag.tasks[task_id], source.group).instances:
                if instance.state in (None, "scheduled", UPSTREAM_FAILED):
                    self.finish_instance(instance, SKIPPED)

    def get_final_state(self) -> str:
        groups = [group for task in self._dag.find_leaf_tasks() for group in self._run.instance_groups[task.id][-1:]]
        has_succeeded = all(instance.state in ("success", SKIPPED) for group in groups for instance in group.instances)
        return "success" if has_succeeded else "failed"

    def _add_iteration(self, tasks: Iterable[SerializedTask], iteration: int) -> None:
        for task in tasks:
            group = TaskInstanceGroup(self._run, task.id, task.loop_id, iteration if task.loop else 0)
            inputs = task.expand_inputs
            is_literal = inputs and not any(isinstance(source, str) for source in inputs)
            if is_literal and (count := math.prod(map(len, inputs))):
                group.expand_instances(count)
            self._enqueue_task(task, group, _ALL_INDEXES)

    def _enqueue_task(self, task: SerializedTask, group: TaskInstanceGroup, index: int) -> None:
        if (key := (task.order, group.iteration, index, task.id)) not in self._queued:
            self._queued.add(key)
            heapq.heappush(self._evaluation_queue, key)

    def _get_group(self, task: SerializedTask, reader: TaskInstanceGroup) -> TaskInstanceGroup:
        return self._run.get_visible_groups(reader, task.id)[-1]

    def _apply_decision(self, task: SerializedTask, instance: LocalTaskInstance) -> None:
        outcome, iteration = instance.outcome, instance.group.iteration
        if isinstance(outcome, SucceedTask) and outcome.loop_decision and not outcome.loop_decision.stop:
            members = (member for member in self._dag.tasks.values() if member.loop is task.loop)
            self._add_iteration(members, iteration + 1)
        if instance.map_index >= 0 and task.fields.get("_can_skip_downstream") and "skipmixin_key" in instance.xcoms:
            decision = msgpack.decode(instance.xcoms["skipmixin_key"])
            unchosen = [child.id for child in task.downstream if child.id not in decision.get("followed", [child.id])]
            for target in (self._dag.tasks[task_id] for task_id in (*unchosen, *decision.get("skipped", ()))):
                if target in task.downstream or (task.mapped_group and target.mapped_group == task.mapped_group):
                    self._skipped_by_index.add((target.id, iteration, instance.map_index))
                    self._enqueue_task(target, self._get_group(target, instance.group), _ALL_INDEXES)

    def _advance_instance(self, task: SerializedTask, instance: LocalTaskInstance) -> bool:
        verdict = self._evaluate_dependencies(task, instance)
        if verdict == RUN and task.expansion and instance.map_index < 0:
            verdict = self._expand_task(task, instance.group)
        has_assets = task.fields.get("outlets") or task.fields.get("inlets")
        if verdict == RUN and task.fields.get("_is_empty") and not has_assets:
            instance.try_number, verdict = 1, "success"
        if verdict in TERMINAL_STATES:
            self.finish_instance(instance, str(verdict))
        return verdict == RUN

    def _evaluate_dependencies(self, task: SerializedTask, instance: LocalTaskInstance) -> str | None:
        if (task.id, instance.group.iteration, instance.map_index) in self._skipped_by_index:
            return SKIPPED

        def count_states(tasks: Iterable[SerializedTask]) -> States:
            return self._count_states(tasks, task, instance)

        rule = task.fields.get("trigger_rule", "all_success")
        setup_verdict = evaluate_all_success(count_states(task.setups)) if rule != "always" else RUN
        if setup_verdict in TERMINAL_STATES:
            return setup_verdict
        setups = count_states(parent for parent in task.upstream if parent.is_setup) if task.is_teardown else Counter()
        verdict = evaluate_trigger_rule(rule, count_states(task.upstream), setups)
        if verdict != RUN:
            return verdict
        return setup_verdict and evaluate_trigger_rule("all_done", count_states(task.scope), Counter())

    def _count_states(
        self, tasks: Iterable[SerializedTask], reader: SerializedTask, instance: LocalTaskInstance
    ) -> States:
        """Count the states of `tasks` that are visible to `instance`. In a mapped group, only its map index is."""
        # Airflow expands such a task only once any upstream instance satisfies the rule.
        sees_all = instance.map_index < 0 and reader.fields.get("trigger_rule") in _ANY_UPSTREAM_RULES
        counts: States = Counter()
        for task in tasks:
            group = self._get_group(task, instance.group)
            if not group.is_expanded:
                counts[group.instances[0].state] += 1
            elif reader.mapped_group is None or task.mapped_group != reader.mapped_group or sees_all:
                counts.update(group.state_counts)
            elif instance.map_index >= 0:
                counts[group.instances[instance.map_index].state] += 1
        return counts

    def _expand_task(self, task: SerializedTask, group: TaskInstanceGroup) -> str | None:
        inputs = task.expand_inputs
        sources = {item: self._get_group(self._dag.tasks[item], group) for item in inputs if isinstance(item, str)}
        states = Counter(source.instances[0].state for source in sources.values() if not source.is_expanded)
        verdict = evaluate_all_success(states)
        instances = (instance for source in sources.values() for instance in source.instances)
        if verdict != RUN or not all(instance.is_finished for instance in instances):
            return None if verdict == RUN else verdict
        lengths = [_get_mapped_length(sources[item]) if isinstance(item, str) else len(item) for item in inputs]
        if None in lengths:
            return UPSTREAM_FAILED
        if not (count := math.prod(length or 0 for length in lengths)):
            return SKIPPED
        group.expand_instances(count)
        for dependent in (task, *task.dependents):
            self._enqueue_task(dependent, self._get_group(dependent, group), _ALL_INDEXES)
        return None


def _get_mapped_length(group: TaskInstanceGroup) -> int | None:
    if group.is_expanded:
        return sum("return_value" in instance.xcoms for instance in group.instances)
    return group.instances[0].mapped_length
