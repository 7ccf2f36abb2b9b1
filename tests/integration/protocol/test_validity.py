"""Airflow's models accept every message that dagwire sends, for any task input."""

import base64
import inspect
import pickle
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
import pandas
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dagwire
from dagwire import Asset, AssetAlias, Client, Context, Dag, DagwireError, FailTask, SkipTask, TaskHandler, Trigger
from dagwire.local.api_server import LocalApiServer
from dagwire.protocol.message import Request, get_message_type_name
from dagwire.protocol.schema import get_message_types
from dagwire.runtime.log.records import encode_record
from dagwire.testing import Kit
from dagwire.values.encoding.decode import decode_raw
from dagwire.values.encoding.encode import encode_for_wire, encode_raw
from dagwire.version import SCHEMA_VERSIONS
from tests.support.airflow_schema import PROPOSED_MESSAGE_TYPES, run_in_airflow
from tests.support.strategies import values

ASSET, ALIAS = Asset("a"), AssetAlias("b")
any_text = st.text(st.characters()) | st.sampled_from(["k", "a/b", "success", "\ud800", "\0"])
edge_cases = st.one_of(st.floats(), st.binary(), st.integers(), st.times(), st.just(object()), any_text)
any_value = st.recursive(
    values | edge_cases, lambda inner: st.lists(inner) | st.dictionaries(any_text, inner), max_leaves=4
)
datetimes = st.none() | st.datetimes(timezones=st.sampled_from([None, UTC]))
texts = st.lists(any_text, max_size=2)
PLAUSIBLE_ARGUMENTS = {
    "value": any_value,
    "asset": st.sampled_from([None, ASSET, ALIAS, Asset.ref(name="a"), Asset.ref(uri="s3://b")]),
    "retention": st.timedeltas(timedelta(), timedelta(days=999)),
    "logical_dates": st.lists(datetimes, max_size=2),
    "as_type": st.just(object),
    **dict.fromkeys(["after", "before"], datetimes),
    **dict.fromkeys(["map_index", "limit"], st.integers(-2, 9)),
    **dict.fromkeys(["task_ids", "states", "run_ids"], texts),
    **dict.fromkeys(["ascending", "include_prior_dates", "serialize_json", "deserialize_json"], st.booleans()),
}
CALLS = {
    name: list(inspect.signature(call).parameters.values())[1:] for name, call in vars(Client).items() if name[0] != "_"
}


def validate_with_airflow_models(**inputs):
    return run_in_airflow("judge_messages.py", base64.b64encode(pickle.dumps(inputs)).decode())


def build_arguments_strategy(parameters):
    def build_strategy(parameter):
        plausible = PLAUSIBLE_ARGUMENTS.get(parameter.name, any_text)
        return st.one_of(plausible, plausible, plausible, any_value) if parameter.name != "as_type" else plausible

    required = {
        parameter.name: build_strategy(parameter) for parameter in parameters if parameter.default is parameter.empty
    }
    return st.fixed_dictionaries(
        required,
        optional={
            parameter.name: build_strategy(parameter) for parameter in parameters if parameter.name not in required
        },
    )


def build_valid_arguments(parameters, **overrides):
    """Return valid arguments for `parameters`, so that every request type is sent regardless of the generated examples."""
    names = [
        parameter.name
        for parameter in parameters
        if parameter.default is parameter.empty or parameter.name in overrides
    ]
    return {name: overrides.get(name, ASSET if name == "asset" else "k") for name in names}


def resume_task(ctx: Context, event, saved): ...


def generate_outcome_tasks(text, value, logical_date):
    """Yield a task for each outcome type, with `text`, `value` and `logical_date` as its message fields."""

    def build_raising_function(cls):
        def run_task(ctx: Context):
            ctx.map_label = text
            raise cls(text)

        return run_task

    def emit_events(ctx: Context):
        ctx.outlet_events[ASSET].extra = {text: value}
        ctx.outlet_events[ALIAS].add(ASSET, {"k": value})
        return value

    dag, literal_text = Dag("d"), dagwire.literal(text)
    yield from (
        dag.task(build_raising_function(cls), task_id=cls.__name__, retries=1)()
        for cls in (ValueError, FailTask, SkipTask)
    )
    yield TaskHandler("d", "t", emit_events, outlets=[ASSET, ALIAS], execution_timeout=60)
    yield lambda ctx=None: dagwire.get_current_context().defer(
        Trigger("a.B", {text: value}, timeout=timedelta(1)), resume_task, value
    )
    yield dag.sensor(lambda: False, task_id="sensor", mode="reschedule")()
    yield dag.human_input("human", subject=literal_text, options=[literal_text], body=literal_text, response_timeout=5)
    yield dag.trigger_dag_run(
        "trigger",
        trigger_dag_id="o",
        conf={"k": dagwire.literal(value)},
        note=literal_text,
        logical_date=logical_date,
        fail_when_dag_is_paused=True,
    )
    yield (
        dag.task(lambda x, y: None, task_id="mapped", map_index_template="{{ x }}")
        .partial(y="{{ prev_end_date_success }}")
        .expand(x=[literal_text])
    )
    gate = dag.short_circuit(lambda: False, task_id="gate")()
    yield gate.before(dag.empty("after"))
    loop = dag.task_group("loop").loop(max_iterations=1, until=lambda: dagwire.LoopDecision(bool(value), text))
    loop.empty("body")
    yield dagwire.TaskRef(loop._member.gate)


def test_airflows_models_accept_every_request(monkeypatch):
    sent_bodies, original_handler = set(), LocalApiServer.handle_request
    monkeypatch.setattr(
        LocalApiServer,
        "handle_request",
        lambda host, body: (sent_bodies.add(bytes(body)), original_handler(host, body))[1],
    )

    for name, parameters in CALLS.items():

        @settings(max_examples=60)
        @given(build_arguments_strategy(parameters))
        @example(build_valid_arguments(parameters))
        @example(build_valid_arguments(parameters, asset=ASSET))
        @example(build_valid_arguments(parameters, asset=Asset.ref(uri="s3://b")))
        def check_client_call(arguments):
            def run_task(ctx: Context):
                with suppress(DagwireError, TypeError):
                    getattr(ctx.client, name)(**arguments)  # noqa: B023 - called within this iteration

            result = Kit().call(run_task)
            assert result.state == "success", result.reason

        check_client_call()

    @settings(max_examples=40)
    @given(any_text, any_value, datetimes)
    def check_outcomes(text, value, logical_date):
        for task in list(generate_outcome_tasks(text, value, logical_date)):
            assert Kit().call(task).state

    check_outcomes()
    sent_types = {get_message_type_name(msgspec.Raw(body)) for body in sent_bodies}
    request_types = {
        name
        for name, cls in get_message_types().items()
        if issubclass(cls, Request) and cls.role not in ("dags", "handlers") and name not in PROPOSED_MESSAGE_TYPES
    }
    assert request_types - sent_types == {"GetDagRunState", "GetXComCount", "GetXComSequenceItem"} - sent_types
    assert validate_with_airflow_models(requests=sorted(sent_bodies), versions=SCHEMA_VERSIONS)["problems"] == []
    print(f"{len(sent_bodies)} different requests of {len(sent_types)} types")


def test_airflows_log_reader_accepts_every_log_line():
    lines = []
    names = any_text | st.sampled_from(
        "msg self target level event timestamp exception exc_info positional_args method_name".split()
    )

    @settings(max_examples=400)
    @given(
        st.integers(-5, 70),
        any_value,
        st.dictionaries(names, any_value, max_size=3),
        st.none() | any_text.map(ValueError),
    )
    def collect_line(level, event, fields, error):
        lines.append(encode_record(level, "task", event, fields, error))

    collect_line()
    assert validate_with_airflow_models(lines=lines)["lines"] == len(lines)


def test_values_round_trip_through_airflows_serializer():
    value_pairs = []

    @settings(max_examples=400)
    @given(values)
    def collect_value(value):
        value_pairs.append((value, encode_for_wire(value, "it")))

    collect_value()
    result = validate_with_airflow_models(values=value_pairs)
    assert result["problems"] == []
    for (value, _), airflow_value in zip(value_pairs, result["values"], strict=True):
        # Airflow writes an integral Decimal as an integer, and its codec then rejects one above 64 bits.
        with suppress(OverflowError):
            assert decode_raw(msgspec.Raw(msgspec.msgpack.encode(airflow_value)), "it") == value


def test_airflow_ignores_dagwires_extra_envelope_fields():
    cases = [
        ({1: {None: (2,)}, "a": 3}, {"1": {"None": (2,)}, "a": 3}),
        (pandas.Timestamp("2026-01-02 23:30:00.000001002"), datetime(2026, 1, 2, 23, 30, 0, 1)),
        ([pandas.Timedelta(1001)], [timedelta(microseconds=1)]),
    ]
    value_pairs = [(expected, msgspec.msgpack.decode(encode_raw(value, "it"))) for value, expected in cases]
    assert validate_with_airflow_models(values=value_pairs)["problems"] == []
