"""Tests that the log socket closes after the process exits, because Airflow polls for the exit on socket close."""

import socket
import struct

from dagwire.runtime.log.writer import create_writer
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
SO_MAX_PACING_RATE = 47
LINE = b"x" * 109 + b"\n"


def get_pacing_rate(connection):
    """Return the pacing rate of `connection` in bytes per second, or -1 for no limit."""
    return struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, 4))[0]


def test_final_line_is_rate_limited_to_delay_the_socket_close():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        create_writer(client).send_final_line(LINE)
        assert 0.01 < len(LINE) / get_pacing_rate(client) < 0.1
        client.close()
        with server.accept()[0] as accepted_connection, accepted_connection.makefile("rb") as stream:
            assert stream.read() == LINE


def test_socket_with_a_send_backlog_is_not_rate_limited():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.send(bytes(2**24), socket.MSG_DONTWAIT)
        client.setblocking(False)
        create_writer(client).send_final_line(LINE)
        assert get_pacing_rate(client) == -1


def test_only_the_final_log_line_is_rate_limited(run):
    transcript = run(SCRIPTS.report_pacing_socket_option(pacing_option=SO_MAX_PACING_RATE))
    assert transcript.state == "success"
    assert transcript.stdout == "paced"
    assert transcript.records[-1]["event"] == "dagwire exits"
