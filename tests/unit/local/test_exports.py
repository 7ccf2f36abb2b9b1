import pytest

from dagwire.local.errors import LocalError
from dagwire.local.export_files import read_connections, read_mapping, read_variables
from tests.support.cli import run_dag_as_json
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
ENV_FILE_TEXT = """
# exported
uri=postgres://u:p%23@h/db?a=b#part
json={"password": "a #b", "extra": {"c": "${HOME}"}}
export quoted='${HOME} # kept' # dropped
key="first
second"
empty=
"""


def test_an_env_file_supports_airflows_export_format_and_shell_quoting(tmp_path):
    (tmp_path / ".env").write_text(ENV_FILE_TEXT, encoding="utf-8-sig", newline="\r\n")
    assert read_mapping(tmp_path / ".env") == {
        "uri": "postgres://u:p%23@h/db?a=b#part",
        "json": '{"password": "a #b", "extra": {"c": "${HOME}"}}',
        "quoted": "${HOME} # kept",
        "key": "first\nsecond",
        "empty": "",
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('{"a": "b #1"}  # comment', '{"a": "b #1"}'),
        ('["#general", "a #b"]', '["#general", "a #b"]'),
        ("[2026]/raw", "[2026]/raw"),
        ("{year}/raw # comment", "{year}/raw"),
        (r"""'{"password": "a\\b"}'""", r'{"password": "a\\b"}'),
        (r"'it\'s'", "it's"),
        ("${BASE}/raw", "/data/raw"),
        ('"${REGION} ${UNSET_NAME:-west}"', "eu west"),
        ("pa$word", "pa$word"),
    ],
)
def test_env_file_parser_preserves_json_and_expands_references(tmp_path, monkeypatch, source, expected):
    monkeypatch.setenv("REGION", "eu")
    (tmp_path / ".env").write_text(f"BASE=/data\nkey={source}\n")
    assert read_mapping(tmp_path / ".env")["key"] == expected


def test_an_unset_reference_in_an_env_file_is_an_error(tmp_path):
    (tmp_path / ".env").write_text("a=1\nb=${UNSET_NAME}/raw\n")
    with pytest.raises(LocalError, match=r"line 2: a \$\{NAME\} is not set"):
        read_mapping(tmp_path / ".env")


def test_read_connections_ignores_other_settings_in_an_env_file(tmp_path):
    (tmp_path / ".env").write_text("AIRFLOW_UID=50000\nEMPTY=\nAIRFLOW_CONN_DB=postgres://h\nplain=mysql://h\n")
    assert read_connections(tmp_path / ".env") == {"AIRFLOW_CONN_DB": "postgres://h", "plain": "mysql://h"}


@pytest.mark.parametrize("line", ["hunter22", "b='hunter22", "two words=hunter22"])
def test_an_invalid_line_is_reported_by_number_without_its_content(tmp_path, line):
    (tmp_path / "c.env").write_text(f"a=1\n\n\n{line}\n")
    with pytest.raises(LocalError, match=r"c\.env, line 4: expected KEY=VALUE$"):
        read_mapping(tmp_path / "c.env")


@pytest.mark.parametrize(
    "text", ["NO", "010", "1.10", "True", "12:30", "2026-01-02", "0x1F", "1_000", "null", "1e3", ""]
)
def test_yaml_variable_preserves_its_source_text(tmp_path, text):
    (tmp_path / "v.yaml").write_text(f"plain: {text}\nwrapped:\n  description: d\n  value: {text or repr('')}\n")
    variables = read_variables(tmp_path / "v.yaml")
    assert variables["plain"] == text
    assert variables["wrapped"] == (None if text == "null" else text)


def test_yaml_keys_are_strings_and_nested_scalars_have_json_types(tmp_path):
    (tmp_path / "v.yaml").write_text("on: {codes: [NO, 010, 2026-01-02], rate: 1.5, count: 3, live: true, end: null}")
    expected = {"codes": ["NO", "010", "2026-01-02"], "rate": 1.5, "count": 3, "live": True, "end": None}
    assert read_variables(tmp_path / "v.yaml") == {"on": expected}


def test_yaml_connection_fields_preserve_their_source_text(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "a: &a {login: NO, password: 1.10, port: 5432, host: null}\nb: {<<: *a, schema: 7}"
    )
    expected = {"login": "NO", "password": "1.10", "port": 5432, "host": None, "schema": "7"}
    assert read_connections(tmp_path / "c.yaml")["b"] == expected


ENTRY_SCRIPT = SCRIPTS.serve_bundle()


@pytest.mark.parametrize("file_name", [".env", ".env.local"])
def test_task_reads_worker_variables_from_an_env_file(tmp_path, file_name):
    (tmp_path / "app.py").write_text(ENTRY_SCRIPT)
    lines = "AIRFLOW_VAR_CITY=Lyon\nAIRFLOW_VAR_ZONE=file\nplain=kept\nAIRFLOW_CONN_DB=postgres://warehouse\n"
    (tmp_path / file_name).write_text(lines)
    options = "--variables", tmp_path / file_name, "--var", "zone=flag"
    _, tasks = run_dag_as_json(tmp_path / "app.py", *options, env={"AIRFLOW_VAR_CITY": "Paris"})
    assert tasks["read_settings"]["return_value"] == ["Lyon", "Lyon", "flag", "kept", "warehouse"]
