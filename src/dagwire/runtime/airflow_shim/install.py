"""Installation of the shim, as a side effect of this module's import. The patches load on `import airflow`."""

import sys
from importlib.machinery import ModuleSpec

from dagwire.runtime.airflow_shim.import_hook import PatchingFinder

# An inline task sets this before its body runs. Its Airflow then reads the worker's configuration, as in a stock task.
is_inline_task = False


class _AirflowImportWatcher:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "airflow":
            return None
        from dagwire.runtime.airflow_shim import isolation, patches

        lookup_patches = patches.build_patches(lambda: True)
        finder = PatchingFinder(*isolation.build_patches(is_inline_task), lookup_patches)
        sys.meta_path[sys.meta_path.index(self)] = finder
        return finder.find_spec(name)


sys.meta_path.insert(0, _AirflowImportWatcher())
