"""Packages that contain files of both the project and a dependency.

An installer merges them into one directory of site-packages. A bundle keeps the project in a directory of its own,
where a regular package on either side would hide the other side. The project's files in such a package are therefore
installed into the bundle's site-packages too.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from dagwire.pack.archive import Files
from dagwire.pack.dependencies.environment import BundleEnvironment
from dagwire.pack.dependencies.relocation import copy_files


class SharedPackages:
    def __init__(
        self, environment: BundleEnvironment, files: Files, import_paths: list[str], imported_modules: set[str]
    ) -> None:
        """Find the shared packages among the project's `files`, below each of its `import_paths`."""
        self._site_packages = environment.directory / environment.target.site_packages
        wheel_files = environment.project_wheel_files
        self._wheel_files = {} if self._is_installed(wheel_files) else wheel_files
        self._imported_paths = {PurePosixPath(*module.split(".")) for module in imported_modules}
        self._merged_files: dict[str, Path] = {}
        self.shadowing_files: set[str] = set()
        """The project's `__init__.py` files that would hide a merged package, so must be omitted from its directory."""
        for import_path in reversed(import_paths):
            root = PurePosixPath(import_path)
            prefix = "" if import_path == "." else f"{import_path}/"
            importable = {name.removeprefix(prefix): path for name, path in files.items() if name.startswith(prefix)}
            for package, package_files in self._find_split_packages(importable, ""):
                merged_files = self._select_merged_files(package, package_files)
                self._merged_files |= merged_files
                if f"{package}/__init__.py" in merged_files:
                    self.shadowing_files.add((root / package / "__init__.py").as_posix())

    def install_merged_files(self, environment: BundleEnvironment) -> None:
        """Copy the project's files of each shared package into `environment`, replacing files of the same name."""
        files = {f"{environment.target.site_packages}/{name}": path for name, path in self._merged_files.items()}
        for name in files:
            (environment.directory / name).unlink(missing_ok=True)  # it may be a hard link into uv's cache
        copy_files(files, environment.directory)
        environment.files |= {name: environment.directory / name for name in files}

    def _is_installed(self, wheel_files: Files) -> bool:
        """Return whether the project is among its own dependencies, as with `-e .` in a requirements file."""
        distributions = {name.partition("-")[0] for name in wheel_files if name.endswith(".dist-info/METADATA")}
        return any(any(self._site_packages.glob(f"{name}-*.dist-info")) for name in distributions)

    def _find_split_packages(self, files: Files, parent: str) -> Iterator[tuple[str, dict[str, Path]]]:
        """Yield each outermost regular package below `parent` that is on both sides, with the project's files in it."""
        children = {name.removeprefix(parent).partition("/")[0] for name in files if "/" in name.removeprefix(parent)}
        for package in sorted(parent + child for child in children if child.isidentifier()):
            if not (self._site_packages / package).is_dir():
                continue
            package_files = {name: path for name, path in files.items() if name.startswith(f"{package}/")}
            initializer = files.get(f"{package}/__init__.py", self._site_packages / package / "__init__.py")
            # Python itself joins the portions of a namespace package, whether native or pkgutil-style.
            if not initializer.exists() or b"extend_path" in initializer.read_bytes():
                yield from self._find_split_packages(package_files, f"{package}/")
            else:
                yield package, package_files

    def _select_merged_files(self, package: str, files: dict[str, Path]) -> dict[str, Path]:
        """Return the subset of `files` to install into site-packages.

        If the project has a wheel, the subset is the wheel's files. Otherwise
        a directory may share a dependency's name by coincidence, as a
        directory of migrations named `alembic` does, so it is merged only if the project imports a module from it.
        """
        if wheel_files := {name: path for name, path in files.items() if name in self._wheel_files}:
            return wheel_files
        new_files = {name: path for name, path in files.items() if not (self._site_packages / name).exists()}
        modules = {PurePosixPath(name.removesuffix(".py").removesuffix("/__init__")) for name in new_files}
        is_imported = any(not modules.isdisjoint([path, *path.parents]) for path in self._imported_paths)
        return new_files if is_imported and f"{package}/__init__.py" not in files else {}
