"""A script that starts a fork server and exits, so that the server is never a child of the host.

- The host waits for this script, which leaves no zombie.
- The server's command and variables arrive on stdin: this interpreter may need other variables, and may change them.
- The server's standard streams are pipes. Python caches whether a stream is seekable, and a task's sockets are not.
"""

import marshal
import os
import sys


def _discard_output(reader: int) -> None:
    """Read the pipe `reader` until the server closes it, holding no other descriptor, so that no write blocks."""
    os.dup2(reader, 0)
    os.closerange(1, os.sysconf("SC_OPEN_MAX"))
    while os.read(0, 2**16):
        pass


if __name__ == "__main__":
    command, environment = marshal.loads(sys.stdin.buffer.read())
    output_reader, output_writer = os.pipe()
    if not os.fork():
        os.dup2(output_writer, 1)
        os.dup2(output_writer, 2)
        os.execvpe(command[0], command, environment)
    if not os.fork():
        _discard_output(output_reader)
    os._exit(0)
