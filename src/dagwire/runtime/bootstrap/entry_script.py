"""Execution of an entry script or an inline task inside a session, so that even a failed import is reported."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import NoReturn

from dagwire.authoring.registry import Registry
from dagwire.errors import UsageError
from dagwire.runtime.ipc import transport
from dagwire.runtime.process.session import Session


def run_entry_script(path: str, build: str = Session.build_id, entry_directories: Sequence[str] = ()) -> NoReturn:
    """Run the script at `path` and exit. `entry_directories` are the cache entries that a packed bundle leased."""
    Session.build_id = build
    session = Session.ensure_session() if transport.is_launched() else None
    if session and entry_directories and session.dispatcher.details is None:  # a parse
        from dagwire.runtime.parse.responses import PathNormalizingChannel

        session.dispatcher.channel = PathNormalizingChannel(session.dispatcher.channel, entry_directories)
    if report_path := os.environ.pop("_DAGWIRE_INPUTS", None):  # set by `pack`, and by a host that caches handlers
        from dagwire.runtime.parse.inputs import track_inputs

        track_inputs(report_path)
    # The objects loaded so far live until exit, so the garbage collector can skip them.
    gc.freeze()
    gc.enable()
    try:
        if session is None:
            _run_main_script(path)
        with session.prepare_entry_import():
            _run_main_script(path)
    except BaseException as error:
        if session and not session.is_finished:
            session.exit_with_error(error)
        if isinstance(error, SystemExit):
            raise
        from dagwire.runtime.parse.responses import format_import_error

        text = format_import_error(error)
        if transport.is_describing():
            from dagwire.runtime.api.import_time_client import ensure_offline_dispatcher
            from dagwire.runtime.parse.manifest import write_failure_description

            text = ensure_offline_dispatcher().masker.redact_text(text)
            if destination := transport.flags.get("describe-to"):
                write_failure_description(error, destination)
        sys.exit(text)


def serve_inline_task(build: str) -> NoReturn:
    """Serve the task whose source is in the first frame, and exit. The log shows `build`."""
    Session.build_id = build
    session = Session.ensure_session()
    gc.freeze()  # also excludes the session's objects from the finalizers that run at exit
    gc.enable()
    with session.prepare_entry_import():
        session.serve_request(Registry())


def _run_main_script(path: str) -> NoReturn:
    """Run `path` as `python path` would, but with cached bytecode."""
    loader = SourceFileLoader("__main__", path)
    module = ModuleType("__main__")
    module.__file__, module.__loader__ = path, loader
    _retained_modules.extend([sys.modules["__main__"], module])
    sys.modules["__main__"] = module
    loader.exec_module(module)
    raise UsageError(
        f'{os.path.basename(path)} ended without serving. End it with:\nif __name__ == "__main__":\n    bundle.serve()'
    )


# Python closes a module's open files at exit only if the module itself is still alive.
_retained_modules: list[ModuleType] = []
