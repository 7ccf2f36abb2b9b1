"""Connection to the supervisor, through two TCP addresses on the command line or a socket as fd 0."""

import os
import socket
import stat
import sys
from functools import cache

from dagwire.errors import ChannelError

# The descriptors that a packed bundle's launcher connected before its imports, by flag name.
connected_descriptors: dict[str, int] = {}
# The path of a packed bundle, whose `sys.argv[0]` is its entry script.
bundle_path: str | None = None
# The directory of a packed bundle's project files.
project_directory: str | None = None


def _extract_flags() -> dict[str, str]:
    """Remove dagwire's flags from `sys.argv` and return them. A task's own `argparse` would reject them."""
    flags, other_arguments, arguments = {}, [], iter(sys.argv[1:])
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if name in ("--comm", "--logs", "--describe-to"):
            flags[name[2:]] = value if separator else next(arguments, "")
        elif argument == "--airflow-metadata":
            flags[argument[2:]] = ""
        else:
            other_arguments.append(argument)
    if not (flags.keys() & {"comm", "airflow-metadata"} or flags.get("logs", "").startswith("fd:")):
        return {}  # another program that only imports dagwire
    sys.argv[1:] = other_arguments
    return flags


# This runs on import, since a directly run script may parse its arguments before it calls `serve`.
flags = _extract_flags()
"""The values of `--name=VALUE` and `--name VALUE`, by name. A fork of the server sets its own."""


def is_fork_server() -> bool:
    """Return whether this process was started as a fork server."""
    return sys.argv[-1].startswith("--serve=fd:")


def has_dagwire_host() -> bool:
    """Return whether a dagwire host started this process. Such a host may send the first frame much later."""
    return flags.get("logs", "").startswith("fd:")


def is_describing() -> bool:
    return "airflow-metadata" in flags or "--airflow-metadata" in sys.argv


@cache
def is_launched() -> bool:
    """Return whether a supervisor started this process. Cached, because `connect_sockets` replaces fd 0."""
    if is_describing() or "--help" in sys.argv:
        return False
    return "comm" in flags or _is_stdin_socket()


def connect_sockets() -> tuple[socket.socket, socket.socket | None]:
    """Return the request socket and the log socket."""
    return _connect_socket("comm") or _detach_stdin_socket(), _connect_socket("logs")


def _is_stdin_socket() -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(0).st_mode)
    except OSError:
        return False


def _connect_socket(name: str) -> socket.socket | None:
    if (address := flags.get(name)) is None:
        return None
    if address.startswith("fd:") and address[3:].isdecimal():  # inherited from a dagwire host
        os.set_inheritable(int(address[3:]), False)
        return socket.socket(fileno=int(address[3:]))
    if name in connected_descriptors:
        connection = socket.socket(fileno=connected_descriptors.pop(name))
    else:
        host, _, port = address.rpartition(":")
        try:
            connection = socket.create_connection((host.strip("[]"), int(port)), timeout=10)
        except (OSError, ValueError, OverflowError) as error:
            raise ChannelError(f"cannot reach --{name}={address} (it must be HOST:PORT): {error}") from error
    connection.settimeout(None)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _detach_stdin_socket() -> socket.socket:
    """Move the socket off fd 0, where a child or `input()` would read it and `exit()` would close it."""
    connection = socket.socket(fileno=os.dup(0))
    null_descriptor = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null_descriptor, 0)
    os.close(null_descriptor)
    return connection
