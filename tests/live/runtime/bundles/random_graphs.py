# /// script
# ///
"""Seeded random graphs that mix every trigger rule with failures, skips, teardowns and mapping.

Airflow evaluates some rules eagerly, so a task with both a skipped and a failed upstream may end in either
state. Each task is assigned a rule whose result is independent of the completion order.
"""

import random

from dagwire import Bundle, Dag, SkipTask

RULES = (
    "all_success all_failed all_done all_done_min_one_success all_skipped always none_failed "
    "none_failed_min_one_success none_skipped one_done one_failed one_success"
).split()
SEEDS = range(8)


def produce_outcome(outcome):
    if outcome == "skip":
        raise SkipTask
    if outcome == "fail":
        raise RuntimeError("failed on purpose")
    return outcome


def build_dag(seed):
    generator, dag = random.Random(seed), Dag(f"random_{seed}")
    outcomes = ["pass", "pass", "skip", "fail"]
    setup = dag.task(produce_outcome, task_id="setup")("fail" if seed == 3 else "pass")
    source = dag.task(produce_outcome, task_id="source")(generator.choices(outcomes, k=generator.choice([0, 2, 3])))
    roots = [dag.task(produce_outcome, task_id=outcome)(outcome) for outcome in outcomes[1:]]
    setup >> [source, *roots]
    refs = [*roots, dag.task(produce_outcome, task_id="over_source").expand(outcome=source)]
    for index, rule in enumerate(generator.sample(RULES, len(RULES))):
        # Only all_success depends on the order of a failure and a skip, so it has one unmapped upstream.
        upstream = (
            [generator.choice(roots)] if rule == "all_success" else generator.sample(refs, generator.randint(1, 3))
        )
        name, random_value = f"t{index}_{rule}", generator.random()
        if random_value < 0.5:
            ref = dag.empty(name, trigger_rule=rule)
        elif random_value < 0.7:
            ref = dag.task(produce_outcome, task_id=name, trigger_rule=rule).expand(
                outcome=generator.choices(outcomes, k=2)
            )
        else:
            ref = dag.task(produce_outcome, task_id=name, trigger_rule=rule)(generator.choice(outcomes))
        refs.append(ref.after(upstream))
    teardown = dag.task(produce_outcome, task_id="teardown")(generator.choice(["pass", "fail"]))
    teardown.as_teardown(setups=setup, on_failure_fail_dagrun=seed % 2 == 0).after(generator.sample(refs, 2))
    return dag


bundle = Bundle()
bundle.register(*map(build_dag, SEEDS))
if __name__ == "__main__":
    bundle.serve()
