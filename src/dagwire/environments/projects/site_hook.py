"""The module that a .pth file imports in each process of a project's environment, as `_dagwire_project`.

Checkouts of a project share one environment, so two environment variables select the checkout and the installation of
its own packages. The module runs in any Python that the project supports, and imports nothing of dagwire.
"""

import marshal
import os
import site
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

MODULE_NAME = "_dagwire_project"
DIRECTORY_VARIABLE, PACKAGES_VARIABLE = "DAGWIRE_PROJECT_DIRECTORY", "DAGWIRE_PROJECT_PACKAGES"
MANIFEST_FILE = "manifest"
_project_directory = os.environ.get(DIRECTORY_VARIABLE, "")


def resolve_path(relative_path: str) -> str:
    """Return the absolute path of `relative_path`, which is relative to the project's directory in this checkout."""
    return os.path.normpath(os.path.join(_project_directory, relative_path))


class GeneratedModuleFinder:
    """A finder of the modules that an editable build writes into the source tree, such as `_version.py`."""

    def __init__(self, installed_paths: "dict[str, str]") -> None:
        self._installed_paths = installed_paths

    def find_spec(self, fullname: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        for directory in path or sys.path:
            if installed_path := self._installed_paths.get(f"{directory}/{fullname.rpartition('.')[2]}.py"):
                from importlib.util import spec_from_file_location

                return spec_from_file_location(fullname, installed_path)
        return None


def disable_bytecode_writes(directories: "tuple[str, ...]") -> None:
    """Stop imports from creating `__pycache__` under `directories`. Other modules are still cached."""
    write_file = SourceFileLoader.set_data

    def set_data(self: SourceFileLoader, path: str, data: bytes, *, _mode: int = 0o666) -> None:
        if not path.startswith(directories):
            write_file(self, path, data, _mode=_mode)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]


def activate_packages(prefix: str) -> None:
    """Make the packages that are installed in `prefix` importable, from the sources in this checkout."""
    with open(f"{prefix}/{MANIFEST_FILE}", "rb") as file:
        manifest = marshal.load(file)
    disable_bytecode_writes(tuple(resolve_path(path) + "/" for path in manifest["source_directories"]))
    site.addsitedir(f"{prefix}/{manifest['site_packages']}")
    sys.path += [path for path in map(resolve_path, manifest["import_paths"]) if path not in sys.path]
    if modules := manifest["generated_modules"]:
        paths = {resolve_path(path): f"{prefix}/{name}" for path, name in modules.items()}
        sys.meta_path.insert(0, GeneratedModuleFinder(paths))


if __name__ == MODULE_NAME and PACKAGES_VARIABLE in os.environ:
    activate_packages(os.environ[PACKAGES_VARIABLE])
