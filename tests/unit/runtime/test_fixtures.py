import pytest

from tests.support.fixtures import BUNDLE_COMMAND, FIXTURE_NAMES, load_fixture, receive_recorded_request
from tests.support.peer import FakeSupervisor, encode_frame


@pytest.mark.parametrize("async_bodies", ["", "async"])
@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_subprocess_sends_the_recorded_requests(name, async_bodies, transport):
    fixture = load_fixture(name)
    with FakeSupervisor(BUNDLE_COMMAND, transport, {"ASYNC_BODIES": async_bodies}) as supervisor:
        supervisor.send_bytes(encode_frame(0, fixture["first"], None))
        for exchange in fixture["exchanges"]:
            request_id, request = receive_recorded_request(supervisor)
            assert request | {"end_date": None} == exchange["request"] | {"end_date": None}
            supervisor.send_bytes(encode_frame(request_id, exchange["body"], exchange["error"]))
        assert supervisor.receive_request() is None
        assert supervisor.wait_for_exit().code == 0


def test_fixtures_cover_every_mode_and_declare_an_origin():
    origins = {
        (load_fixture(name)["first"]["type"], load_fixture(name)["origin"].partition(":")[0]) for name in FIXTURE_NAMES
    }
    assert origins == {
        ("StartupDetails", "recorded"),
        ("DagFileParseRequest", "recorded"),
        ("TaskHandlerParseRequest", "written by us"),
    }
    assert not any("not-recorded" in repr(load_fixture(name)) for name in FIXTURE_NAMES)
