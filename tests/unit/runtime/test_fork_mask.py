"""Test that `os.fork` preserves the signal mask of the task."""

from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def test_fork_preserves_the_signal_mask_in_parent_and_child(run):
    source = SCRIPTS.fork_with_signal_masks()
    assert run(source).result == [[[15], 0], [[2, 10], 0], [[], 0]]
