"""Resolution of the declared edges, which may end at groups, into edges between tasks.

The result does not depend on statement order: the edges inside a group are resolved before any edge that ends at the
group, so its roots and leaves are final by then.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from dagwire.authoring.graph import Graph, GroupNode, Member, TaskNode, raise_validation_errors


def resolve_edges(graph: Graph) -> None:
    index_members(graph)
    for task in graph.tasks:
        task.upstream, task.downstream = set(), set()
    pairs = get_declared_edges(graph)
    raise_validation_errors(_validate_endpoints(graph, pairs))
    graph.has_resolved_edges = True
    if not graph.groups:
        _connect_tasks(pairs)
        return
    edges_by_group: dict[GroupNode, list[tuple[Member, Member]]] = {}
    for pair in _bypass_empty_groups(graph, pairs):
        edges_by_group.setdefault(find_sibling_ancestors(*pair)[0].parent or graph.root, []).append(pair)
    find_leaves, find_roots = cache(GroupNode.find_leaves), cache(GroupNode.find_roots)
    for group in sorted([graph.root, *graph.groups], key=lambda group: -group.depth):
        for upstream, downstream in edges_by_group.get(group, ()):
            # A task outside a loop depends on the gate, which determines the last iteration.
            loop = upstream.loop_group
            if loop and loop.gate and loop not in downstream.iter_ancestors():
                upstream = loop.gate
            sources = find_leaves(upstream) if isinstance(upstream, GroupNode) else [upstream]
            targets = find_roots(downstream) if isinstance(downstream, GroupNode) else [downstream]
            _connect_tasks((source, target) for source in sources for target in targets)
        if group.gate:
            _connect_gate(group, group.gate)


def get_declared_edges(graph: Graph) -> list[tuple[Member, Member]]:
    """Return the ordering and data edges of `graph` as (upstream, downstream) pairs, with groups unexpanded."""
    pairs = [(upstream, downstream) for upstream, downstream, _ in graph.links]
    pairs += [(source, task) for task in graph.tasks for source in task.sources if type(source) is TaskNode]
    for member in graph.members:
        if member.expansion:
            pairs += [(source, member) for source in member.expansion.sources if type(source) is TaskNode]
    return pairs


def find_sibling_ancestors(first: Member, second: Member) -> tuple[Member, Member]:
    """Return the members of the innermost common group that contain, or are, `first` and `second`."""
    while first.parent is not second.parent and first.parent and second.parent:
        if first.parent.depth >= second.parent.depth:
            first = first.parent
        else:
            second = second.parent
    return first, second


def index_members(graph: Graph) -> None:
    members = graph.members
    graph.members_by_id = {member.id: member for member in reversed(members)}
    if len(graph.members_by_id) < len(members):
        hint = "Give each its own, as in `my_task.override(task_id=...)`"
        errors = [
            graph.format_error(member, f"duplicate id: {graph.members_by_id[member.id]} has it too. {hint}")
            for member in members
            if graph.members_by_id[member.id] is not member
        ]
        raise_validation_errors(errors)


def _validate_endpoints(graph: Graph, pairs: list[tuple[Member, Member]]) -> list[str]:
    errors = []
    for upstream, downstream in pairs:
        if upstream.graph is not downstream.graph:
            local, foreign = (upstream, downstream) if upstream.graph is graph else (downstream, upstream)
            text = f"it is joined to {foreign} of another Dag, {foreign.graph.dag_id!r}"
            errors.append(graph.format_error(local, f"{text}. Link Dags with trigger_dag_run() or an Asset"))
        elif upstream is downstream:
            errors.append(graph.format_error(upstream, "a cycle: it depends on itself. Remove that edge"))
        elif upstream.parent is not downstream.parent and len(set(find_sibling_ancestors(upstream, downstream))) == 1:
            text = f"a cycle: it follows {upstream}, but one of the two is inside the other"
            errors.append(graph.format_error(downstream, f"{text}. Draw the edge between tasks"))
    return errors


def _bypass_empty_groups(graph: Graph, pairs: list[tuple[Member, Member]]) -> list[tuple[Member, Member]]:
    nonempty_groups = {group for task in graph.tasks for group in task.iter_ancestors()}
    group_upstreams: dict[Member, list[Member]] = {group: [] for group in graph.groups if group not in nonempty_groups}
    if not group_upstreams:
        return pairs
    for upstream, downstream in pairs:
        if downstream in group_upstreams:
            group_upstreams[downstream].append(upstream)
    bypassing_pairs = [
        (source, downstream)
        for upstream, downstream in pairs
        if downstream not in group_upstreams
        for source in _iter_effective_upstreams(upstream, downstream, group_upstreams)
    ]
    raise_validation_errors(_validate_endpoints(graph, bypassing_pairs))
    return bypassing_pairs


def _iter_effective_upstreams(
    upstream: Member, downstream: Member, empty_group_upstreams: dict[Member, list[Member]]
) -> Iterator[Member]:
    """Yield `upstream`, or if it is an empty group, its own upstreams, or its parent if it has none.

    `empty_group_upstreams` maps each empty group to the members with an edge to it.
    """
    pending, visited = [upstream], {upstream}
    while pending:
        if (member := pending.pop()) not in empty_group_upstreams:
            yield member
            continue
        # A parent that also contains `downstream` would create a cycle.
        enclosing = [member.parent] if member.parent and member.parent not in downstream.iter_ancestors() else []
        unvisited = [candidate for candidate in empty_group_upstreams[member] or enclosing if candidate not in visited]
        visited.update(unvisited)
        pending += unvisited


def _connect_gate(group: GroupNode, gate: TaskNode) -> None:
    terminal_tasks = [task for task in group.find_leaves() if task is not gate]
    if len(terminal_tasks) != 1:
        names = ", ".join(sorted(task.id for task in terminal_tasks)) or "none"
        text = f"a loop must end in exactly one task, not: {names}. Join them"
        raise_validation_errors([group.graph.format_error(group, text)])
    _connect_tasks([(terminal_tasks[0], gate)])


def _connect_tasks(pairs: Iterable[tuple[Member, Member]]) -> None:
    for upstream, downstream in pairs:
        assert isinstance(upstream, TaskNode) and isinstance(downstream, TaskNode)
        upstream.downstream.add(downstream)
        downstream.upstream.add(upstream)
