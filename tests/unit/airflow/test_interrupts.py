"""Tests that a blocking relay call is interrupted only after its task times out or is stopped."""

import os
import socket
import threading
import time

import msgspec
import pytest

from dagwire.airflow.relay import interrupts
from dagwire.airflow.relay.interrupts import INTERRUPT_SIGNAL, CallInterrupter, defer_interrupts
from dagwire.host.spawn import LaunchSpec
from dagwire.host.supervisor import Supervisor
from dagwire.protocol.message import get_message_type_name
from dagwire.protocol.outcomes import SetExecutionTimeout
from tests.support.peer import build_startup
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
REQUEST = msgspec.Raw(msgspec.msgpack.encode({"type": "GetVariable", "key": "k"}))
TIMEOUT = msgspec.Raw(msgspec.msgpack.encode(SetExecutionTimeout(0.01)))


@pytest.fixture(autouse=True)
def short_interrupt_delays(monkeypatch):
    for constant in ("_TIMEOUT_DELAY_SECONDS", "_RUNNING_CALL_SECONDS", "_QUEUED_CALL_SECONDS"):
        monkeypatch.setattr(interrupts, constant, 0.01)


@pytest.fixture
def socket_pair():
    """A connected pair of the relay socket and the bundle socket."""
    relay_socket, bundle_socket = socket.socketpair()
    with relay_socket, bundle_socket:
        yield relay_socket, bundle_socket


def block_in_backend(_):
    try:
        threading.Event().wait(30)
    except Exception:  # Airflow also catches every Exception from a secrets backend
        pass
    return "not interrupted", None


def return_after_delay(_):
    time.sleep(0.2)
    return "value", None


def test_timeout_interrupts_running_and_queued_calls(socket_pair):
    with CallInterrupter(block_in_backend, socket_pair[0].fileno()) as interrupter:
        socket_pair[1].send(b"the outcome")
        interrupter.observe_request("SetExecutionTimeout", TIMEOUT)
        replies = [interrupter.handle_request(REQUEST) for _ in range(3)]
    assert all("GetVariable was interrupted" in error.detail["message"] for _, error in replies)


def test_timeout_does_not_interrupt_a_call_that_stores_the_result(socket_pair):
    with CallInterrupter(return_after_delay, socket_pair[0].fileno()) as interrupter:
        interrupter.observe_request("SetExecutionTimeout", TIMEOUT)
        assert interrupter.handle_request(REQUEST) == ("value", None)


def test_the_signal_interrupts_the_running_call(socket_pair):
    with CallInterrupter(block_in_backend, socket_pair[0].fileno()) as interrupter:
        threading.Timer(0.2, os.kill, [os.getpid(), INTERRUPT_SIGNAL]).start()
        assert interrupter.handle_request(REQUEST)[0] is None


def test_slow_calls_complete_before_a_stop_and_during_cleanup(socket_pair):
    with CallInterrupter(return_after_delay, socket_pair[0].fileno()) as interrupter:
        assert interrupter.handle_request(REQUEST) == ("value", None)
        interrupter.begin_stop()
        assert interrupter.handle_request(REQUEST) == ("value", None)


def test_a_call_that_awaits_the_supervisor_is_not_interrupted(socket_pair):
    def stop_and_send(body):
        interrupter.begin_stop()
        return defer_interrupts(return_after_delay)(body)

    with CallInterrupter(stop_and_send, socket_pair[0].fileno()) as interrupter:
        assert interrupter.handle_request(REQUEST) == ("value", None)


def test_bundle_process_reports_its_timeout_and_its_cleanup_requests_are_handled(script):
    source = SCRIPTS.define_blocking_handler()
    command, replies, records = script(source), {}, []

    def handle_request(body):
        request_type = get_message_type_name(body)
        interrupter.observe_request(request_type, body)
        replies[request_type] = interrupter.handle_request(body) if request_type == "GetVariable" else (None, None)
        return replies[request_type]

    with (
        Supervisor(LaunchSpec(command, command[-1], dict(os.environ)), handle_request, records.append) as supervisor,
        CallInterrupter(block_in_backend, supervisor.fileno()) as interrupter,
    ):
        supervisor.send_first_frame(build_startup())
        assert supervisor.serve_until_exit() == 0
    assert list(replies)[-3:] == ["GetVariable", "SetXCom", "TaskState"]
    assert "was interrupted" in replies["GetVariable"][1].detail["message"]
    assert any("execution_timeout of 0.5 s" in record["event"] for record in records)
