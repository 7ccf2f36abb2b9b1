"""The entry point for an unpacked script, `python -m dagwire.runtime ENTRY.py ...`, which reports import errors."""

import gc
import os
import sys

gc.disable()
if not sys.flags.safe_path:
    del sys.path[0]

import dagwire.runtime.airflow_shim.install  # noqa: E402
import dagwire.runtime.api.bundle  # noqa: E402
from dagwire.runtime.bootstrap.entry_script import run_entry_script  # noqa: E402
from dagwire.runtime.ipc import transport  # noqa: E402

del sys.argv[0]
entry = os.path.abspath(sys.argv[0])
# Add `paths` only after dagwire's imports, which a user module could break by shadowing a standard module.
paths = os.environ.pop("_DAGWIRE_PATHS", "") or os.path.dirname(entry)
forked_child = None
if transport.is_fork_server():
    from dagwire.runtime.forkserver.child import ForkedChild
    from dagwire.runtime.forkserver.server import ForkServer

    server = ForkServer(sys.argv.pop())
    import dagwire.authoring.validation  # noqa: F401 - a script that is not packed is checked in each task

    early_modules = server.get_preimported_modules()
    forked_child = ForkedChild(server.serve_until_fork())
    forked_child.check_module_conflicts(paths.split(os.pathsep), early_modules)
sys.path[:0] = paths.split(os.pathsep)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [paths, os.environ.get("PYTHONPATH")]))
if forked_child:
    forked_child.run_entry_point(lambda: run_entry_script(entry))
run_entry_script(entry)
