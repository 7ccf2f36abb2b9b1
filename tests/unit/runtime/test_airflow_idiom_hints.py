"""Tests of the error hints that show the dagwire equivalent of an unsupported Airflow idiom."""

import pytest

from dagwire import Bundle, Dag, DagError, Label


def register_task(function):
    dag = Dag("d")
    dag.task(function, task_id="t")()
    Bundle().register(dag)


def enter_context(context_manager):
    with context_manager:
        pass


@pytest.mark.parametrize(
    ("evaluate_idiom", "expected_hint"),
    [
        (lambda: enter_context(Dag("d")), "`dag = Dag(...)`"),
        (lambda: enter_context(Dag("d").task_group("g")), "`@group.task`"),
        (lambda: Label("x"), "`a >> Label(b, 'text')`"),
        (lambda: register_task(lambda **context: None), "`def my_task(ctx: Context)`"),
        (lambda: register_task(lambda ctx: None), "`def my_task(ctx: Context)`"),
        (lambda: register_task(lambda ti: None), "`def my_task(ctx: Context)`"),
    ],
)
def test_airflow_idiom_in_a_dag_raises_with_a_hint(evaluate_idiom, expected_hint):
    with pytest.raises(DagError) as exc_info:
        evaluate_idiom()
    assert expected_hint in str(exc_info.value)


@pytest.mark.parametrize(
    ("source", "expected_hint"),
    [
        ("def run_task(ctx: Context): ctx['ti']", "`ctx.ti`"),
        ("def run_task(ctx: Context): ctx['run_id']", "`ctx.dag_run.run_id`"),
        ("def run_task(ctx: Context): ctx.ti.xcom_pull(task_ids='a')", "`ctx.client.xcom_pull(...)`"),
        ("def run_task(ctx): ...", "`def my_task(ctx: Context)`"),
        ("def run_task(**context): context['ti']", "`def my_task(ctx: Context)`"),
    ],
)
def test_airflow_idiom_in_a_handler_fails_with_a_hint(run, source, expected_hint):
    transcript = run(source)
    assert transcript.state == "failed"
    assert expected_hint in str(transcript.records)
