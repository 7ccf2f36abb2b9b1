"""Tests that each trigger rule matches the Airflow scheduler for each pair of upstream states."""

from collections import Counter
from typing import get_args

import pytest

from dagwire.authoring.options import TriggerRule
from dagwire.local.scheduler import RUN, evaluate_all_success, evaluate_trigger_rule
from dagwire.testing import Kit
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
STATES = {"S": "success", "K": "skipped", "F": "failed", "U": "upstream_failed", "R": RUN, "-": None}
PAIRS = "                           SS SK SF SU KK KF KU FF FU UU S- K- F- U- --".split()
RULES = {
    "all_success": "                 R  K  U  U  K  U  U  U  U  U  -  K  U  U  -",
    "all_failed": "                  K  K  K  K  K  K  K  R  R  R  K  K  -  -  -",
    "all_done": "                    R  R  R  R  R  R  R  R  R  R  -  -  -  -  -",
    "all_done_min_one_success": "    R  K  R  R  K  K  K  U  U  U  -  K  -  -  -",
    "all_done_setup_success": "      R  R  R  R  R  R  R  R  R  R  -  -  -  -  -",
    "all_skipped": "                 K  K  K  K  R  K  K  K  K  K  K  -  K  K  -",
    "always": "                      R  R  R  R  R  R  R  R  R  R  R  R  R  R  R",
    "none_failed": "                 R  R  U  U  R  U  U  U  U  U  -  -  U  U  -",
    "none_failed_min_one_success": " R  R  U  U  K  U  U  U  U  U  -  -  U  U  -",
    "none_skipped": "                R  K  R  R  K  K  K  R  R  R  -  K  -  -  -",
    "one_done": "                    R  R  R  R  K  R  K  R  R  K  R  -  R  -  -",
    "one_failed": "                  K  K  R  R  K  R  R  R  R  R  -  -  R  R  -",
    "one_success": "                 R  R  R  R  K  U  U  U  U  U  R  -  -  -  -",
}


def count_states(state_codes):
    return Counter(STATES[state_code] for state_code in state_codes)


def get_expected_decisions(rule):
    return {pair: STATES[state_code] for pair, state_code in zip(PAIRS, RULES[rule].split(), strict=True)}


@pytest.mark.parametrize("rule", get_args(TriggerRule))
def test_each_rule_matches_the_table_for_each_pair_of_states(rule):
    assert {
        pair: evaluate_trigger_rule(rule, count_states(pair), Counter()) for pair in PAIRS
    } == get_expected_decisions(rule)
    assert evaluate_trigger_rule(rule, Counter(), Counter()) == RUN


def test_evaluate_all_success_matches_the_all_success_rule():
    assert {pair: evaluate_all_success(count_states(pair)) for pair in PAIRS} == get_expected_decisions("all_success")


@pytest.mark.parametrize(
    ("setups", "other_upstreams", "decision"),
    [
        ("S", "F", "R"),
        ("SF", "U", "R"),
        ("SK", "K", "R"),
        ("KK", "S", "K"),
        ("KF", "S", "U"),
        ("F", "S", "U"),
        ("U", "", "U"),
        ("S", "-", "-"),
        ("F", "-", "-"),
    ],
)
def test_teardown_requires_one_successful_setup(setups, other_upstreams, decision):
    assert (
        evaluate_trigger_rule("all_done_setup_success", count_states(setups + other_upstreams), count_states(setups))
        == STATES[decision]
    )


def test_local_run_states_match_the_trigger_rule_table(tmp_path):
    # Only a teardown may have all_done_setup_success.
    rules = [rule for rule in RULES if rule != "all_done_setup_success"]
    expected = {
        (rule, pair): decision
        for rule in rules
        for pair, decision in get_expected_decisions(rule).items()
        if "-" not in pair
    }
    (entry := tmp_path / "app.py").write_text(SCRIPTS.serve_bundle(cases=list(expected)))
    states = Kit().run_dag(entry).states
    assert {case: states["-".join(case)].replace("success", RUN) for case in expected} == expected
