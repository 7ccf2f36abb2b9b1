import os
import socket
import sys
import time
from contextlib import closing

from dagwire.host.spawn import LaunchSpec, ServerSpec
from dagwire.host.warm.directory import ServerSlot


def serve_connections():
    """Act as a fork server that never forks. The first argument selects a failure."""
    lock, directory, key = sys.argv[-1].removeprefix("--serve=fd:").split(",")[:3]
    with open(sys.argv[2], "a") as start_log:
        start_log.write(ascii(sorted(os.environ)) + "\n")
    if sys.argv[1] == "disables":
        os.write(int(lock), b"the library keeps a file open")
    if sys.argv[1] in ("disables", "exits"):
        sys.exit()
    if sys.argv[1] == "prints":
        print("x" * 2**20, flush=True)
        assert not any(stream.seekable() for stream in (sys.stdin, sys.stdout, sys.stderr))
    listener = socket.socket(socket.AF_UNIX)
    if sys.argv[1] != "hangs":
        listener.bind(f"/proc/self/fd/{directory}/{key}.socket")
        listener.listen()
    time.sleep(60)


def request_concurrently(command):
    launch_spec = LaunchSpec(command, "app", {}, server=ServerSpec("environment"))
    reader, writer = os.pipe()
    for _ in range(16):
        if not os.fork():
            os.close(writer)
            with closing(ServerSlot(launch_spec)) as slot:
                os.read(reader, 1)
                slot.request_server()
            os._exit(0)
    os.close(writer)
    assert [os.wait()[1] for _ in range(16)] == [0] * 16
