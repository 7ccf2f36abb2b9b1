"""Dag-level validation: cycles, setups, teardowns, loops, dynamic task mapping, schedule and dates."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, TypeAlias

from dagwire import optional_libraries
from dagwire.authoring.arguments import Placeholder, Verbatim, get_placeholder_target
from dagwire.authoring.assets import AssetCondition
from dagwire.authoring.config import DagConfig, TaskConfig
from dagwire.authoring.edge_resolution import find_sibling_ancestors, get_declared_edges
from dagwire.authoring.graph import Expansion, Graph, GroupNode, Member, TaskNode
from dagwire.authoring.params import merge_params
from dagwire.authoring.timetables import CRON_PRESETS, AssetOrTime, Cron, Delta, Events, make_aware, normalize_schedule
from dagwire.values.masking import format_excerpt

MemberErrors: TypeAlias = Iterator[tuple[Member | None, str]]

# Airflow's own functions start to fail on a Dag at 84 levels.
MAX_GROUP_DEPTH = 80

_TZDATA_HINT = ". On a machine with no time zone database, add tzdata to the dependencies"


def validate_structure(graph: Graph) -> MemberErrors:
    yield from _validate_no_cycles(graph)
    for task in graph.tasks:
        yield from ((task, text) for text in _validate_task_rules(task))
    for group in graph.groups:
        if group.depth == MAX_GROUP_DEPTH + 1:
            hint = "Flatten the groups"
            yield group, f"it is nested more than {MAX_GROUP_DEPTH} deep, near what Airflow can load. {hint}"
        if group.gate:
            yield from ((group, text) for text in _validate_loop(group))


def _validate_no_cycles(graph: Graph) -> MemberErrors:
    if cycle := _find_cycle({task: task.upstream for task in graph.tasks}):
        yield cycle[0], f"a cycle: {_format_cycle(cycle)}. Remove one of these edges"
    elif graph.groups:
        # Airflow 3.5 treats a group as one node among its siblings, and rejects a cycle between such nodes.
        edges = [(upstream, task) for task in graph.tasks for upstream in task.upstream]
        upstreams: dict[Member, set[Member]] = {}
        for pair in (*edges, *get_declared_edges(graph)):
            upstream, downstream = find_sibling_ancestors(*pair)
            upstreams.setdefault(downstream, set()).add(upstream)
        if cycle := _find_cycle(upstreams):
            yield cycle[0], f"a cycle through groups: {_format_cycle(cycle)}. Move a task, so that edges run one way"


def _find_cycle(upstreams: Mapping[Member, set[Member] | set[TaskNode]]) -> list[Member] | None:
    try:
        TopologicalSorter(upstreams).prepare()
    except CycleError as error:
        return list(error.args[1])
    return None


def _format_cycle(cycle: list[Member]) -> str:
    names = [member.id if isinstance(member, TaskNode) else f"group {member.id}" for member in cycle]
    return " -> ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-3:]])


def _validate_task_rules(task: TaskNode) -> Iterator[str]:
    config, dag = task.config, task.graph.config
    if task.explicit_options.keys() & {"start_date", "end_date"}:
        yield from _validate_date_order(config, dag.timezone)
    if task.is_setup and task.is_teardown:
        yield "it is both a setup and a teardown. Split it in two"
    if task.is_teardown and task.explicit_options.get("trigger_rule") not in (None, "all_done_setup_success"):
        yield "a teardown has a trigger rule of its own kind. Remove trigger_rule"
    if task.is_setup:
        for child in sorted(task.downstream, key=lambda child: child.id):
            if not child.is_teardown and child.config.trigger_rule != "all_success":
                yield f"{child} follows this setup, so it must have the trigger rule 'all_success'"
    if dag.fail_fast and config.trigger_rule not in ("all_success", "all_done_setup_success"):
        yield f"a fail_fast Dag cannot use the trigger rule {config.trigger_rule!r}. Remove one of the two"


def _validate_date_order(config: DagConfig | TaskConfig, zone: str | int) -> Iterator[str]:
    if (start := config.start_date) and (end := config.end_date) and make_aware(start, zone) > make_aware(end, zone):
        yield "end_date is before start_date. Swap them"


def _validate_loop(group: GroupNode) -> Iterator[str]:
    max_iterations = group.max_iterations
    if type(max_iterations) is not int or max_iterations < 1:
        yield f"max_iterations must be a whole number of at least 1, not {max_iterations!r}"
    if group.loop_group or group.mapped_group or group.expansion:
        yield "Airflow cannot run a loop that is mapped, or inside another loop. Move it out"


def validate_mapping(graph: Graph) -> MemberErrors:
    for member in graph.members:
        if member.expansion:
            yield from ((member, text) for text in _validate_expansion(member, member.expansion))
    for task in graph.tasks:
        for source in task.sources:
            if isinstance(source, GroupNode) and source not in task.iter_ancestors():
                yield task, f"it takes the item of {source}, but is not in that group. Move it inside"


def _validate_expansion(member: Member, expansion: Expansion) -> Iterator[str]:
    if member.mapped_group:
        yield f"Airflow cannot map inside the mapped {member.mapped_group}. Map one of the two only"
    if bool(expansion.lists) == (expansion.records is not None):
        yield "give either expand() a list, as in expand(x=[1, 2]), or expand_kwargs() a list of dicts"
    if isinstance(member, TaskNode) and (duplicate_names := sorted(member.kwargs.keys() & expansion.lists.keys())):
        yield f"{', '.join(duplicate_names)} is given to both partial() and expand(). Keep one"
    tasks = member.collect_tasks() if isinstance(member, GroupNode) else [member]
    rules = [task.config.trigger_rule for task in tasks if isinstance(task, TaskNode)]
    if expansion.sources and "always" in rules:
        yield "the trigger rule 'always' would start it before its list exists. Use another"
    for name, items in expansion.lists.items():
        yield from _validate_mapped_input(member, name, items)
    if (records := expansion.records) is not None:
        yield from _validate_mapped_input(member, "expand_kwargs()", records)
        if isinstance(records, Mapping) or (
            isinstance(records, list | tuple) and not all(type(record) in (dict, Placeholder) for record in records)
        ):
            yield "expand_kwargs() takes a list of dicts"


def _validate_mapped_input(member: Member, name: str, items: Any) -> Iterator[str]:
    if type(items) is Verbatim:
        items = items.value
    if type(items) is not Placeholder:
        if not isinstance(items, list | tuple | range | dict):
            yield f"{name} must be a list, a dict or a task's output to map over, not a {type(items).__name__}"
        return
    source, path = get_placeholder_target(items)
    if path or not isinstance(source, TaskNode):
        yield f"Airflow maps only over a task's whole result, not {items!r}. Add a task that returns the list"
    elif source.mapped_group:
        yield f"Airflow cannot map over {source}, in a mapped group. Add a task that collects its results"
    elif source.loop_group and source.loop_group not in member.iter_ancestors():
        yield f"Airflow cannot map over {source} from outside its loop. Add a task that collects its results"
    elif not source.config.do_xcom_push:
        yield f"it maps over {source}, which has do_xcom_push=False. Remove that option"


def validate_schedule(config: DagConfig) -> Iterator[str]:
    zone = config.timezone
    if errors := list(_validate_timezone(zone)):
        yield from errors
        return
    schedule = normalize_schedule(config.schedule)
    yield from _validate_timetable(schedule)
    yield from _validate_date_order(config, zone)
    is_asset_triggered = isinstance(schedule, AssetCondition | AssetOrTime)
    if config.catchup and schedule is not None and not config.start_date:
        yield "catchup=True needs a start_date to catch up from"
    if schedule == "@continuous" and (config.max_active_runs or 1) > 1:
        yield "@continuous runs one at a time. Remove max_active_runs"
    required_run_type = "manual" if schedule is None else "asset_triggered" if is_asset_triggered else "scheduled"
    if required_run_type not in (config.allowed_run_types or [required_run_type]):
        yield f"with this schedule, allowed_run_types must include {required_run_type!r}"
    if schedule is not None:
        for name, param in merge_params(config.params).items():
            if param._is_required or (param.default is None and param._validate_value(None)):
                yield f"param {name!r} has no default, so no scheduled run could start. Give it one"


def _validate_timetable(schedule: Any) -> Iterator[str]:
    if isinstance(schedule, Cron):
        yield from _validate_timezone(schedule.timezone or "UTC")
        if not all(isinstance(expression, str) for expression in schedule.expressions):
            yield "Cron takes each expression as an argument of its own; unpack a list with *"
            return
        if not isinstance(schedule.interval, timedelta) or schedule.interval < timedelta():
            yield f"a Cron's interval must be a timedelta of zero or more, not {schedule.interval!r}"
        if not isinstance(schedule.run_immediately, bool | timedelta):
            yield f"run_immediately must be a bool or a timedelta, not {schedule.run_immediately!r}"
        if not schedule.expressions:
            yield "the schedule is empty. Use None for a Dag that only runs when triggered"
        yield from filter(None, map(_validate_cron_expression, schedule.expressions))
        is_simple = len(schedule.expressions) == 1 and not schedule.interval and not schedule.run_immediately
        if schedule.data_intervals and not is_simple:
            yield "data_intervals=True takes one cron expression, with no interval or run_immediately"
    elif isinstance(schedule, Delta):
        if not isinstance(schedule.delta, timedelta) or schedule.delta <= timedelta():
            yield f"the schedule must be a timedelta above zero, not {schedule.delta!r}"
    elif isinstance(schedule, Events):
        if not schedule.dates or not all(isinstance(date, datetime) for date in schedule.dates):
            yield f"Events takes a list of one or more datetimes, not {format_excerpt(schedule.dates, 60)}"
    elif isinstance(schedule, AssetOrTime):
        if not isinstance(schedule.timetable, Cron | Delta | Events):
            actual = format_excerpt(schedule.timetable, 60)
            yield f"the timetable of AssetOrTime must be a cron, a timedelta or Events, not {actual}"
        yield from _validate_timetable(schedule.timetable)


@cache
def _validate_cron_expression(expression: str) -> str | None:
    if expression in CRON_PRESETS.values():  # avoids importing croniter in most parses
        return None
    croniter = optional_libraries.import_library("croniter").croniter
    try:
        croniter(expression, datetime(2000, 1, 1)).get_next()
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        presets = ", ".join([*CRON_PRESETS, "@once", "@continuous"])
        return f"{expression!r} is not a cron expression that ever fires ({error}). Fix it, or use one of {presets}"
    return None


def _validate_timezone(zone: str | int) -> Iterator[str]:
    if zone != "UTC" and not isinstance(zone, int):
        from zoneinfo import ZoneInfo

        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError, TypeError):
            yield f"unknown timezone {zone!r}. Use an IANA name, such as 'Europe/Paris'{_TZDATA_HINT}"
