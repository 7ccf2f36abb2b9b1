"""The bundle's virtual environment for one target: the project's packages and, separately, dagwire's runtime."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from dagwire.pack.archive import list_files
from dagwire.pack.dependencies.install import Installer
from dagwire.pack.dependencies.locks import check_source
from dagwire.pack.dependencies.relocation import copy_files, make_relocatable
from dagwire.pack.dependencies.runtime_dependencies import RuntimeDependencies
from dagwire.pack.dependencies.uv import Uv
from dagwire.pack.dependencies.wheels import check_wheel
from dagwire.pack.project import Project
from dagwire.pack.target import OsVersion


class BundleEnvironment:
    def __init__(
        self, project: Project, uv: Uv, implicit_dependencies: Iterable[str], temporary_directory: Path
    ) -> None:
        """Install the dependencies of `project`, and any missing `implicit_dependencies` at compatible versions."""
        self.target = target = uv.target
        self.directory = temporary_directory / "environment"
        temporary_directory.mkdir()
        check_source(project)
        installer = Installer(project, uv, temporary_directory)
        with ThreadPoolExecutor() as executor:
            runtime_future = executor.submit(RuntimeDependencies, project, uv, temporary_directory / "runtime")
            installer.install_dependencies(self.directory)
        self._runtime_dependencies = runtime_future.result()
        installed_names = {canonicalize_name(package.name) for package in installer.list_distributions(self.directory)}
        self.unlisted_dependencies = sorted(set(implicit_dependencies) - installed_names)
        if self.unlisted_dependencies:
            installer.add_requirements(self.directory, self.unlisted_dependencies)
        self._os_versions = self._check_wheels(installer.list_distributions(self.directory))
        project_versions = make_relocatable(self.directory, uv)
        self._project_versions: dict[str, str] = {
            canonicalize_name(name): version for name, version in project_versions.items()
        }
        self.versions = {"msgspec": self._runtime_dependencies.versions["msgspec"]} | project_versions
        self.project_wheel_files: dict[str, Path] = {}
        """The site-packages files of the project's wheel. Its scripts and data files are among `files`."""
        self.files = list_files(self.directory)
        if project.is_package:
            installer.install_directories([project.root], wheel_prefix := temporary_directory / "own")
            self._os_versions += self._check_wheels(installer.list_distributions(wheel_prefix))
            make_relocatable(wheel_prefix, uv)
            self.project_wheel_files = list_files(wheel_prefix / target.site_packages)
            wheel_files = list_files(wheel_prefix)
            data_files = {name: path for name, path in wheel_files.items() if not name.startswith(target.site_packages)}
            copy_files(data_files, self.directory)
            self.files |= data_files

    def get_runtime_files(self) -> dict[str, Path]:
        return self._runtime_dependencies.get_runtime_files(self._project_versions)

    def get_private_files(self, libraries: Iterable[str]) -> dict[str, Path]:
        return self._runtime_dependencies.get_private_files(self._project_versions, libraries)

    def get_min_os_version(self, private_files: Mapping[str, Path]) -> list[Any] | None:
        """Return the config's `min_os_version`: the name, the version, and the package that requires it.

        `private_files` are the files of dagwire's libraries that the bundle holds.
        """
        paths = [*self.get_runtime_files().values(), *private_files.values()]
        libraries = [PathDistribution(path.parent) for path in paths if path.match("*.dist-info/WHEEL")]
        if not (os_versions := self._os_versions + self._check_wheels(libraries)):
            return None
        version, package = max(os_versions)
        return [self.target.libc or "macOS", list(version), package]

    def _check_wheels(self, distributions: Iterable[Distribution]) -> list[tuple[OsVersion, str]]:
        return [
            (version, f"{distribution.name} {distribution.version}")
            for distribution in distributions
            if (version := check_wheel(distribution, self.target))
        ]
