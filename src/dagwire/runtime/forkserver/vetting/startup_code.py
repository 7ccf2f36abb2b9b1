"""The code that `site` has run at the server's start, and that a cold start runs again for each task."""

import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from itertools import takewhile
from types import CodeType

from dagwire.runtime.bootstrap.module_registry import is_standard_module
from dagwire.runtime.cache.procfs import read_bytes_or_empty
from dagwire.runtime.forkserver.tested_libraries import is_tested_module

# The import hooks of virtualenv, setuptools, editable installs and dagwire's projects, which keep no process state.
_INSTALLER_HOOKS = ("_virtualenv", "_distutils_hack", "__editable__", "_editable_impl", "_dagwire_project")


def list_startup_modules() -> list[str]:
    """Return the modules that .pth files and sitecustomize have imported, except standard and tested ones."""
    names = []
    # A module moves to the end of `sys.modules` when its import ends.
    for name in () if sys.flags.no_site else takewhile("site".__ne__, list(sys.modules)):
        path = getattr(sys.modules[name], "__file__", None) or ""
        is_exempt = name.startswith((*_INSTALLER_HOOKS, "__main__")) or is_tested_module(name.partition(".")[0])
        if path.endswith(".py") and not is_exempt and (name == "sitecustomize" or not is_standard_module(name, path)):
            names.append(name)
    return names


class _PathFileLoader(SourceFileLoader):
    """A loader that runs the `import` lines of a .pth file as a module."""

    def get_code(self, fullname: str) -> CodeType:
        hooks = tuple(map(os.fsencode, _INSTALLER_HOOKS))
        lines = read_bytes_or_empty(self.path).splitlines()
        statements = [line for line in lines if line.startswith(b"import") and not any(hook in line for hook in hooks)]
        return compile(b"\n".join(statements), self.path, "exec")


def rerun_startup_code(names: list[str]) -> None:
    """Run the .pth files and import the modules `names` again. Only a trial process may call this."""
    import site

    for name in names:
        del sys.modules[name]
    for directory in filter(os.path.isdir, site.getsitepackages()):
        for file_name in sorted(name for name in os.listdir(directory) if name.endswith(".pth")):
            loader = _PathFileLoader(file_name, f"{directory}/{file_name}")
            with suppress(Exception):
                loader.exec_module(module_from_spec(ModuleSpec(file_name, loader)))
    for name in names:
        with suppress(Exception):
            __import__(name)
