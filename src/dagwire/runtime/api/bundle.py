"""The Bundle that an entry script builds and serves."""

import os
import sys
from typing import Any, NoReturn

from dagwire.authoring.dag import Dag
from dagwire.authoring.handler import TaskHandler
from dagwire.authoring.registry import Registry
from dagwire.errors import UsageError
from dagwire.runtime.ipc import transport
from dagwire.runtime.process.session import Session

USAGE = """\
usage: {name} --comm=HOST:PORT --logs=HOST:PORT   serve Airflow over TCP
       {name} (with a socket as stdin)            serve the same protocol there
       {name} --airflow-metadata                  print the manifest as JSON

This is a dagwire bundle, which Airflow starts. To run its Dags here: dagwire run {name}"""


class Bundle:
    """The Dags and handlers of one executable."""

    def __init__(self) -> None:
        self._registry = Registry()
        self._script_globals = _get_importing_module_globals()
        self._is_served = False

    def register(self, *items: Dag | TaskHandler) -> None:
        """Validate, freeze and register the Dags and handlers in `items`. If one is invalid, none is registered."""
        if self._is_served:
            raise UsageError("register() was called after serve(); register everything first")
        is_validated = Session.current is not None and Session.current.loads_checked_dags
        self._registry.register_items(items, skip_validation=is_validated)

    def serve(self) -> NoReturn:
        """Run the mode that the command line selects, and exit. Call this last, under `if __name__ == "__main__":`."""
        self._is_served = True
        name = os.path.basename(transport.bundle_path or sys.argv[0])
        if transport.is_describing():
            from dagwire.runtime.parse.manifest import write_description

            write_description(self._registry, name, transport.flags.get("describe-to"))
            sys.exit(0)
        if not transport.is_launched():
            is_help = "--help" in sys.argv
            print(USAGE.format(name=name), file=sys.stdout if is_help else sys.stderr)
            sys.exit(0 if is_help else 2)
        Session.ensure_session().serve_request(self._registry)


def _get_importing_module_globals() -> dict[str, Any]:
    """Return the globals of the module being imported, which the test kit uses to locate a bundle's script."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals
