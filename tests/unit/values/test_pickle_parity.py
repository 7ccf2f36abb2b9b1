"""An inline task's values arrive as they do through `pickle`, which the stock operators use."""

import pickle

import numpy
import pendulum
import pytest

from dagwire.values.encoding.decode import decode_raw
from dagwire.values.exact.encoder import encode_exact
from tests.unit.values.exact_samples import PENDULUM_SAMPLES


def send_value(value):
    return decode_raw(encode_exact(value, "the value", matches_pickle=True), "the value")


@pytest.mark.parametrize("value", PENDULUM_SAMPLES, ids=repr)
def test_pendulum_value_equals_its_unpickled_copy(value):
    received, expected = send_value(value), pickle.loads(pickle.dumps(value))
    assert (repr(received), str(received)) == (repr(expected), str(expected))


def test_interval_uses_the_constructor_of_pendulum_2(monkeypatch):
    interval = pendulum.interval(pendulum.datetime(2026, 1, 1), pendulum.datetime(2026, 1, 2))
    monkeypatch.setattr(pendulum, "period", pendulum.interval, raising=False)
    monkeypatch.delattr(pendulum, "interval")
    assert send_value(interval) == interval


@pytest.mark.parametrize("dtype", [int, object])
@pytest.mark.parametrize("order", ["C", "F"])
def test_array_keeps_its_order(dtype, order):
    array = numpy.array([[1, 2], [3, 4]], dtype, order=order)
    assert send_value(array).ravel("K").tolist() == array.ravel("K").tolist()
