"""Test that `TRACEPARENT` is set only if tracing is enabled or the parent span is sampled."""

import os

import pytest

from dagwire.testing import Kit


@pytest.mark.parametrize(
    ("flags", "otel_on", "is_exported"),
    [("00", "False", False), ("02", "False", False), ("03", "False", True), ("00", "True", True)],
)
def test_unsampled_traceparent_is_exported_only_if_tracing_is_enabled(monkeypatch, flags, otel_on, is_exported):
    monkeypatch.setenv("AIRFLOW__TRACES__OTEL_ON", otel_on)
    carrier = {"traceparent": f"00-ab-cd-{flags}", "tracestate": "vendor=1"}
    result = Kit(ti={"context_carrier": carrier}).call(lambda: [os.getenv("TRACEPARENT"), os.getenv("TRACESTATE")])
    assert result.value == (list(carrier.values()) if is_exported else [None, None])
