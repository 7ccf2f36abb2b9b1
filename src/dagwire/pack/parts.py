"""The archives of a bundle. `deps` and `app` are compressed while the entry script is imported."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path

from dagwire.pack import bytecode
from dagwire.pack.analysis.source_scan import is_task_source
from dagwire.pack.archive import Files, write_archive


class PartWriter:
    def __init__(self, directory: Path, executor: Executor, interpreter: str | None, deps: Files, app: Files) -> None:
        """Start compressing `deps` and `app` into `directory`. If `interpreter` is None, no bytecode is packed."""
        self.archives = {name: directory / f"{name}.zip" for name in ("deps", "compiled", "libraries", "app")}
        self._executor, self._interpreter = executor, interpreter
        self.dependencies_future = executor.submit(write_archive, deps, self.archives["deps"])
        self._app_future = executor.submit(self._write_part, "app", app, list(filter(is_task_source, app)))

    def rewrite_dependencies(self, deps: Files) -> None:
        self.archives["deps"].unlink()
        write_archive(deps, self.archives["deps"])

    def finish_archives(
        self, runtime_files: Files, private_files: Files, names_to_compile: Mapping[str, list[str]], packages: str
    ) -> Counter[str]:
        """Write the remaining archives, and return the compressed size of each package and project directory.

        `names_to_compile` maps each part to the files that get bytecode.
        """
        libraries_future = self._executor.submit(
            self._write_part, "libraries", private_files, names_to_compile["libraries"]
        )
        sizes: Counter[str] = Counter()
        for name, size in self._write_part("deps", runtime_files, names_to_compile["deps"]).items():
            sizes[name.removeprefix(f"{packages}/").partition("/")[0]] += size
        sizes["dagwire"] += sum(libraries_future.result().values())
        for name, size in self._app_future.result().items():
            sizes[f"./{name.partition('/')[0]}"] += size
        return sizes

    def _write_part(self, part: str, files: Files, names_to_compile: list[str]) -> dict[str, int]:
        archive, bytecode_files = self.archives[part], {}
        sizes = write_archive(files, archive)
        if self._interpreter and names_to_compile:
            bytecode_files = bytecode.compile_sources(archive, names_to_compile, self._interpreter)
        # A separate part, so that a change to the project's imports does not change `deps`.
        write_archive(bytecode_files, self.archives["compiled"] if part == "deps" else archive)
        return sizes
