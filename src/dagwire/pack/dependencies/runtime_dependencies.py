"""The files of dagwire and its libraries that are added to the project's packages, which stay unchanged."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dagwire
from dagwire.optional_libraries import DISTRIBUTIONS
from dagwire.pack.archive import list_files
from dagwire.pack.dependencies.relocation import make_relocatable
from dagwire.pack.dependencies.uv import Uv
from dagwire.pack.errors import PackError
from dagwire.pack.project import Project

_TOOL_PACKAGES = (
    "airflow",
    "cli",
    "environments",
    "host",
    "launcher",
    "local",
    "pack",
    "testing",
    "pytest_plugin",
    "__main__",
)
_HOOKS_FILE = Path(__file__).with_name("dagwire-hooks.pth")
# uv's settings for package sources. The other settings would apply the project's pins to dagwire's libraries.
_SOURCE_SETTINGS = (
    "index index-url extra-index-url no-index find-links index-strategy keyring-provider allow-insecure-host "
    "native-tls system-certs offline cache-dir no-cache http-proxy https-proxy no-proxy"
).split()
PINNING_VARIABLES = "UV_CONSTRAINT UV_OVERRIDE UV_EXCLUDE UV_EXCLUDE_NEWER UV_RESOLUTION UV_REQUIRE_HASHES".split()


class RuntimeDependencies:
    """dagwire's libraries, resolved separately from the project's dependencies."""

    def __init__(self, project: Project, uv: Uv, temporary_directory: Path) -> None:
        self._target = uv.target
        temporary_directory.mkdir()
        settings = _filter_source_settings(project.uv_settings)
        (temporary_directory / "uv.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
        requirements = [str(get_requirement(name)) for name in ("msgspec", *DISTRIBUTIONS.values())]
        unpinned_uv = replace(uv, working_directory=temporary_directory, unset_variables=PINNING_VARIABLES)
        try:
            # An older MarkupSafe imports itself from C, by its public name.
            unpinned_uv.install_packages(temporary_directory, *requirements, "markupsafe>=3", link_mode="hardlink")
        except PackError as error:
            raise PackError(f"{error}\nThese are dagwire's own needs. Make them available from your index") from None
        self.versions = make_relocatable(temporary_directory, uv)
        self._libraries = InstalledLibraries([str(temporary_directory / uv.target.site_packages)], uv.target.markers)

    def get_runtime_files(self, project_versions: Mapping[str, str]) -> dict[str, Path]:
        """Return the files to add to an environment that has the packages in `project_versions`."""
        if "msgspec" in project_versions and not _is_compatible("msgspec", project_versions):
            raise PackError(
                f"the project gets msgspec {project_versions['msgspec']}, but dagwire itself needs "
                f"{get_requirement('msgspec')}, and both must use one copy. "
                "Allow a newer one: if a dependency pins it, add "
                f'override-dependencies = ["{get_requirement("msgspec")}"] under [tool.uv]'
            )
        package_files = list_files(Path(dagwire.__file__).parent).items()
        files = {
            f"dagwire/{name}": path for name, path in package_files if re.split(r"[/.]", name)[0] not in _TOOL_PACKAGES
        }
        if "msgspec" not in project_versions:
            files |= self._libraries.list_files(["msgspec"])
        # Python runs .pth files at each start, also in child processes.
        if "apache-airflow-task-sdk" in project_versions:
            files[_HOOKS_FILE.name] = _HOOKS_FILE
        return {f"{self._target.site_packages}/{name}": path for name, path in files.items()}

    def get_private_files(self, project_versions: Mapping[str, str], used_libraries: Iterable[str]) -> dict[str, Path]:
        """Return the files of `used_libraries`, except those with a compatible version in `project_versions`."""
        # An incompatible version in the project must never be imported, even if no Dag appears to use the library.
        private_names = [
            name
            for module, name in DISTRIBUTIONS.items()
            if not _is_compatible(name, project_versions) and (module in used_libraries or name in project_versions)
        ]
        return self._libraries.list_files(private_names)


class InstalledLibraries:
    """The distributions in the directories `paths`. `markers` override this interpreter's environment markers."""

    def __init__(self, paths: list[str], markers: Mapping[str, str]) -> None:
        self._paths, self._markers = paths, {**markers, "extra": ""}

    def list_files(self, names: Iterable[str]) -> dict[str, Path]:
        """Return the files of the distributions `names` and of their dependencies, by relative path."""
        all_names = self._add_dependencies(list(names))
        return dict(item for name in all_names for item in self._list_distribution_files(name).items())

    def _find_distribution(self, name: str) -> metadata.Distribution:
        return next(iter(metadata.distributions(name=name, path=self._paths)))

    def _add_dependencies(self, names: list[str]) -> list[str]:
        for name in names:
            for dependency in map(Requirement, self._find_distribution(name).requires or ()):
                is_required = not dependency.marker or dependency.marker.evaluate(self._markers)
                # `zoneinfo` looks for tzdata under its public name only.
                if is_required and canonicalize_name(dependency.name) not in (*names, "tzdata"):
                    names.append(canonicalize_name(dependency.name))
        return names

    def _list_distribution_files(self, name: str) -> dict[str, Path]:
        files = self._find_distribution(name).files or ()
        excluded = {"..", "tests", "benchmarks"}
        return {file.as_posix(): Path(file.locate()) for file in files if excluded.isdisjoint(file.parts)}


def get_requirement(name: str) -> Requirement:
    requirements = map(Requirement, metadata.requires("dagwire") or ())
    return next(requirement for requirement in requirements if requirement.name == name)


def _is_compatible(name: str, versions: Mapping[str, str]) -> bool:
    return name in versions and get_requirement(name).specifier.contains(versions[name], prereleases=True)


def _filter_source_settings(settings: dict[str, Any]) -> dict[str, Any]:
    filtered = {key: value for key, value in settings.items() if key in _SOURCE_SETTINGS}
    return filtered | ({"pip": _filter_source_settings(settings["pip"])} if "pip" in settings else {})
