"""Graphs as plain data, so that dagwire and Airflow can build identical Dags."""

import random

TRIGGER_RULES = (
    "all_success all_failed all_done all_done_min_one_success all_skipped always none_failed "
    "none_failed_min_one_success none_skipped one_done one_failed one_success"
).split()


def generate_shape(seed):
    """Return a random graph for `seed`, with inner edges listed first.

    Groups are (id, parent, name, options), and tasks are (id, group, name, options).
    """
    rng = random.Random(seed)
    shape = {"dag_id": f"random_{seed}", "groups": [], "tasks": [], "edges": [], "teardowns": []}
    counter = iter(range(10_000))

    def add_task(group, prefix, **options):
        name = f"t{next(counter)}"
        shape["tasks"].append([prefix + name, group, name, options])
        return prefix + name

    def populate_group(group, prefix, depth):
        """Add random members to `group`, and return the ids that an external edge may reference."""
        members = []
        if has_setup := rng.random() < 0.4:
            setup, first_task = add_task(group, prefix), add_task(group, prefix)
            members.append([first_task])
        for _ in range(rng.randint(1, 4)):
            if depth < 3 and rng.random() < 0.35:
                name, prefixed = f"g{next(counter)}", rng.random() < 0.8
                shape["groups"].append([prefix + name, group, name, {"prefix_group_id": prefixed}])
                members.append(
                    [prefix + name, *populate_group(prefix + name, f"{prefix}{name}." if prefixed else "", depth + 1)]
                )
            else:
                members.append([add_task(group, prefix, trigger_rule=rng.choice(TRIGGER_RULES))])
        for index, downstream in enumerate(members):
            for upstream in members[:index]:
                if rng.random() < 0.5:
                    endpoints = [ids[0] if rng.random() < 0.7 else rng.choice(ids) for ids in (upstream, downstream)]
                    shape["edges"].append([*endpoints, rng.choice([None, None, f"label {next(counter)}"])])
        if has_setup:
            teardown = add_task(group, prefix)
            shape["teardowns"].append([teardown, setup, rng.random() < 0.5])
            shape["edges"] += [[setup, first_task, None], [rng.choice(members)[0], teardown, None]]
        return [node_id for member in members for node_id in member]

    populate_group(None, "", 0)
    return shape
