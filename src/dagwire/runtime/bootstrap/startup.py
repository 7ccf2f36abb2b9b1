"""The start of the process of a packed bundle or an inline task, under its environment's interpreter."""

import marshal
import os
import sys

from dagwire.runtime.bootstrap.bytecode_snapshot import BytecodeSnapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def start_runtime(task_paths: "list[str]") -> "NoReturn":
    """Decode the arguments from `launcher.build_command`, and run the entry script or serve an inline task.

    `task_paths` is the interpreter's original `sys.path`, without the script's directory.
    """
    _, app, encoded_state, *arguments = sys.argv
    config, connected_descriptors, locks = marshal.loads(bytes.fromhex(encoded_state))
    sys.argv[1:] = arguments
    try:
        for descriptor in (*connected_descriptors.values(), *locks.values()):
            os.set_inheritable(descriptor, False)
    except OSError:
        sys.exit(
            f"dagwire: {sys.executable} was started without the task's file descriptors. "
            'A wrapper script must keep them open: end it with exec PYTHON "$@"'
        )
    if not app:
        _run_inline_task(config, locks, task_paths)
    # In a pod, the first start is the only one, so writing a snapshot would gain nothing.
    snapshot = BytecodeSnapshot(_get_snapshot_path(""), may_write="has_unpacked_deps" not in config)
    with snapshot:
        import dagwire.optional_libraries  # reads a variable that user code might remove
        import dagwire.runtime.api.bundle
        import dagwire.runtime.bootstrap.entry_script  # noqa: F401 - imported here to be in the snapshot
        from dagwire.runtime.cache.lease_manager import LeaseManager
        from dagwire.runtime.ipc import transport

    if arguments == ["--unpack"]:
        _compile_directory(app)
        sys.exit(0)
    if transport.is_fork_server():
        from dagwire.runtime.forkserver.packed_server import serve_bundle

        serve_bundle(config, app, locks, snapshot.written_path, _run_project)
    LeaseManager(locks).register_release(snapshot.written_path)
    transport.connected_descriptors.update(connected_descriptors)
    _run_project(config, app, locks)


def _get_snapshot_path(suffix: str) -> str:
    # `-O` changes the bytecode.
    return f"{os.path.dirname(__file__)}/__pycache__/start{sys.flags.optimize or ''}{suffix}.snapshot"


def _run_inline_task(config: "dict[str, Any]", locks: "dict[str, int]", task_paths: "list[str]") -> "NoReturn":
    from dagwire.runtime.bootstrap.inline_paths import InlinePaths

    paths = InlinePaths(task_paths)
    # Interpreters with the same ABI share the runtime's entry, but not their standard libraries.
    interpreter_id = int.from_bytes(os.fsencode(os.__file__ + sys.version)) % 0xFFFFFFFFFFFFFFC5
    snapshot_path = _get_snapshot_path(f"-{interpreter_id:x}")
    snapshot = BytecodeSnapshot(snapshot_path, may_write=True, is_immutable=paths.is_immutable)
    with snapshot:
        paths.import_msgspec()
        import tempfile  # noqa: F401

        import dagwire.runtime.inline.body
        import dagwire.runtime.inline.call  # imported here to be in the snapshot
        from dagwire.runtime.airflow_shim import install
        from dagwire.runtime.bootstrap.entry_script import serve_inline_task
        from dagwire.runtime.cache.lease_manager import LeaseManager

    install.is_inline_task = True
    if sys.argv[-1].startswith("--serve=fd:"):
        from dagwire.runtime.forkserver.inline_server import serve_environment

        LeaseManager(locks).trust_bytecode(snapshot.written_path)
        serve_environment(config, locks, paths.restore_task_paths)
    dagwire.runtime.inline.body.explicit_preload[:] = config["preload"]
    LeaseManager(locks, config["compiles_imports"]).register_release(snapshot.written_path)
    paths.restore_task_paths()
    sys.orig_argv[1:] = sys.argv
    serve_inline_task(config["build"])


def _compile_directory(directory: str) -> None:
    """Write hash-based bytecode for `dagwire unpack`, since some image builders reset modification times."""
    import compileall
    import warnings
    from py_compile import PycInvalidationMode

    # Errors are ignored: packages contain templates, and code for other Python versions.
    with warnings.catch_warnings(action="ignore"):
        compileall.compile_dir(directory, force=True, quiet=2, invalidation_mode=PycInvalidationMode.CHECKED_HASH)


def _run_project(config: "dict[str, Any]", app: str, locks: "dict[str, int]") -> "NoReturn":
    from dagwire.runtime.bootstrap.entry_script import run_entry_script
    from dagwire.runtime.ipc import transport

    sys.argv[0] = entry = os.path.join(app, config["entry"])
    transport.bundle_path, transport.project_directory = config["program"], app
    sys.orig_argv[1:] = sys.argv
    paths = [os.path.normpath(os.path.join(app, path)) for path in config["paths"]]
    if explicit_paths := os.environ.pop("_DAGWIRE_PYTHONPATH", ""):  # from the operator's `env_vars`
        paths += map(os.path.abspath, explicit_paths.split(os.pathsep))
    # Added last, so that a project module that shadows a standard module cannot break dagwire's imports.
    sys.path[:0] = paths
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    # The operator's option, as `bundle_format.PRELOAD_VARIABLE`, replaces the bundle's setting.
    if preload_names := os.environ.pop("_DAGWIRE_PRELOAD", "") or ",".join(config.get("preload", ())):
        from dagwire.values import loaded_libraries

        loaded_libraries.preload_names = preload_names.split(",")
    run_entry_script(entry, config["build"], list(locks))
