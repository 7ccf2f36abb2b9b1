"""The Dags and handlers of a bundle, validated and frozen at registration."""

from __future__ import annotations

from dagwire.authoring.dag import Dag
from dagwire.authoring.edge_resolution import index_members, resolve_edges
from dagwire.authoring.graph import Graph, raise_validation_errors
from dagwire.authoring.handler import TaskHandler
from dagwire.errors import DagError


class Registry:
    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self.handlers: dict[str, dict[str, TaskHandler]] = {}

    def register_items(self, items: tuple[object, ...], *, skip_validation: bool = False) -> None:
        """Register all of `items`, or none if one is invalid.

        With `skip_validation`, the items were validated before, and edges are not resolved until a task needs them.
        """
        for item in items:
            if not isinstance(item, Dag | TaskHandler):
                raise DagError(f"register() takes Dags and TaskHandlers, not {item!r}; unpack a list with *")
        graphs = [item._member.graph for item in items if isinstance(item, Dag)]
        handlers = [item for item in items if isinstance(item, TaskHandler)]
        for graph in graphs:
            if skip_validation:
                index_members(graph)
            elif not graph.is_registered:
                resolve_edges(graph)
        if not skip_validation:
            from dagwire.authoring.validation import validate_definitions

            validate_definitions(graphs, handlers)
        raise_validation_errors(self._find_id_conflicts(graphs, handlers))
        for graph in graphs:
            graph.is_registered = True
            self.graphs[graph.dag_id] = graph
        for handler in handlers:
            self.handlers.setdefault(handler.dag_id, {})[handler.task_id] = handler

    def get_task_ids(self) -> dict[str, list[str]]:
        """Return the ids of all tasks that this bundle can run, by Dag id."""
        native_task_ids = {dag_id: sorted(task.id for task in graph.tasks) for dag_id, graph in self.graphs.items()}
        return native_task_ids | {dag_id: list(handlers) for dag_id, handlers in self.handlers.items()}

    def _find_id_conflicts(self, graphs: list[Graph], handlers: list[TaskHandler]) -> list[str]:
        errors = []
        native_dag_ids, handler_keys = set(), set()
        for graph in graphs:
            if graph.dag_id in native_dag_ids or graph.dag_id in self.graphs or graph.dag_id in self.handlers:
                errors.append(graph.format_error(None, "duplicate id: it is registered already. Rename one"))
            native_dag_ids.add(graph.dag_id)
        for handler in handlers:
            key = handler.dag_id, handler.task_id
            if handler.dag_id in native_dag_ids or handler.dag_id in self.graphs:
                errors.append(handler._format_error("that Dag is native, so it has no stubs. Use `dag.task`"))
            elif key in handler_keys or handler.task_id in self.handlers.get(handler.dag_id, ()):
                errors.append(handler._format_error("duplicate id: that stub has a handler already. Remove one"))
            handler_keys.add(key)
        return errors
