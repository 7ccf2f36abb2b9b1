"""Simulate the supervisor and the bundle for a relay subprocess, and print the messages that each receives."""

import json
import socket
import sys
import threading

from msgspec import msgpack

from dagwire.airflow.coordination.relay_process import run_relay, spawn_runner
from dagwire.host.spawn import create_socket_pairs

STARTUP, REQUESTS = json.loads(sys.argv[1])
supervisor_requests, bundle_errors = [], []


def send_frame(connection, *parts):
    data = msgpack.encode(parts)
    connection.sendall(len(data).to_bytes(4, "big") + data)


def read_frames(connection):
    with connection.makefile("rb") as stream:
        while data := stream.read(int.from_bytes(stream.read(4), "big")):
            yield msgpack.decode(data)


def run_bundle():
    with bundle_socket:
        replies = read_frames(bundle_socket)
        next(replies)
        for request_id, request in enumerate(REQUESTS, 1):
            send_frame(bundle_socket, request_id, request)
            bundle_errors.append(next(replies)[2])
        replies.close()


supervisor_sockets, child_sockets = create_socket_pairs()
relay_socket, bundle_socket = socket.socketpair()
relay = spawn_runner(child_sockets, run_relay, relay_socket)
child_sockets.close()
relay_socket.close()
threading.Thread(target=run_bundle, daemon=True).start()
send_frame(supervisor_sockets.comm, 0, STARTUP, None)
for request_id, request, *_ in read_frames(supervisor_sockets.comm):
    supervisor_requests.append(request)
    send_frame(supervisor_sockets.comm, request_id, None, None)
if relay.wait():
    sys.exit(supervisor_sockets.stderr.recv(65536).decode())
print(json.dumps([supervisor_requests, bundle_errors], default=str))
