import tracemalloc

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from dagwire.errors import ChannelError, InvalidValue, UsageError
from dagwire.protocol.data import GetVariable, PutVariable, SetXCom
from dagwire.protocol.framing import NIL, Frame, FrameReader
from dagwire.protocol.message import encode_request
from dagwire.protocol.outcomes import RetryTask, SucceedTask
from dagwire.protocol.state_machine import ProtocolStateMachine
from tests.support.peer import NOW, encode_frame


@given(st.lists(st.text(), min_size=1, max_size=5), st.integers(1, 50))
def test_frames_decode_identically_for_any_chunk_size(texts, chunk_size):
    stream = b"".join(encode_frame(request_id, {"text": text}, None) for request_id, text in enumerate(texts))
    reader = FrameReader()
    frames = [
        decoded
        for offset in range(0, len(stream), chunk_size)
        for decoded in reader.feed_data(stream[offset : offset + chunk_size])
    ]
    assert [(decoded.id, msgpack.unpackb(bytes(decoded.body))["text"]) for decoded in frames] == list(enumerate(texts))
    assert not reader.has_partial_frame


@pytest.mark.parametrize(
    "data", [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\0\x10\0GET /", encode_frame("x"), b"\0\0\0\2\x93\1"]
)
def test_invalid_frame_is_rejected_immediately(data):
    with pytest.raises(ChannelError):
        FrameReader().feed_data(data)


def test_large_length_prefix_allocates_nothing():
    tracemalloc.start()
    assert FrameReader().feed_data((400 * 2**20).to_bytes(4, "big") + b"\x93\x01") == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_required_null_field_is_encoded():
    assert msgpack.unpackb(bytes(encode_request(PutVariable("k", "v", None))))["description"] is None


@pytest.mark.parametrize(
    "request_", [GetVariable(1), GetVariable("\ud800"), RetryTask(NOW.replace(tzinfo=None)), SucceedTask(NOW, None, [])]
)
def test_invalid_request_is_rejected_before_sending(request_):
    with pytest.raises(InvalidValue, match="cannot send"):
        encode_request(request_)


def test_replies_are_matched_by_id_and_an_unexpected_id_raises():
    state_machine = ProtocolStateMachine("running")
    state_machine.start_request(GetVariable, NIL, "first")
    state_machine.start_request(GetVariable, NIL, "second")
    assert [state_machine.pop_waiter(Frame(2)), state_machine.pop_waiter(Frame(1))] == ["second", "first"]
    with pytest.raises(ChannelError, match="not waiting"):
        state_machine.pop_waiter(Frame(1))


def test_second_outcome_is_rejected_but_client_requests_are_allowed():
    state_machine = ProtocolStateMachine("running")
    state_machine.start_request(SucceedTask, NIL, None)
    with pytest.raises(UsageError, match="after the task's outcome"):
        state_machine.start_request(RetryTask, NIL, None)
    assert state_machine.start_request(SetXCom, Raw(b"\x80"), None) == encode_frame(2, {}, None)


def test_send_raises_after_a_channel_error():
    state_machine = ProtocolStateMachine("parsing")
    state_machine.start_request(GetVariable, NIL, "waiter")
    assert state_machine.fail_channel(ChannelError("gone")) == ["waiter"]
    with pytest.raises(ChannelError, match="gone"):
        state_machine.start_request(GetVariable, NIL, None)
