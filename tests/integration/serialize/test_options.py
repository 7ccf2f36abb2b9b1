"""Options, schedules and kinds of task, written once for each library."""

import datetime
from zoneinfo import ZoneInfo

import pytest

import dagwire
from dagwire import settings
from tests.integration.serialize.compare import find_differences, normalize_dag, register_and_serialize
from tests.support.airflow_schema import run_in_airflow
from tests.support.scripts import Scripts

pytestmark = pytest.mark.smoke

SCRIPTS = Scripts(__file__)

NAMESPACE = {name: getattr(module, name) for module in (datetime, dagwire) for name in module.__all__}
NAMESPACE |= {"ZoneInfo": ZoneInfo}
PRELUDE = "def f(x=0, y=0): ...\n"
PARIS = "start_date=datetime(2026, 1, 1, tzinfo=ZoneInfo('Europe/Paris'))"
DAY = "timedelta(days=1)"
DATES = "[pendulum.datetime(2026, 1, 2), pendulum.datetime(2026, 3, 4)]"
K8S = "__import__('kubernetes.client').client"
POD = (
    f"{K8S}.V1Pod(spec={K8S}.V1PodSpec(containers=[{K8S}.V1Container(name='base')], node_selector={{'my_pool': 'a'}}))"
)
MANIFEST = {"spec": {"containers": [{"name": "base"}], "nodeSelector": {"my_pool": "a"}}}

# Options for Airflow, and for dagwire where they differ.
DAGS = [
    *(
        (f"schedule={schedule!r}", None)
        for schedule in (None, "@once", "@hourly", "@quarterly", "5 4 * * MON-FRI", "* * * * * 30")
    ),
    ("schedule='@continuous', max_active_runs=1", "schedule='@continuous'"),
    (f"schedule='@daily', catchup=True, {PARIS}, end_date=datetime(2027, 1, 1, tzinfo=UTC)", None),
    ("schedule='@daily', start_date=datetime(2026, 1, 1)", None),
    ("schedule='@daily', start_date=datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=2)))", None),
    (f"schedule={DAY}", None),
    (f"schedule='@daily', catchup=True, default_args=dict({PARIS})", None),
    (
        f"schedule=CronTriggerTimetable('@daily', timezone='Asia/Tokyo', interval={DAY}, run_immediately={DAY})",
        f"schedule=Cron('@daily', timezone='Asia/Tokyo', interval={DAY}, run_immediately={DAY})",
    ),
    ("schedule=CronDataIntervalTimetable('0 3 * * *', 'UTC')", "schedule=Cron('0 3 * * *', data_intervals=True)"),
    (f"schedule=DeltaDataIntervalTimetable({DAY})", f"schedule=Delta({DAY}, data_intervals=True)"),
    (
        "schedule=MultipleCronTriggerTimetable('0 3 * * *', '5 4 * * *', timezone='UTC')",
        "schedule=['0 3 * * *', '5 4 * * *']",
    ),
    (f"schedule=EventsTimetable({DATES})", f"schedule=Events({DATES.replace('pendulum.', '')})"),
    (
        "description='a', doc_md='b', dag_display_name='c', tags=['z', 'y'], owner_links={'me': 'mailto:a@example.org'}, "
        f"max_active_tasks=3, max_active_runs=4, max_consecutive_failed_dag_runs=5, dagrun_timeout={DAY}, fail_fast=True, "
        "is_paused_upon_creation=False, render_template_as_native_obj=True, allowed_run_types=['manual', 'backfill'], "
        "disable_bundle_versioning=True, rerun_with_latest_version=False",
        None,
    ),
    (f"default_args={{'retries': 3, 'retry_delay': {DAY}, 'owner': 'me'}}", None),
    ("params={'a': Param(1, type='integer', description='d'), 'b': {'c': [1]}, 'needed': Param(type='string')}", None),
    (
        "schedule=[Asset('s3://b'), Asset(name='n', uri='HTTP://u:pw@h/p/?b=1&a=2#f', group='g', extra={'k': {'l': 1}})]",
        None,
    ),
    ("schedule=Asset('a') | AssetAlias('b') | Asset.ref(name='c') | Asset.ref(uri='s3://d/e')", None),
    ("schedule=Asset('a') & Asset('x-b://c/') & (Asset('d') | Asset('file:///e/'))", None),
    (
        "schedule=AssetOrTimeSchedule(assets=Asset('a'), timetable=CronTriggerTimetable('@daily', timezone='UTC'))",
        "schedule=AssetOrTime(assets=Asset('a'), timetable='@daily')",
    ),
]
OPTIONS = (
    f"task_id='t', owner='me', pool='p', pool_slots=2, retries=1, retry_delay={DAY}, retry_exponential_backoff=3, "
    f"max_retry_delay={DAY}, priority_weight=4, weight_rule='absolute', trigger_rule='all_done', depends_on_past=True, "
    f"wait_for_downstream=True, execution_timeout={DAY}, {PARIS}, executor_config={{'a': {{'b': 1}}}}, do_xcom_push=False, "
    "max_active_tis_per_dag=5, max_active_tis_per_dagrun=6, task_display_name='T', doc_md='d', params={'p': 1}, "
    "inlets=[Asset('a')], outlets=[Asset('s3://b'), AssetAlias('c'), Asset.ref(name='d')], map_index_template='{{ x }}'"
)
TRIGGER = "trigger_dag_id='o', conf={'a': [1]}, wait_for_completion=True, trigger_run_id='r'"
# Statements for Airflow. Those for dagwire default to the same with `dag.` before each decorator.
TASKS = [
    (f"task(f, {OPTIONS})()", None),
    (f"task(f, {OPTIONS}).expand(x=[1])", None),
    ("task(f, multiple_outputs=True, retry_delay=5)() >> task.branch(f, task_id='b')()", None),
    ("task.short_circuit(f)() >> task.sensor(f, task_id='s', mode='reschedule')()", None),
    (SCRIPTS.chain_mapped_tasks(), None),
    (SCRIPTS.expand_task_kwargs(), None),
    (f"TriggerDagRunOperator(task_id='t', {TRIGGER})", f"dag.trigger_dag_run('t', {TRIGGER})"),
    (
        SCRIPTS.link_empty_group_in_airflow(),
        SCRIPTS.link_empty_group(),
    ),
    (
        SCRIPTS.nest_empty_group_in_airflow(),
        SCRIPTS.nest_empty_group(),
    ),
    (f"task(f, executor_config={{'pod_override': {POD}, 'other': {{'a': 1}}}})()", None),
    (
        f"task(f, executor_config={{'pod_override': {POD}}}).expand(x=[1])",
        f"dag.task(f, executor_config={{'pod_override': {MANIFEST}}}).expand(x=[1])",
    ),
    (
        SCRIPTS.set_group_options_in_airflow(),
        "dag.task_group('g', tooltip='t', ui_color='red', ui_fgcolor='blue', group_display_name='G', doc_md='d', "
        "default_args={'retries': 7}).empty('e')",
    ),
    (
        "task_group(lambda v: task(f)(v), group_id='g').expand(v=task(f)())",
        SCRIPTS.expand_task_group(),
    ),
    (
        "task_group(lambda: task(f, task_id='t')(), group_id='g').loop(max_iterations=3, until=f) >> task(f)()",
        SCRIPTS.loop_task_group(),
    ),
]
AIRFLOW_SOURCES = [(airflow_code, "task(f)()") for airflow_code, _ in DAGS] + [
    ("", airflow_code.replace("\n", "\n    ")) for airflow_code, _ in TASKS
]
DAGWIRE_SOURCES = [(dagwire_code or airflow_code, "dag.task(f)()") for airflow_code, dagwire_code in DAGS]
DAGWIRE_SOURCES += [
    ("", dagwire_code or airflow_code.replace("task(", "dag.task(").replace("task.", "dag."))
    for airflow_code, dagwire_code in TASKS
]


def build_serialized_dag(options, body):
    namespace = dict(NAMESPACE)
    exec(f"{PRELUDE}dag = Dag('d', {options})\n{body}", namespace)
    return register_and_serialize(namespace["dag"])


@pytest.fixture(scope="module")
def serialized_dags():
    return run_in_airflow(
        "serialize_dags.py",
        {"sources": AIRFLOW_SOURCES, "dagwire_dags": [build_serialized_dag(*source) for source in DAGWIRE_SOURCES]},
    )


@pytest.mark.parametrize("index", range(len(DAGWIRE_SOURCES)))
def test_serialized_dag_matches_airflows(serialized_dags, index):
    assert normalize_dag(serialized_dags["dagwire_dags"][index]) == normalize_dag(serialized_dags["sources"][index]), (
        DAGWIRE_SOURCES[index]
    )


SETTINGS = {
    "CORE__DEFAULT_TIMEZONE": "America/New_York",
    "CORE__DEFAULT_TASK_RETRIES": "4",
    "CORE__DEFAULT_TASK_RETRY_DELAY": "7",
    "CORE__DEFAULT_TASK_WEIGHT_RULE": "absolute",
    "CORE__DEFAULT_TASK_EXECUTION_TIMEOUT": "90",
    "OPERATORS__DEFAULT_OWNER": "team",
    "SCHEDULER__BATCH_ASSET_EVENTS": "True",
    "SCHEDULER__CREATE_CRON_DATA_INTERVALS": "True",
}


def test_deployment_defaults_apply_as_in_airflow(monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(f"AIRFLOW__{name}", value)
    schedules = ["'0 6 * * *'", "'@daily', start_date=datetime(2026, 1, 1)", f"'@daily', {PARIS}", DAY, "[Asset('a')]"]
    body = "task(f)(), task(f, task_id='custom', retries=1, execution_timeout=timedelta(1))()"
    sources = [(f"schedule={schedule}", body) for schedule in schedules]
    with settings.override_settings(settings.Settings()):
        dags = [build_serialized_dag(options, body.replace("task(", "dag.task(")) for options, _ in sources]
    serialized_dags = run_in_airflow("serialize_dags.py", {"sources": sources, "dagwire_dags": dags})
    serialized_dag_pairs = zip(serialized_dags["dagwire_dags"], serialized_dags["sources"], strict=True)
    assert [message for pair in serialized_dag_pairs for message in find_differences(*map(normalize_dag, pair))] == []
    assert dags[0]["dag"]["timetable"]["__var"] == {"expression": "0 6 * * *", "timezone": "America/New_York"}
