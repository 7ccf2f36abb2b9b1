import pytest

from tests.support.peer import NOW, ErrorReply, build_error_response, build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def run_expression(run, expression, startup_details=None, replies=None, **options):
    return run(
        SCRIPTS.define_expression_task() + f"def evaluate_expression(ctx, client): return {expression}",
        startup_details,
        replies,
        **options,
    )


def build_variable_replies(value):
    return {"GetVariable": {"type": "VariableResult", "key": "k", "value": value}}


def test_context_is_built_without_logical_date_or_conf(run):
    startup_details = build_startup(ti={"map_index": None}, dag_run={"logical_date": None, "conf": None})
    fields = (
        "[ctx.ti.map_index, ctx.dag_run.logical_date, ctx.dag_run.conf, dict(ctx.params), str(ctx.dag_run.run_after)]"
    )
    assert run_expression(run, fields, startup_details).result == [-1, None, {}, {}, str(NOW)]


def test_task_instance_fields_are_immutable(run):
    assert "immutable" in run_expression(run, "setattr(ctx.ti, 'try_number', 2)").failure


def test_context_and_client_getters_return_the_same_objects_in_a_worker_thread(run):
    source = SCRIPTS.call_getters_in_thread()
    assert run(source).result == [True, True]


def test_missing_variable_returns_the_default_or_raises(run):
    assert run_expression(run, "[client.get_variable('k', None), client.get_variable('k', default=0)]").result == [
        None,
        0,
    ]
    assert "NotFoundError: Variable 'k' does not exist" in run_expression(run, "client.get_variable('k')").failure


def test_permission_denied_is_raised_despite_a_default(run):
    transcript = run_expression(
        run, "client.get_variable('k', default=1)", replies={"GetVariable": build_error_response("PERMISSION_DENIED")}
    )
    assert "PERMISSION_DENIED" in transcript.failure


def test_json_variable_is_read_and_written(run):
    transcript = run_expression(
        run,
        "client.set_variable('k', client.get_variable('k', deserialize_json=True))",
        None,
        build_variable_replies('{"a":1}'),
    )
    assert transcript.get_requests("PutVariable") == [
        {"type": "PutVariable", "key": "k", "value": '{\n  "a": 1\n}', "description": None}
    ]


def test_variable_keys_fetches_all_pages(run):
    keys = [f"k{index:04}" for index in range(2000)]

    def build_page_reply(request):
        return {
            "type": "VariableKeysResult",
            "keys": keys[request["offset"] :][: request["limit"]],
            "total_entries": 2000,
        }

    assert run_expression(run, "client.variable_keys()", replies={"GetVariableKeys": build_page_reply}).result == keys


def test_team_environment_overrides_worker_environment_which_overrides_the_api(run):
    env = {
        "AIRFLOW_VAR_K": "worker",
        "AIRFLOW_VAR__BLUE___K": "team",
        "AIRFLOW_CONN_X": "postgresql://u:s3cret%2f@h:1234/db",
    }
    transcript = run_expression(
        run,
        "[client.get_variable('k'), client.get_connection('x').get_uri()]",
        None,
        build_variable_replies("db"),
        env=env,
    )
    assert transcript.result == ["worker", "postgres://u:s3cret%2F@h:1234/db"]
    assert not transcript.get_requests("GetVariable")
    assert "s3cret/" in transcript.get_requests("MaskSecret")[0]["value"]
    team_startup = build_startup(dag_run={"team_name": "blue"}, multi_team=True)
    transcript = run_expression(
        run,
        "[client.get_variable('k'), client.get_variable('_blue___k')]",
        team_startup,
        build_variable_replies("db"),
        env=env,
    )
    assert transcript.result == ["team", "db"]


@pytest.mark.parametrize(
    ("fields", "expected"), [({"port": 1234}, [1234, {}]), ({"port": None, "extra": None}, [None, {}])]
)
def test_connection_exposes_port_and_extra(run, fields, expected):
    replies = {"GetConnection": {"type": "ConnectionResult", "conn_id": "c", "conn_type": "http", **fields}}
    assert (
        run_expression(run, "[(c := client.get_connection('c')).port, c.extra_dejson]", None, replies).result
        == expected
    )


@pytest.mark.parametrize("key", ["a?b", "a#b", "a%2Fb", "a/../b", "a/", "", "a/slice", "a\nb"])
def test_key_that_airflow_would_misparse_is_rejected(run, key):
    transcript = run(SCRIPTS.call_client_with_invalid_key(invalid_key=key))
    assert transcript.result == 5
    assert len(transcript.requests) == 2


def test_falsy_xcoms_round_trip(run):
    transcript = run_expression(
        run, "[client.xcom_push('k', v) or client.xcom_pull('t', 'k') for v in (None, 0, False, '', [])]"
    )
    assert repr(transcript.result) == "[None, 0, False, '', []]"


def test_xcom_pull_returns_the_default_for_a_missing_map_index(run):
    replies = {"GetXComSequenceSlice": {"type": "XComSequenceSliceResult", "root": ["a", "c"]}}
    transcript = run_expression(
        run, "[client.xcom_pull('m'), client.xcom_pull('m', map_index=1, default='none')]", None, replies
    )
    assert transcript.result == [["a", "c"], "none"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{'mean': float('nan')}", "the return value['mean'] is nan"),
        ("[0, 2**64]", "the return value[1] is an integer of more than 64 bits"),
        ("{b'x': 1}", "the return value[b'x'] is bytes"),
    ],
)
def test_unserializable_result_fails_the_task_and_reports_the_value_path(run, value, message):
    transcript = run_expression(run, value)
    assert message in transcript.failure
    assert not transcript.xcoms


def test_handler_result_supports_key_access_and_mapping(run):
    assert run_expression(run, "{'a': 1, 'b?': 2}").xcoms == {"a": 1, "return_value": {"a": 1, "b?": 2}}
    assert run_expression(run, "[7, 8]").get_requests("SetXCom")[0]["mapped_length"] == 2


def test_list_above_max_map_length_is_stored_and_sent_once(run):
    transcript = run_expression(
        run, "[0] * 2000", replies={"SetXCom": lambda request: request.get("mapped_length") and ErrorReply(400)}
    )
    assert transcript.state == "success"
    assert [request["value"] for request in transcript.get_requests("SetXCom")] == [None, [0] * 2000]
