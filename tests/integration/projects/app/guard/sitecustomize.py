"""Block Python's connections and DNS lookups, and log each attempt, since telemetry code suppresses errors."""

import socket
import sys
from pathlib import Path

ATTEMPTS_PATH = Path.home() / "network-attempts"


def block_network_access(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        if arguments[0].family == socket.AF_UNIX:
            return
        target = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        target = arguments[0]
    else:
        return
    with ATTEMPTS_PATH.open("a") as attempts:
        print(event, target, file=attempts)
    raise OSError(f"This call must work offline, and tried {event} of {target}")


sys.addaudithook(block_network_access)
