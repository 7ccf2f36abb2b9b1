"""The choice of the modules that a fork server imports for each task, if the project has no `preload` setting.

Invariants:
- A module is chosen only if it is tested, installed, and certain to be imported by the task's process: by an
  unconditional statement of the entry script's import, or by a leading statement of the task's function.
- The modules keep the order in which the task imports them.
- An import that precedes every other statement of the project needs no analysis. Any other is chosen only if no code
  that may run before it changes what the import does. Such code is called a hazard, and a doubtful case is one.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dagwire.host.preload_table import encode_preload_table
from dagwire.pack.analysis.probe import DependencyEffects
from dagwire.pack.analysis.source_facts import SourceFacts
from dagwire.pack.analysis.source_scan import is_task_source
from dagwire.runtime.forkserver.leading_imports import has_module, is_harmless_import, resolve_modules
from dagwire.runtime.task.function_imports import is_preloadable_in_bundle

# These patch the standard library, and must do so before other libraries import it.
_PATCHING_PACKAGES = ("eventlet", "gevent")
# Variables that the standard library or native code reads, often under a computed name.
_IMPLICIT_VARIABLE_PREFIXES = tuple(
    "PYTHON LANG LC_ TZ HOME PATH TMP TEMP SSL OPENSSL XDG_ LD_ MALLOC_ AWS_ AIRFLOW__ AIRFLOW_HOME AIRFLOW_CONFIG "
    "OMP_ GOMP_ KMP_ OPENBLAS_ GOTO_ MKL_ BLIS_ VECLIB_ NPY_ RAYON_ ARROW_ MIMALLOC_ _RJEM_ CUDA_".split()
)
# Each variable costs one search of the dependencies' code.
_MAX_SEARCHED_VARIABLES = 20


class TaskFunction(NamedTuple):
    """A task's function, as the entry script's description lists it."""

    file: str
    first_body_line: int
    last_body_line: int
    leading_imports: Sequence[str]


class PreloadAnalysis:
    def __init__(self, facts: Mapping[str, SourceFacts], entry: str, import_paths: list[str], packages: Path) -> None:
        """Analyse the project with the source files `facts`, whose dependencies are in the directory `packages`."""
        self._facts, self._entry, self._import_paths, self._packages = facts, entry, import_paths, packages

    def build_table(
        self,
        functions: Sequence[TaskFunction],
        function_indexes: Mapping[str, Mapping[str, int]],
        loaded_files: Iterable[str],
        find_dependency_effects: Callable[[], DependencyEffects],
    ) -> bytes:
        """Return the bundle's `preloads` part.

        `function_indexes` has each task's index in `functions`, by Dag id and task id. `loaded_files` are the project's
        files that its import loaded. `find_dependency_effects` imports the entry script again, so it is called last.
        """
        steps = list(self._iterate_load_steps(self._entry, set()))
        leading_modules = self._resolve_modules(steps[: steps.index(None)] if None in steps else steps)
        script_modules = self._resolve_modules(steps)
        function_modules = [
            tuple(dict.fromkeys([*script_modules, *self._resolve_modules(function.leading_imports)]))
            for function in functions
        ]
        if not any([script_modules, *function_modules]) or self._has_shadowing_module():
            return b""
        needs_analysis = any(modules != leading_modules for modules in [script_modules, *function_modules])
        if needs_analysis and self._has_hazard(functions, loaded_files, find_dependency_effects):
            return encode_preload_table(leading_modules, {})
        modules_by_task = {
            (dag_id, task_id): function_modules[index]
            for dag_id, indexes in function_indexes.items()
            for task_id, index in indexes.items()
        }
        return encode_preload_table(script_modules, modules_by_task)

    def _resolve_modules(self, names: Iterable[str | None]) -> tuple[str, ...]:
        return resolve_modules(filter(None, names), [str(self._packages)])

    def _iterate_load_steps(self, file: str, visited_files: set[str]) -> Iterator[str | None]:
        """Yield each tested name that importing `file` imports unconditionally, and None for any other code."""
        visited_files.add(file)
        for name in self._facts[file]["load_steps"] if file in self._facts else [None]:
            if name is None:
                yield None
            elif project_files := self._find_project_files(name, file):
                for project_file in project_files:
                    if project_file not in visited_files:
                        yield from self._iterate_load_steps(project_file, visited_files)
            elif is_preloadable_in_bundle(name):
                yield name
            elif not is_harmless_import(name):
                yield None

    def _find_project_files(self, name: str, importer: str) -> list[str]:
        """Return the project's files that an import of `name` runs, in order. `name` may be relative to `importer`."""
        level = len(name) - len(name.lstrip("."))
        roots = [os.path.join(importer, *[".."] * level)] if level else self._import_paths
        parts = name[level:].split(".")
        for root in roots:
            stems = [os.path.normpath(os.path.join(root, *parts[: count + 1])) for count in range(len(parts))]
            paths = (stem + suffix for stem in stems for suffix in ("/__init__.py", ".py"))
            if files := [path for path in paths if path in self._facts]:
                return files
        return []

    def _has_shadowing_module(self) -> bool:
        """Return whether a library that the server imports could bind a module that the project replaces."""
        paths = (PurePosixPath(file) for file in self._facts if is_task_source(file))
        modules = (path.parent if path.name == "__init__.py" else path.with_suffix("") for path in paths)
        roots = set(map(PurePosixPath, self._import_paths))
        return any(
            module.name in sys.stdlib_module_names or has_module(module.name, [str(self._packages)])
            for module in modules
            if module.name and module.parent in roots
        )

    def _has_hazard(
        self,
        functions: Sequence[TaskFunction],
        loaded_files: Iterable[str],
        find_dependency_effects: Callable[[], DependencyEffects],
    ) -> bool:
        if any(has_module(package, [str(self._packages)]) for package in _PATCHING_PACKAGES):
            return True
        # A statement in a task's function runs after that function's leading imports, and never in another task.
        task_lines = {
            (function.file, line)
            for function in functions
            for line in range(function.first_body_line, function.last_body_line + 1)
        }
        patterns = set()
        for file in self._find_reachable_files([self._entry, *loaded_files]):
            facts = self._facts[file]
            if any((file, line) not in task_lines for line in facts["import_hazard_lines"]):
                return True
            patterns |= {pattern for line, pattern in facts["assignments"] if (file, line) not in task_lines}
        effects = find_dependency_effects()
        # A tested library sets its own variables in the server too.
        changes = effects.changed_variables.items()
        patterns |= {name for name, package in changes if not is_preloadable_in_bundle(package)}
        return effects.has_import_hook or self._is_any_variable_read(patterns)

    def _find_reachable_files(self, initial_files: Iterable[str]) -> set[str]:
        """Return `initial_files` and the project's files that they may import, under any condition."""
        pending, reachable = [file for file in initial_files if file in self._facts], set[str]()
        while pending:
            if (file := pending.pop()) not in reachable:
                reachable.add(file)
                facts = self._facts[file]
                for name in (*map(".".join, facts["imports"]), *facts["relative_imports"], *facts["dynamic_imports"]):
                    pending += self._find_project_files(name, file)
        return reachable

    def _is_any_variable_read(self, patterns: set[str]) -> bool:
        """Return whether an import of the dependencies may read one of `patterns`. A `*` denotes a computed part."""
        if not patterns:
            return False
        package_prefixes = [f"{path.stem.upper()}_" for path in self._packages.iterdir()]
        prefixes = (*_IMPLICIT_VARIABLE_PREFIXES, *package_prefixes)
        names = {pattern.removesuffix("*") for pattern in patterns}
        computed_names = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
        if (
            len(names) > _MAX_SEARCHED_VARIABLES
            or any(name.startswith(prefixes) or name.upper().endswith("_PROXY") for name in names)
            or any(prefix.startswith(computed_names) for prefix in prefixes)
        ):
            return True
        encoded_names = [name.encode(errors="replace") for name in names]
        return any(name in content for content in self._iterate_dependency_code() for name in encoded_names)

    def _iterate_dependency_code(self) -> Iterator[bytes]:
        for directory, subdirectories, names in os.walk(self._packages):
            subdirectories[:] = [name for name in subdirectories if name not in ("tests", "dagwire")]
            for name in names:
                if name.endswith((".py", ".so", ".dylib")) or ".so." in name:
                    yield Path(directory, name).read_bytes()
