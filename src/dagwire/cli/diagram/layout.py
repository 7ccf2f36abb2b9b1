"""Layered layout of boxes in columns from left to right, one group at a time."""

from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from dagwire.cli.diagram.model import Arrow, Box, Diagram

CHARACTER_WIDTH = 7.8
_PADDING, _HEADER, _COLUMN_GAP, _ROW_GAP, _TASK_HEIGHT = 16, 28, 56, 14, 44
# A longer arrow is drawn straight, so that a large graph does not fill up with waypoints.
_MAX_WAYPOINTS = 12

# None denotes the group's border, which an arrow crosses when it enters or leaves the group.
_Link = tuple[Box | None, Box | None, Arrow]


def lay_out_diagram(diagram: Diagram) -> None:
    links: dict[Box | None, list[_Link]] = {}
    for arrow in diagram.arrows:
        starts, ends = arrow.start.get_path_from_root(), arrow.end.get_path_from_root()
        split = next(depth for depth, pair in enumerate(zip(starts, ends, strict=False)) if pair[0] is not pair[1])
        links.setdefault(starts[split].parent, []).append((starts[split], ends[split], arrow))
        for box in starts[split + 1 :]:
            links.setdefault(box.parent, []).append((box, None, arrow))
        for box in ends[split + 1 :]:
            links.setdefault(box.parent, []).append((None, box, arrow))
    _lay_out_box(diagram.root, links)


def _lay_out_box(box: Box, links: dict[Box | None, list[_Link]]) -> None:
    if box.members is None:
        box.width, box.height = _measure_text(max(box.title, box.note, key=len)) + 2 * _PADDING, _TASK_HEIGHT
        return
    for member in box.members:
        _lay_out_box(member, links)
    columns, predecessors = _assign_columns(box, links.get(box, []))
    labels: dict[Box | None, float] = {}
    for _, end, arrow in links.get(box, []):
        labels[end] = max(labels.get(end, 0), _measure_text(arrow.label or ""))
    x = _PADDING - _COLUMN_GAP + 0.0
    for column in columns:
        _position_column(column, predecessors)
        x += _COLUMN_GAP + max(labels.get(child, 0) for child in column)
        width = max(child.width for child in column)
        for child in column:
            child.x, child.width = x, width if child.members is None else child.width
        x += width
    children = [child for column in columns for child in column]
    top = min((child.y for child in children), default=0)
    for child in children:
        child.y += _HEADER + _PADDING / 2 - top
    box.width = max(x + _PADDING, _measure_text(f"{box.title} ({box.note})") + 2 * _PADDING)
    box.height = max((child.y + child.height for child in children), default=_HEADER) + _PADDING


def _assign_columns(group: Box, links: list[_Link]) -> tuple[list[list[Box]], dict[Box, list[Box]]]:
    """Assign each member of `group` to the column after its last predecessor. Return the columns and predecessors."""
    parents: dict[Box, list[Box]] = {member: [] for member in group.members or ()}
    for start, end, _ in links:
        if start and end:
            parents[end].append(start)
    rank: dict[Box, int] = {}
    for member in TopologicalSorter(parents).static_order():
        rank[member] = max((rank[parent] + 1 for parent in parents[member]), default=0)
    column_count = max(rank.values(), default=-1) + 1
    predecessors: dict[Box, list[Box]] = {}
    for start, end, arrow in links:
        crossed_columns = range(rank[start] + 1 if start else 0, rank[end] if end else column_count)
        waypoint_columns = crossed_columns if len(crossed_columns) <= _MAX_WAYPOINTS else ()
        route = {Box("", "", "", group, height=4): column for column in waypoint_columns}
        rank |= route
        arrow.waypoints += route
        for source, target in pairwise(filter(None, [start, *route, end])):
            predecessors.setdefault(target, []).append(source)
    columns: list[list[Box]] = [[] for _ in range(column_count)]
    for box, column in rank.items():
        columns[column].append(box)
    return columns, predecessors


def _position_column(column: list[Box], predecessors: dict[Box, list[Box]]) -> None:
    """Set the `y` of each box in `column` as close to the mean of its `predecessors` as possible without overlap."""
    target_y = {
        box: fmean([source.y + source.height / 2 for source in predecessors.get(box, ())] or [0]) for box in column
    }
    bottom = float("-inf")
    for box in sorted(column, key=target_y.__getitem__):
        box.y = max(target_y[box] - box.height / 2, bottom + _ROW_GAP)
        bottom = box.y + box.height
    mean_offset = fmean(box.y + box.height / 2 - target_y[box] for box in column)
    for box in column:
        box.y -= mean_offset


def _measure_text(text: str) -> float:
    return len(text) * CHARACTER_WIDTH
