"""The imports and features that a project's sources use, from the results of `source_facts`."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import dagwire
from dagwire.optional_libraries import DISTRIBUTIONS, TEMPLATE_LIBRARIES
from dagwire.pack.analysis.source_facts import SourceFacts
from dagwire.pack.errors import PackError

# These are installed with dagwire, so a project can import them without declaring them.
_INSTALLED_WITH_DAGWIRE = DISTRIBUTIONS | {"anyio": "anyio", "structlog": "structlog"}
# The empty parent package keeps dagwire/__init__.py from importing libraries that the interpreter lacks.
_READ_FACTS_SCRIPT = """
import json, sys
sys.modules["dagwire"] = package = type(sys)("dagwire")
package.__path__ = [sys.argv[1]]
from dagwire.pack.analysis.source_facts import read_source_facts
json.dump(read_source_facts(*json.load(sys.stdin)), sys.stdout)
"""


class SourceScan:
    def __init__(self, interpreter: str, target_version: str, import_paths: list[str]) -> None:
        """Create an empty scan. `import_paths` are the project's `sys.path` entries, relative to its root."""
        self._interpreter = interpreter
        self._target_version = target_version
        self._import_paths = import_paths
        self._facts: dict[str, SourceFacts] = {}

    def add_files(self, files: Mapping[str, Path]) -> None:
        """Parse the new Python sources among `files` on the bundle's Python, whose syntax may be newer."""
        sources = {name: path for name, path in files.items() if name.endswith(".py") and name not in self._facts}
        if not sources:
            return
        command = [self._interpreter, "-BIS", "-W", "ignore", "-c", _READ_FACTS_SCRIPT, dagwire.__path__[0]]
        request = json.dumps([sources, self._target_version, list(_INSTALLED_WITH_DAGWIRE)], default=os.fspath)
        process = subprocess.run(command, input=request.encode(), capture_output=True, check=False)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()
            raise PackError(f"{command[0]} exited with code {process.returncode} while reading the sources:\n{stderr}")
        self._facts |= json.loads(process.stdout)

    def get_facts(self) -> Mapping[str, SourceFacts]:
        """Return the facts of each source file, by its path relative to the project's root."""
        return self._facts

    def get_imported_modules(self) -> set[str]:
        """Return every dotted name that is imported. `from a import b` yields `a.b`, whether or not it is a module."""
        return {
            module
            for facts in self._facts.values()
            for module in (*map(".".join, facts["imports"]), *facts["dynamic_imports"])
        }

    def get_implicit_dependencies(self) -> set[str]:
        """Return the distributions that are installed with dagwire and that the project imports."""
        packages = {module.partition(".")[0] for module in self.get_imported_modules()}
        return {
            distribution
            for package, distribution in _INSTALLED_WITH_DAGWIRE.items()
            if package in packages and not self._is_project_module(package)
        }

    def get_runtime_libraries(self) -> set[str]:
        """Return the libraries that dagwire may load on a worker for the project's Dags."""
        libraries = set(TEMPLATE_LIBRARIES if any(facts["has_template"] for facts in self._facts.values()) else ())
        return libraries | {"jsonschema" for facts in self._facts.values() if facts["has_param"]}

    def get_library_imports(self) -> list[tuple[str, ...]]:
        """Return the import statements that a task may run, except those of the standard library and of scripts."""
        task_facts = (facts for file_name, facts in self._facts.items() if is_task_source(file_name))
        statements = {tuple(names) for facts in task_facts for names in facts["imports"]}
        return sorted(
            names
            for names in statements
            if names[0].partition(".")[0] not in sys.stdlib_module_names
            and "__main__" not in ".".join(names).split(".")
        )

    def get_assignments(self) -> dict[str, str]:
        """Return the first `file:line` that changes each environment variable. A `*` denotes a computed part."""
        locations: dict[str, str] = {}
        for file_name, facts in sorted(self._facts.items()):
            if not _is_test_support(file_name):
                for line_number, pattern in facts["assignments"]:
                    locations.setdefault(pattern, f"{file_name}:{line_number}")
        return locations

    def _is_project_module(self, module: str) -> bool:
        return any(
            PurePosixPath(directory, module + suffix).as_posix() in self._facts
            for directory in self._import_paths
            for suffix in (".py", "/__init__.py")
        )


def is_task_source(file_name: str) -> bool:
    """Return whether a task might import the project's file `file_name`."""
    is_test = _is_test_support(file_name) or PurePosixPath(file_name).name.startswith("test_")
    return file_name.endswith(".py") and not is_test


def _is_test_support(file_name: str) -> bool:
    *directories, base_name = file_name.split("/")
    return "tests" in directories or base_name == "conftest.py"
