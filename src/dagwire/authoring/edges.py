"""Ordering edges: `before`, `after`, `>>`, `<<` and their labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload

from dagwire.authoring.graph import Link, Member
from dagwire.errors import DagError

Nodes: TypeAlias = "Node | Label[Any] | Sequence[Node | Label[Any]]"
N = TypeVar("N", bound="Node | Sequence[Node | Label[Any]]")


class Ordering:
    """The `>>` and `<<` operators. Each returns its right operand without its label, so that they can be chained."""

    __slots__ = ()

    @overload
    def __rshift__(self, other: Label[N]) -> N: ...
    @overload
    def __rshift__(self, other: N) -> N: ...
    def __rshift__(self, other: Any) -> Any:
        add_edges(self, other)
        return other.node if isinstance(other, Label) else other

    @overload
    def __lshift__(self, other: Label[N]) -> N: ...
    @overload
    def __lshift__(self, other: N) -> N: ...
    def __lshift__(self, other: Any) -> Any:
        add_edges(other, self)
        return other.node if isinstance(other, Label) else other


class Node(Ordering):
    """A task in a Dag, or a group: either endpoint of an edge."""

    __slots__ = ("_member",)
    _member: Member

    def before(self, *nodes: Nodes) -> Self:
        """Run this node before each of `nodes`."""
        add_edges(self, nodes)
        return self

    def after(self, *nodes: Nodes) -> Self:
        """Run this node after each of `nodes`."""
        add_edges(nodes, self)
        return self

    def __rrshift__(self, other: Sequence[Node | Label[Any]]) -> Self:
        return self.after(other)

    def __rlshift__(self, other: Sequence[Node | Label[Any]]) -> Self:
        return self.before(other)


class Label(Ordering, Generic[N]):
    """A wrapper that shows `text` on the edge to or from `node`. A Label adds no edge by itself."""

    __slots__ = ("node", "text")

    def __init__(self, node: N, text: str | None = None) -> None:
        if not isinstance(text, str):
            raise DagError("a label wraps the node at one end of its edge, as in `a >> Label(b, 'text')`")
        self.node = node
        self.text = text

    def __rrshift__(self, other: Sequence[Node]) -> N:
        add_edges(other, self)
        return self.node

    def __rlshift__(self, other: Sequence[Node]) -> N:
        add_edges(self, other)
        return self.node


def add_edges(upstream: object, downstream: object) -> None:
    targets = _collect_endpoints(downstream, None)
    links: list[Link] = [
        (source, target, target_label or source_label)
        for source, source_label in _collect_endpoints(upstream, None)
        for target, target_label in targets
    ]
    # An edge between two Dags is recorded in both, so that registering either reports the error.
    entries = [(graph, link) for link in links for graph in dict.fromkeys([link[0].graph, link[1].graph])]
    for graph, _ in entries:
        graph.check_mutable()
    for graph, link in entries:
        graph.links.append(link)


def _collect_endpoints(nodes: object, label: str | None) -> list[tuple[Member, str | None]]:
    if isinstance(nodes, Node):
        return [(nodes._member, label)]
    if isinstance(nodes, Label):
        return _collect_endpoints(nodes.node, nodes.text)
    if isinstance(nodes, list | tuple):
        return [endpoint for node in nodes for endpoint in _collect_endpoints(node, label)]
    raise DagError(
        f"an edge joins placed tasks and groups, but one end is {nodes!r}. "
        "Call a task to place it, and use the ref that the call returns"
    )
