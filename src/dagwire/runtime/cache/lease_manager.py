"""The leases of a process, from before user code runs until after the outcome is sent."""

import atexit
import os
import sys
import threading
import time
from contextlib import suppress
from types import ModuleType

from dagwire.runtime.cache.bytecode_index import BytecodeIndex
from dagwire.runtime.cache.image import is_in_image
from dagwire.runtime.cache.pool import Lease, trim_pool
from dagwire.runtime.cache.procfs import LOCK_FILE
from dagwire.runtime.process.descendants import has_had_children
from dagwire.runtime.process.threads import get_task_threads

# The task occupies its worker slot during verification. Work that exceeds this timeout is left to a later start.
_VERIFICATION_TIMEOUT_SECONDS = 3.0


class LeaseManager:
    def __init__(self, locks: dict[str, int], compiles_imports: bool = False) -> None:
        """Wrap `locks`, the lock descriptors by entry directory. An image's entries need no maintenance.

        With `compiles_imports`, the release compiles the task's imports even if the entry is in use. Pass it if the
        process that leases the entry has another Python version, and so can only delete untrusted bytecode.
        """
        self._compiles_imports = compiles_imports
        self._leases = [Lease(entry, lock) for entry, lock in locks.items() if not is_in_image(entry)]
        self._pid = os.getpid()

    def register_release(self, snapshot: str | None) -> None:
        """Schedule `release_leases` for process exit, and trust `snapshot`. Call this before the session opens."""
        atexit.register(self.release_leases)
        self.trust_bytecode(snapshot)

    def trust_bytecode(self, snapshot: str | None) -> None:
        """Trust the bytecode loaded so far, if this start wrote the snapshot file at the path `snapshot`."""
        if snapshot:
            for lease in self._leases:
                with suppress(OSError), BytecodeIndex(lease.entry_directory) as bytecode_index:
                    bytecode_index.trust_bytecode([snapshot, *filter(os.path.exists, _list_bytecode_paths())])

    def release_leases(self) -> None:
        if os.getpid() != self._pid:
            return
        deadline = time.monotonic() + _VERIFICATION_TIMEOUT_SECONDS
        had_children = has_had_children()
        has_threads = bool(get_task_threads()) or threading.current_thread() is not threading.main_thread()
        for lease in self._leases:
            # The task may have broken this process. The worst result of an error is an entry without a marker.
            with suppress(Exception):
                if not os.path.samestat(os.fstat(lease.lock), os.stat(f"{lease.entry_directory}/{LOCK_FILE}")):
                    continue
                if sys.dont_write_bytecode or self._compiles_imports:  # or each task would compile its imports
                    with BytecodeIndex(lease.entry_directory) as bytecode_index:
                        bytecode_index.compile_missing_files(_list_bytecode_paths(), deadline - 1)
                lease.release_entry(had_children=had_children, has_threads=has_threads, deadline=deadline)
                trim_pool(os.path.dirname(lease.entry_directory), deadline)


def _list_bytecode_paths() -> list[str]:
    """Return the bytecode path of each loaded module. Lazy modules are skipped, since an access would load them."""
    from importlib._bootstrap_external import cache_from_source

    files = [vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [cache_from_source(file) for file in files if isinstance(file, str) and file.endswith(".py")]
