"""Static type tests for shared option dicts and for `override`."""

from datetime import timedelta
from typing import assert_type

from dagwire import Context, Dag, DefaultArgs, Task, TaskOptions, TaskRef

common_args = {"retries": 2, "retry_delay": timedelta(minutes=1)}
int_args = {"retries": 2}
typed_args: DefaultArgs = {"retries": 2, "poke_interval": 5}
retry_options: TaskOptions = {"retries": 5}

dag = Dag("one", default_args=common_args)
Dag("two", default_args={**common_args, "owner": "data"})
Dag("three", default_args=int_args)
dag.task_group("plain", default_args=common_args)
dag.task_group("declared", default_args=typed_args)
dag.empty("start", **retry_options)


@dag.sensor
def is_file_present(path: str) -> bool:
    return True


@dag.sensor(mode="reschedule")
async def is_ready(ctx: Context) -> bool:
    return True


@dag.short_circuit
def has_rows(count: int) -> bool:
    return count > 0


@dag.short_circuit(retries=1)
def is_weekday() -> bool:
    return True


@dag.task
def load_rows() -> int:
    return 1


is_file_present.override(task_id="again", poke_interval=5).override(timeout=timedelta(hours=1))("a.csv")
is_ready.override(soft_fail=True, retries=1)()
assert_type(has_rows.override(ignore_downstream_trigger_rules=False)(1), TaskRef[bool])
is_weekday.override(ignore_downstream_trigger_rules=False)()
assert_type(load_rows.override(retries=1)(), TaskRef[int])
sensor: Task[[str], bool] = is_file_present

unknown_key_args: DefaultArgs = {"retires": 2}  # type: ignore[typeddict-unknown-key]
wrong_type_args: DefaultArgs = {"retries": "2"}  # type: ignore[typeddict-item]
Dag("four", default_args=[("retries", 2)])  # type: ignore[arg-type]
is_file_present.override(poke_intervall=5)  # type: ignore[call-arg]
is_file_present.override(mode="sleep")  # type: ignore[arg-type]
is_file_present.override(poke_interval=5)(1)  # type: ignore[arg-type]
is_file_present.override(ignore_downstream_trigger_rules=False)  # type: ignore[call-arg]
has_rows.override(poke_interval=5)  # type: ignore[call-arg]
load_rows.override(poke_interval=5)  # type: ignore[call-arg]
