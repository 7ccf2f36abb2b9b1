"""A password inside a URL or a connection string is masked, regardless of the name of the containing value."""

import json

import pytest

from dagwire import Context
from dagwire.pack.build import pack_entry_script
from dagwire.testing import Kit
from dagwire.values.masking import find_secrets
from tests.support.cli import run_cli
from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
URL = "postgresql://etl:hunter%2f22@127.0.0.1:5432/shop"
MASKED_URL = "postgresql://etl:***@127.0.0.1:5432/shop"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (URL, {"hunter%2f22", "hunter/22"}),
        ("redis://:hunter22@h/0", {"hunter22"}),
        ("mysql+pymysql://me@corp:p@ss:word@h/a@b", {"p@ss:word"}),
        ("postgres://u:p/a?s#s w@h", {"p/a?s#s w"}),
        ("postgres://u:123456@[::1]:5432", {"123456"}),
        ("postgres://etl:pw@h", {"etl:pw"}),
        ("amqp://u:first1@a:5672;amqp://u:second2@b", {"first1", "second2"}),
        ("use http://h:80 or ftp://u:hunter22@h, and mail a@b", {"hunter22"}),
        ('{"dbs": [{"url": "postgres:\\/\\/u:h\\u00fcnter@h"}]}', {"hünter"}),
        (json.dumps({"config": json.dumps({"url": "postgres://u:hunter22@h"})}), {"hunter22"}),
        ("jdbc:postgresql://h/db?user=u&password=hunter%2622&ssl=true", {"hunter%2622", "hunter&22"}),
        ("jdbc:sqlserver://h:1433;user=a@b;password=hunter22", {"hunter22"}),
        ("https://h/v1?api_key=hunter22&page=12345", {"hunter22"}),
        ("host=h password='hunter 22' dbname=shop", {"hunter 22"}),
        ("Server=h;PWD={hunter;22};UID=u", {"hunter;22"}),
        ("Server=h;Password=two words;Database=d", {"two", "two words"}),
        ("Server=h;Password=ab&c'def", {"ab", "ab&c'def"}),
        ("Server=h; Uid = u; Pwd = hunter22 ;", {"hunter22"}),
        ("Server=h;PWD={ab}}cdef};", {"ab}}cdef"}),
        ("AccountName=a;AccountKey=aHVudGVy/w==;EndpointSuffix=x", {"aHVudGVy/w=="}),
        ("jdbc:oracle:thin:scott/hunter22@h:1521/shop", {"hunter22"}),
        ("etl:hunter22@tcp(h:3306)/shop", {"hunter22"}),
        ("https://made_up_token_0123456789@h/shop.git", {"made_up_token_0123456789"}),
        ("https://h/container?sv=2025-01-05&sig=hunter22", {"hunter22"}),
        ("https://data-platform-team@h/shop.git", set()),
        ("jdbc:oracle:thin:@//h:1521/shop", set()),
        ("select id from users where password = hashed_value; select 1", set()),
        ("https://h:8443/users/me@example.invalid?reset_password=false", set()),
        ("s3://lake@bucket/a:b@c", set()),
        ("http://[::1]:8080/@me", set()),
        ("kafka://a:9092,b:9092/topic?user=me@corp", set()),
    ],
)
def test_find_secrets_returns_embedded_passwords(text, expected):
    assert set(find_secrets(text, sensitive=False)) == expected


def test_a_worker_variable_is_masked_before_the_task_reads_it(run):
    source = "def run_task(ctx: Context): ctx.log.info(os.environ['AIRFLOW_VAR_DATABASE_URL'])"
    transcript = run(source, env={"AIRFLOW_VAR_DATABASE_URL": URL})
    assert MASKED_URL in transcript.text
    assert "hunter" not in transcript.text


def test_an_argument_that_airflow_rendered_is_masked(run):
    bindings = [{"name": "config", "kind": "given", "value": {"url": URL}, "is_rendered": True}]
    transcript = run(
        "def run_task(ctx: Context, config): ctx.log.info(config['url'])", build_startup(arg_bindings=bindings)
    )
    assert MASKED_URL in transcript.text
    assert "hunter" not in transcript.text


def test_a_password_nested_in_an_argument_is_masked(run):
    bindings = [{"name": "config", "kind": "given", "value": {"rows": list(range(1000)), "target": URL}}]
    transcript = run(
        "def run_task(ctx: Context, config): ctx.log.info(config['target'])", build_startup(arg_bindings=bindings)
    )
    assert MASKED_URL in transcript.text
    assert "hunter" not in transcript.text


def test_the_secrets_in_a_connections_host_are_masked():
    def run_task(ctx: Context):
        ctx.log.info(ctx.client.get_connection("api").http_options("requests")["url"])

    connection = {"conn_type": "http", "host": "https://me:hunter22@127.0.0.1/run?code=made-up-key&format=arrow"}
    events = [entry.event for entry in Kit(connections={"api": connection}).call(run_task).logs]
    assert "https://me:***@127.0.0.1/run?code=***&format=arrow" in events


def test_packed_task_writes_no_password_to_its_log_or_recording(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/app.py").write_text(SCRIPTS.print_and_return_url())
    pack_entry_script(tmp_path / "project/app.py", tmp_path / "app")
    variables = ["--var", f"database_url={URL}", "--var", 'config={"caches": ["redis://:hunter33@127.0.0.1"]}']
    process = run_cli("run", tmp_path / "app", *variables, "--record", tmp_path / "recordings")
    (recording,) = (tmp_path / "recordings").glob("d.read.*")
    assert process.returncode == 0
    assert "The task's result holds a secret" in process.stderr
    for text in (process.stderr + process.stdout, recording.read_text()):
        assert MASKED_URL in text
        assert "redis://:***@" in text
        assert "hunter" not in text


def test_a_recording_replays_with_the_password_masked_or_in_clear_text(script, tmp_path):
    entry = script(SCRIPTS.return_url())[-1]
    run_cli("run", entry, "--var", f"database_url={URL}", "--record", tmp_path / "recordings")
    (recording,) = (tmp_path / "recordings").glob("d.read.*")
    text = recording.read_text()
    assert text.count(MASKED_URL) == 2
    Kit().replay(recording, entry)
    recording.write_text(text.replace(MASKED_URL, URL))  # as an earlier release recorded it
    Kit().replay(recording, entry)
