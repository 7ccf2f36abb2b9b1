"""Test that `multiple_outputs=True` rejects the same keys as the stock task runner."""

from dagwire import Dag
from dagwire.testing import Kit


def test_non_string_key_fails_the_task():
    result = Kit().call(Dag("d").task(lambda: {1: 2, "a": 3}, task_id="t", multiple_outputs=True)())
    assert result.state == "failed"
    assert "needs str keys, but the task returned [1]" in result.reason
