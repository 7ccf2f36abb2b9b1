"""Skipping of downstream tasks, for branches and short circuits."""

import logging
from collections.abc import Iterable
from typing import Any

from dagwire.authoring.edge_resolution import resolve_edges
from dagwire.authoring.edges import Node
from dagwire.authoring.graph import GroupNode, TaskNode
from dagwire.authoring.task import Task
from dagwire.errors import InvalidValue
from dagwire.protocol.data import SKIP_DECISION_KEY
from dagwire.protocol.outcomes import SkipDownstreamTasks
from dagwire.runtime.api.calls.xcoms import xcom_push
from dagwire.runtime.api.task_state import TaskExecutionState
from dagwire.values.masking import format_excerpt


def skip_downstream(state: TaskExecutionState, *, recursive: bool) -> bool:
    """Skip the task's children, or all descendants if `recursive`, except teardowns. Return whether any was skipped."""
    node = _resolve_node_edges(state)
    tasks = node.find_descendants() if recursive else node.downstream
    ids = sorted(task.id for task in tasks if not task.is_teardown)
    return bool(ids) and _send_decision(state, {"skipped": ids}, ids)


def follow_branches(state: TaskExecutionState, choice: Any) -> Any:
    """Skip the children that are not reachable from `choice`, and return the chosen ids as the task's result."""
    node = _resolve_node_edges(state)
    is_collection = isinstance(choice, Iterable) and not isinstance(choice, str | Node)
    chosen = [_resolve_choice(node, item) for item in (choice if is_collection else [] if choice is None else [choice])]
    roots = {task for member in chosen for task in (member.find_roots() if isinstance(member, GroupNode) else [member])}
    reachable = roots.union(*(root.find_descendants() for root in roots))  # a join after a chosen task is not skipped
    followed = sorted(task.id for task in node.downstream & reachable)
    skipped = sorted(task.id for task in node.downstream - reachable)
    state.write_log(logging.INFO, f"Following {followed}")
    if node.downstream:
        _send_decision(state, {"followed": followed}, skipped)
    state.dispatcher.returns_task_ids = True
    ids = [member.id for member in chosen]
    return ids if is_collection else next(iter(ids), None)


def _resolve_node_edges(state: TaskExecutionState) -> TaskNode:
    state.cancellation.raise_if_requested()  # a cancelled task must not skip anything
    node = state.job.node
    assert node is not None
    if not node.graph.has_resolved_edges:
        resolve_edges(node.graph)
    return node


def _resolve_choice(node: TaskNode, choice: object) -> TaskNode | GroupNode:
    by_id = node.graph.members_by_id
    member = choice._member if isinstance(choice, Node) else by_id.get(choice) if isinstance(choice, str) else None
    if isinstance(member, TaskNode | GroupNode) and member.graph is node.graph:
        return member
    hint = " Return the ref that calling it gave." if isinstance(choice, Task) else ""
    children = ", ".join(sorted(task.id for task in node.downstream)[:50])
    raise InvalidValue(
        f"the branch chose {format_excerpt(choice, 100)}, which is not a task or group of this Dag.{hint} "
        f"Its children, by their full ids: {children}"
    )


def _send_decision(state: TaskExecutionState, decision: dict[str, list[str]], skipped_ids: list[str]) -> bool:
    """Push `decision` as an XCom and skip `skipped_ids`. Return whether a skip request was sent."""
    # Airflow reads this XCom to skip cleared tasks again, and to skip inside mapped groups.
    state.dispatcher.run_call(xcom_push(state.dispatcher, SKIP_DECISION_KEY, decision))
    if not skipped_ids or state.details.ti.map_index not in (None, -1):  # the scheduler skips instance by instance
        return False
    state.write_log(logging.INFO, f"Skipping {skipped_ids}")
    state.dispatcher.send_request(SkipDownstreamTasks(skipped_ids))
    return True
