"""The initialization of a process that a fork server has forked."""

import atexit
import fcntl
import io
import os
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from msgspec import DecodeError, msgpack

from dagwire.runtime.forkserver.messages import TASK_VARIABLE_PREFIXES, ForkRequest
from dagwire.runtime.ipc import transport
from dagwire.runtime.process import descendants
from dagwire.runtime.process.shutdown import flush_files

_MAX_DESCRIPTORS = 32
# The module globals of these packages reference no file or connection of a task.
_STATELESS_PACKAGES = frozenset(["numpy", "pandas", "pyarrow", "scipy", "sklearn", "dateutil"])


class ForkedChild:
    """A forked process, initialized so that a task cannot distinguish it from a cold start."""

    def __init__(self, control_socket: socket.socket) -> None:
        """Receive the task's descriptors and variables on `control_socket`. Exit if the host has abandoned the fork."""
        self._control_socket = control_socket
        try:
            os.setsid()
            control_socket.setblocking(True)  # a library may have set a default timeout
            control_socket.sendall(b"pid %d\n" % os.getpid())
            size, descriptors, _, _ = socket.recv_fds(control_socket, 4, _MAX_DESCRIPTORS)
            with control_socket.makefile("rb") as reader:
                self.request = msgpack.decode(reader.read(int.from_bytes(size)), type=ForkRequest)
        except (OSError, DecodeError):
            os._exit(1)
        for number, descriptor in enumerate(descriptors[:3]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        self.descriptors = dict(zip(self.request.descriptor_numbers[3:], descriptors[3:], strict=True))
        """The log socket and the inherited descriptors, by the number that each has in the request's command."""
        self._original_excepthook, sys.excepthook = sys.excepthook, self._handle_setup_error
        for descriptor in self.descriptors.values():
            os.set_inheritable(descriptor, False)
        for stream in (sys.__stdin__, sys.__stdout__, sys.__stderr__):
            _reinitialize_stream(stream)
        _apply_task_variables(self.request)
        transport.flags["logs"] = f"fd:{descriptors[3]}"
        sys.orig_argv[-1] = f"--logs=fd:{descriptors[3]}"
        descendants.reset_child_tracking()
        vars(threading.main_thread())["_native_id"] = threading.get_native_id()  # Python 3.11 keeps the server's

    def _handle_setup_error(self, error_type: type[BaseException], *_: object) -> None:
        """Exec a cold start after an uncaught exception of `error_type` that precedes `run_entry_point`."""
        self.exec_cold_start(f"preparing the fork raised {error_type.__name__}")

    def exec_cold_start(self, reason: str | None = None) -> NoReturn:
        """Exec the command of a cold start. If `reason` is set, the host logs it."""
        with suppress(OSError):
            self._control_socket.sendall(f"cold {reason}\n".encode(errors="replace") if reason else b"")
        self._control_socket.close()
        first_free = max(self.descriptors) + 1
        copies = {
            number: fcntl.fcntl(own, fcntl.F_DUPFD_CLOEXEC, first_free) for number, own in self.descriptors.items()
        }
        for number, copy in copies.items():
            os.dup2(copy, number)
        command = [*self.request.command, b"--logs=fd:%d" % self.request.descriptor_numbers[3]]
        os.execvpe(command[0], command, self.request.environment)

    def check_module_conflicts(self, paths: Iterable[str], preimported_modules: Collection[str]) -> None:
        """Exec a cold start if a module in `paths` would shadow one of the server's `preimported_modules`."""
        for path in filter(os.path.isdir, paths):
            for name in os.listdir(path):
                stem = name.removesuffix(".py")
                if stem in preimported_modules and (stem != name or os.path.exists(f"{path}/{name}/__init__.py")):
                    self.exec_cold_start(
                        f"the project's own {name} has the name of a module that the server has loaded"
                    )

    def run_entry_point(self, entry_point: Callable[[], NoReturn], *, has_preloaded: bool = False) -> NoReturn:
        """Call `entry_point`, and exit without interpreter finalization where that is safe.

        Finalization would copy every shared page, and only a library's native code could depend on it.
        With `has_preloaded`, it runs, but skips the modules that hold none of a task's resources.
        """
        self._control_socket.close()
        sys.excepthook = self._original_excepthook
        initial_modules = set(sys.modules)
        try:
            entry_point()
        except SystemExit as exit_request:
            new_modules = [module for name, module in list(sys.modules.items()) if name not in initial_modules]
            files = (vars(module).get("__file__") for module in new_modules if type(module) is ModuleType)
            is_native = "ctypes" in sys.modules or any(str(file).endswith(".so") for file in files)
            if type(exit_request.code) is not int or (is_native and not has_preloaded):
                raise
            vars(threading)["_shutdown"]()
            atexit._run_exitfuncs()
            if has_preloaded:
                _exclude_from_finalization(_STATELESS_PACKAGES)
                raise
            flush_files(sys.stdout, sys.stderr)
            os._exit(exit_request.code)


def _exclude_from_finalization(packages: Collection[str]) -> None:
    """Keep the interpreter's finalization from deallocating the modules of `packages`. Nothing may import them later.

    Python clears each module that is in `sys.modules`, and the reference leaked here keeps the others alive.
    """
    if ffi := sys.modules.get("_ctypes"):
        ffi.Py_INCREF([sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages])


def _reinitialize_stream(stream: Any) -> None:
    """Configure `stream` in place for the file that its descriptor now refers to. Log handlers may reference it."""
    if stream is None or stream.closed:
        return
    buffer, descriptor = stream.buffer, stream.fileno()
    raw = io.FileIO(descriptor, buffer.mode, closefd=False)  # the old one has cached whether its file is seekable
    raw.name = stream.name
    if isinstance(buffer, io.FileIO):  # with PYTHONUNBUFFERED, output has no buffer
        buffer = raw
    else:
        type(buffer).__init__(buffer, raw)
    is_line_buffered = not stream.write_through and (descriptor == 2 or raw.isatty())
    type(stream).__init__(stream, buffer, stream.encoding, stream.errors, "\n", is_line_buffered, stream.write_through)


def _apply_task_variables(request: ForkRequest) -> None:
    """Add the task's own variables from `request`, and order the environment as in a direct start."""
    prefixes = tuple(map(os.fsencode, TASK_VARIABLE_PREFIXES))
    # Iterating over `os.environ` itself would touch, and so copy, many more pages.
    current: dict[bytes, bytes] = vars(os.environ)["_data"]
    task_variables = {name: value for name, value in request.environment.items() if name.startswith(prefixes)}
    os.environb.update(task_variables)
    if request.command[0] != os.fsencode(sys.orig_argv[0]):  # a shell has started the interpreter, and chosen the order
        return
    expected_names = [name for name in request.environment if name in current]
    if expected_names != [name for name in current if name in request.environment]:
        for name in expected_names + [name for name in current if name not in request.environment]:
            os.environb[name] = os.environb.pop(name)
