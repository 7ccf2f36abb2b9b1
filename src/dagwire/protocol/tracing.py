"""The environment variables that pass a task's W3C trace context to its code."""

from collections.abc import Mapping
from typing import Any


def get_trace_variables(carrier: Mapping[str, Any] | None, *, is_tracing_on: bool) -> dict[str, str]:
    """Return the environment variables for the trace context in `carrier`.

    With tracing off, Airflow still sends an unsampled parent. It is omitted unless `is_tracing_on`, because it would
    make the task's tracer drop every span.
    """
    carrier = carrier or {}
    is_sampled = str(carrier.get("traceparent")).endswith(tuple("13579bdf"))  # the lowest bit of the flags
    if not (carrier.get("traceparent") and (is_sampled or is_tracing_on)):
        return {}
    return {name.upper(): str(carrier[name]) for name in ("traceparent", "tracestate") if carrier.get(name)}
