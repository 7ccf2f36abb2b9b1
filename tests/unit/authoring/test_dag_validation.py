"""Tests that `register` reports each authoring error with the source location, the Dag, the task and a fix."""

from datetime import datetime, timedelta

import pytest

import dagwire
from dagwire import Bundle, Dag, DagError, TaskHandler, UsageError
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)

PRELUDE = SCRIPTS.define_helpers()

EXPECTED_ERRORS = {
    SCRIPTS.create_task_cycle(): "a cycle: a -> b -> c -> a",
    SCRIPTS.create_group_cycle(): "a cycle: x.a -> y.b -> x.a",
    SCRIPTS.create_cycle_through_groups(): "cycle through groups: group g",
    SCRIPTS.link_task_to_its_group(): "one of the two is inside the other",
    SCRIPTS.create_cycle_through_empty_group(): "task 'a': a cycle: it depends on itself",
    "dag.task(count_rows)()": "task 'count_rows': the arguments do not fit count_rows(n): missing a required argument",
    "dag.task(count_rows)(1, 2)": "too many positional arguments",
    "dag.task(count_rows)('1')": "argument 'n' does not fit int",
    "dag.task(count_rows)(dag.task(get_text)().output)": "parameter 'n' is a int, which cannot match <output of task 'get_text'>, a str",
    "dag.task(sum_counts)(dag.task(list_texts)())": "which cannot match <output of task 'list_texts'>, a list[str]",
    "dag.task(count_rows).expand(n=dag.task(list_texts)())": "which cannot match",
    "dag.task(count_rows)(dag.task(count_rows, task_id='m').expand(n=[1]))": "a list[int]",
    "dag.task(add_numbers)(lambda: 1)": "argument 'x' is a function, which cannot be sent",
    "dag.short_circuit(get_text)()": "a short circuit must return bool, not str",
    "dag.task(add_numbers)": f"task 'add_numbers' (<dag>:{len(PRELUDE.splitlines()) + 1}) is defined but never placed",
    "dag.task(lambda: (yield), task_id='t')()": "a generator's body would never run",
    SCRIPTS.declare_context_parameter_last(): "the Context parameter 'ctx' of accept_context_last() must come first",
    "dag.task(add_numbers)(Dag('other').empty('o'))": "task 'add_numbers': it is joined to task 'o' of another Dag, 'other'",
    "Dag('other').empty('o') >> add_empty_task('a')": "of another Dag",
    SCRIPTS.call_task_twice(): "task 'add_numbers': duplicate id",
    SCRIPTS.create_duplicate_prefixed_id(): "task 'g.a': duplicate id",
    SCRIPTS.create_duplicate_group_id(): "task 'g': duplicate id: group 'g' has it too",
    "add_empty_task('a b')": "a task id is 1 to 250 letters",
    "add_empty_task('a' * 251)": "a task id is 1 to 250 letters",
    "dag.task(lambda: 1)()": "Give task_id=",
    "add_group('a.b')": "a group id is 1 to 200 letters",
    "for n in range(90): add_group = add_group(f'g{n}', prefix_group_id=False).task_group": "nested more than",
    "dag = Dag('d', schedule='every day')": "'every day' is not a cron expression",
    "dag = Dag('d', schedule='0 0 30 2 *')": "is not a cron expression that ever fires",
    "dag = Dag('d', schedule=timedelta())": "a timedelta above zero",
    "dag = Dag('d', schedule=Cron('@daily', timezone='Mars/Olympus'))": "unknown timezone 'Mars/Olympus'",
    "dag = Dag('d', timezone='Paris')": "unknown timezone 'Paris'",
    "dag = Dag('d', schedule='@daily', catchup=True)": "needs a start_date",
    "dag = Dag('d', schedule='@continuous', max_active_runs=2)": "runs one at a time",
    "dag = Dag('d', schedule='@daily', allowed_run_types=['manual'])": "must include 'scheduled'",
    "dag = Dag('d', tags=['t' * 101])": "over 100 characters",
    "dag = Dag('d', tags='one')": "tags must be a list of str",
    "dag = Dag('d', owner_links={'me': 'home'})": "must be a URL",
    "dag = Dag('d', default_args={'retrys': 1})": "unknown option 'retrys'. Did you mean 'retries'?",
    "add_empty_task('a', trigger_rule='all_sucess')": "trigger_rule must be one of all_success,",
    "add_empty_task('a', weight_rule='heavy')": "weight_rule must be one of",
    "add_empty_task('a', retries='2')": "retries must be int (at least 0), not '2'",
    "add_empty_task('a', pool_slots=0)": "pool_slots must be int (at least 1)",
    "add_empty_task('a', execution_timeout=timedelta())": "must be above zero",
    "add_empty_task('a').as_setup().as_teardown()": "both a setup and a teardown",
    "add_empty_task('s').as_setup() >> add_empty_task('w', trigger_rule='all_done')": "task 'w' follows this setup",
    "add_empty_task('t', trigger_rule='all_done').as_teardown()": "Remove trigger_rule",
    SCRIPTS.combine_one_failed_with_fail_fast(): "a fail_fast Dag cannot use",
    "dag.trigger_dag_run('t', trigger_dag_id='o', logical_date='soon')": "logical_date must be a datetime or ISO 8601 text",
    "dag.trigger_dag_run('t', trigger_dag_id='o', conf='words')": "conf must be a dict",
    "dag.trigger_dag_run('t', trigger_dag_id='o', allowed_states=['failed'])": "Add failed_states=[]",
    "dag = Dag('d', schedule=Asset('a'), catchup=True)": "needs a start_date",
    "dag = Dag('d', schedule=Cron('@daily', interval='1h'))": "interval must be a timedelta",
    "add_empty_task('a', on_failure_callback=lambda: 1)": "must take one argument",
    "dag.task(add_numbers)(['{{ ds '])": "is not a valid template",
    "dag.task(count_rows).expand(n=['a'])": "argument 'n' does not fit int",
    "dag.task(count_rows)([add_empty_task('a')])": "but it is given a list",
    "dag.task(count_rows, multiple_outputs=True)(1)": "needs a dict",
    "dag.task(add_numbers).expand_kwargs(dag.task(list_texts)())": "Return a list of dicts there",
    SCRIPTS.pass_mapped_group_value_of_wrong_type(): "which cannot match",
    "add_group('m').expand(v=[object()])": "the list to map over[0] is an object",
    "dag.trigger_dag_run('t', trigger_dag_id='o', allowed_states=['done'])": "allowed_states must be a list of one of",
    "add_empty_task('a', email=5)": "email must be",
    "dag = Dag('d', default_args={'email_on_failure': 'yes'})": "email_on_failure must be",
    "dag = Dag('d', on_failure_callback=add_numbers)": "Put the callback in default_args",
    "add_empty_task('a', run_as_user='root')": "Use a queue whose workers run as that user",
    "add_empty_task('a', retry_policy=[RetryRule('ValueError')])": "needs exception classes",
    "dag = Dag('d', params={'n': Param('x', type='integer')})": "param 'n' has a default that does not fit",
    "dag = Dag('d', timezone='')": "unknown timezone ''",
    "dag = Dag('d', params={'n': Param(1, type='whole')})": "schema is not valid",
    "dag = Dag('d', schedule='@daily', params={'n': Param(type='integer')})": "no scheduled run could start",
    "dag.task(add_numbers).expand(x='abc')": "x must be a list, a dict or a task's output",
    "dag.task(add_numbers).expand()": "give either expand() a list",
    "dag.task(add_numbers).partial(x=1).expand(x=[1])": "given to both partial() and expand()",
    "dag.task(add_numbers).expand_kwargs([{'z': 1}])": "unexpected keyword argument 'z'",
    "dag.task(add_numbers).expand(x=dag.task(add_numbers, task_id='u')()['k'])": "only over a task's whole result",
    "dag.task(add_numbers).expand(x=dag.task(get_text)())": "Return a list or a dict there",
    SCRIPTS.map_inside_mapped_group(): "cannot map inside the mapped group 'm'",
    SCRIPTS.pass_mapped_value_outside_group(): "but is not in that group",
    SCRIPTS.end_loop_with_two_tasks(): "exactly one task, not: l.a, l.b",
    "add_group('l').loop(max_iterations=0).empty('a')": "max_iterations must be",
    "add_group('l').loop(max_iterations=2).task_group('i').loop(max_iterations=2).empty('a')": "inside another loop",
    "dag.task(add_numbers).expand(x=add_group('l').loop(max_iterations=2).task(list_texts)())": "from outside its loop",
    "dag.human_input('h', subject='s', options=['a'], defaults='b')": "defaults must be among the options",
    "dag.human_input('h', subject='s', options=[])": "at least one option",
}


def build_dag(source):
    namespace = {name: getattr(dagwire, name) for name in dagwire.__all__} | {
        "datetime": datetime,
        "timedelta": timedelta,
    }
    exec(compile(PRELUDE + source, "<dag>", "exec"), namespace)
    return namespace["dag"]


@pytest.mark.parametrize("source", EXPECTED_ERRORS)
def test_register_rejects_an_invalid_dag(source):
    dag = build_dag(source)
    with pytest.raises(DagError, match=r"^<dag>:\d+: Dag 'd'") as exc_info:
        Bundle().register(dag)
    assert EXPECTED_ERRORS[source] in str(exc_info.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("add_empty_task('a', retires=1)", "Dag 'd', task 'a': unknown option 'retires'. Did you mean 'retries'?"),
        ("Dag('d', shedule=None)", "Did you mean 'schedule'?"),
        ("add_empty_task('a') >> dag.task(add_numbers)", "Call a task to place it"),
        ("dag.task('name')", "give the id as task_id="),
        ("Asset('airflow://x')", "Airflow reserves the scheme"),
        ("Asset('s3://me:secret@bucket/key')", "holds a password"),
        *(
            (expression.format("dag.task(add_numbers)().output"), "has no value until the Dag runs")
            for expression in (
                "{} + 1",
                "len({})",
                "bool({})",
                "f'{{{}}}'",
                "list({})",
                "{}.upper()",
                "{} == 1",
                "str({})",
            )
        ),
    ],
)
def test_errors_that_cannot_be_deferred_to_register_raise_immediately(source, message):
    with pytest.raises(DagError) as exc_info:
        build_dag(source)
    assert message in str(exc_info.value)


@pytest.mark.parametrize(
    "source",
    [
        SCRIPTS.pass_optional_int_as_float(),
        SCRIPTS.pass_str_as_datetime(),
        "dag.task(sum_counts)(dag.task(count_rows).expand(n=[1]))",
        "dag.task(count_rows)('{{ params.n }}')",
        SCRIPTS.pass_date_string_and_seconds(),
        "dag = Dag('d', default_args={'email_on_failure': False, 'email': []})",
    ],
)
def test_register_accepts_a_valid_dag(source):
    bundle = Bundle()
    bundle.register(build_dag(source))
    assert list(bundle._registry.get_task_ids()) == ["d"]


@pytest.mark.parametrize(
    "mutate_dag", [lambda dag, a: dag.empty("b"), lambda dag, a: a >> a, lambda dag, a: a.as_setup()]
)
def test_registered_dag_rejects_modification(mutate_dag):
    dag = Dag("d")
    ref = dag.empty("a")
    Bundle().register(dag)
    with pytest.raises(DagError, match="is registered and can no longer change"):
        mutate_dag(dag, ref)


def test_failed_register_has_no_effect_and_can_be_retried():
    bundle, dag = Bundle(), Dag("d")
    uncalled_task = dag.task(print, task_id="p")
    with pytest.raises(DagError):
        bundle.register(TaskHandler("other", "t", lambda: None), dag)
    uncalled_task()
    bundle.register(dag)
    assert bundle._registry.get_task_ids() == {"d": ["p"]}


@pytest.mark.parametrize(
    "duplicate", [Dag("d"), TaskHandler("d", "t", print), TaskHandler("s", "t", lambda: 1), Dag("s")]
)
def test_duplicate_id_is_rejected(duplicate):
    bundle = Bundle()
    bundle.register(Dag("d"), TaskHandler("s", "t", lambda: 0))
    with pytest.raises(DagError):
        bundle.register(duplicate)


def test_registering_after_serve_raises(monkeypatch):
    monkeypatch.setattr("sys.argv", ["app", "--airflow-metadata"])
    bundle = Bundle()
    with pytest.raises(SystemExit):
        bundle.serve()
    with pytest.raises(UsageError, match="after serve"):
        bundle.register(Dag("late"))
