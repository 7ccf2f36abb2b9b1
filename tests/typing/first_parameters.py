"""Static type tests: a task's first parameter receives the context only if it is annotated as `Context`."""
# mypy: allow-untyped-defs

from typing import Any, TypeVar, assert_type

from dagwire import Context, Dag, TaskRef

T = TypeVar("T")
dag = Dag("d")


def print_value(value: object, times: int = 1) -> int:
    return times


async def print_value_async(value: object) -> int:
    return 1


def has_value(value: object) -> bool:
    return value is not None


def accept_any_value(value: Any) -> None: ...


def accept_unannotated_value(value):
    return value


def return_same_type(value: T) -> T:
    return value


def accept_context(ctx: Context, value: object) -> int:
    return 1


def accept_optional_context(ctx: Context | None, count: int) -> int:
    return count


def double_optional_count(count: int | None) -> int:
    return 2 * (count or 0)


assert_type(dag.task(double_optional_count)(1), TaskRef[int])
assert_type(dag.task(print_value)("a"), TaskRef[int])
assert_type(dag.task(print_value, retries=1)(value="a", times=2), TaskRef[int])
assert_type(dag.task(retries=1)(print_value)("a"), TaskRef[int])
assert_type(dag.task(print_value_async)("a"), TaskRef[int])
assert_type(dag.task(retries=1)(print_value_async)("a"), TaskRef[int])
assert_type(dag.task(accept_context)("a"), TaskRef[int])
assert_type(dag.task(accept_optional_context)(1), TaskRef[int])
dag.task(accept_any_value)("a")
dag.task(accept_unannotated_value)("a")
dag.task(lambda value: value)("a")
dag.task(return_same_type)("a")
dag.sensor(has_value)("a")
dag.sensor(timeout=1)(has_value)("a")
dag.short_circuit(has_value)("a")
dag.short_circuit(retries=1)(has_value)("a")

dag.task(print_value)()  # type: ignore[call-arg]
dag.task(print_value)("a", times="2")  # type: ignore[arg-type]
dag.task(accept_context)("a", "b")  # type: ignore[call-arg]
dag.task(accept_optional_context)("1")  # type: ignore[arg-type]
dag.sensor(has_value)()  # type: ignore[call-arg]
dag.short_circuit(has_value)("a", "b")  # type: ignore[call-arg]
