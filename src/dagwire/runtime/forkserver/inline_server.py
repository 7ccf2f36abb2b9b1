"""An inline task's environment as a fork server.

Invariants:
- A library is imported in the state that a cold start has at that point: the search path, the logging hooks and the
  Airflow shim.
- The server holds no lease. The host leases the cache entries for each fork, and the server's identity covers them.
- The server's own command is that of an earlier task. A fork reads its task's options from the request's command.
"""

import marshal
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from dagwire.runtime.bootstrap.entry_script import serve_inline_task
from dagwire.runtime.cache.lease_manager import LeaseManager
from dagwire.runtime.forkserver.child import ForkedChild
from dagwire.runtime.forkserver.preload import PreloadedLibraries, PreloadError
from dagwire.runtime.forkserver.server import ForkServer
from dagwire.runtime.inline import body
from dagwire.runtime.log.sink import DeferredSink

# Modules that most inline tasks import lazily, in addition to those of every server.
_LAZY_MODULES = (
    "dagwire.runtime.task.operator_handler",
    "dagwire.values.exact.encoder",
    "encodings.ascii",
    "pickle",
    "shutil",
)


def serve_environment(config: dict[str, Any], locks: dict[str, int], restore_paths: Callable[[], None]) -> NoReturn:
    """Serve forks of the environment that `config` describes, and run one task in each.

    `locks` holds the entries that the server runs from. `restore_paths` sets the task's `sys.path`.
    """
    server = ForkServer(sys.argv.pop())
    for name in _LAZY_MODULES:
        __import__(name)
    restore_paths()
    if server.preload:
        DeferredSink(*config["log_levels"])
        body.prepare_imports(config["airflow_paths"])
    try:
        preloaded = PreloadedLibraries(server.preload, cache_entries=locks)
    except PreloadError as error:
        server.disable_server(str(error))
    for lock in locks.values():
        os.close(lock)
    child = ForkedChild(server.serve_until_fork(preloaded.is_current))
    preloaded.refresh_library_state()
    sys.orig_argv[1:] = sys.argv
    task_config, _, host_locks = marshal.loads(bytes.fromhex(child.request.command[3].decode()))
    body.explicit_preload[:] = task_config["preload"]
    task_locks = {entry: child.descriptors[number] for entry, number in host_locks.items()}
    LeaseManager(task_locks, task_config["compiles_imports"]).register_release(None)
    child.run_entry_point(lambda: serve_inline_task(task_config["build"]), has_preloaded=bool(preloaded.names))
