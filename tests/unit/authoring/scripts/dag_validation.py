def define_helpers(Dag):
    def add_numbers(x=0, y=0): ...
    def get_text() -> str: ...
    def list_texts() -> list[str]: ...
    def count_rows(n: int) -> int: ...
    def sum_counts(ns: list[int]): ...

    dag = Dag("d")
    add_empty_task, add_group = dag.empty, dag.task_group


def create_task_cycle(add_empty_task):
    first_task = add_empty_task("a")
    first_task >> add_empty_task("b") >> add_empty_task("c") >> first_task


def create_group_cycle(add_group):
    first_group, second_group = add_group("x"), add_group("y")
    first_group.empty("a")
    second_group.empty("b")
    first_group >> second_group >> first_group


def create_cycle_through_groups(add_group):
    first_group, second_group = add_group("g1"), add_group("g2")
    first_group.empty("a") >> second_group.empty("a")
    second_group.empty("b") >> first_group.empty("b")


def link_task_to_its_group(add_group):
    first_group = add_group("x")
    first_group.empty("a") >> first_group


def create_cycle_through_empty_group(add_empty_task, add_group):
    first_task = add_empty_task("a")
    first_task >> add_group("nothing") >> first_task


def declare_context_parameter_last(Context, dag):
    def accept_context_last(x, ctx: Context): ...

    dag.task(accept_context_last)(1)


def call_task_twice(dag, add_numbers):
    definition = dag.task(add_numbers)
    definition()
    definition()


def create_duplicate_prefixed_id(add_empty_task, add_group):
    add_empty_task("g.a")
    add_group("g").empty("a")


def create_duplicate_group_id(add_empty_task, add_group):
    add_empty_task("g")
    add_group("g")


def combine_one_failed_with_fail_fast(Dag):
    dag = Dag("d", fail_fast=True)
    dag.empty("a", trigger_rule="one_failed")


def pass_mapped_group_value_of_wrong_type(add_group, count_rows, dag, list_texts):
    group = add_group("m")
    group.task(count_rows)(group.expand(v=dag.task(list_texts)()))


def map_inside_mapped_group(add_group, add_numbers):
    group = add_group("m")
    group.expand(v=[1])
    group.task(add_numbers).expand(x=[1])


def pass_mapped_value_outside_group(add_group, dag, add_numbers):
    group = add_group("m")
    group.empty("a")
    dag.task(add_numbers)(group.expand(v=[1]))


def end_loop_with_two_tasks(add_group):
    loop = add_group("l").loop(max_iterations=2)
    loop.empty("a")
    loop.empty("b")


def pass_optional_int_as_float(dag):
    def get_optional_count() -> int | None: ...
    def accept_ratio(r: float): ...

    dag.task(accept_ratio)(dag.task(get_optional_count)())


def pass_str_as_datetime(datetime, dag, get_text):
    def accept_datetime(value: datetime): ...

    dag.task(accept_datetime)(dag.task(get_text)())


def pass_date_string_and_seconds(dag):
    dag.trigger_dag_run("t", trigger_dag_id="o", logical_date="2026-01-02")
    dag.wait_for("w", 60)
