"""Installation of the project's dependencies exactly as uv would do it, unaffected by dagwire's requirements."""

import json
import os
import re
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli_w

from dagwire.pack.dependencies.locks import check_locked_versions
from dagwire.pack.dependencies.uv import KilledError, Uv
from dagwire.pack.errors import PackError
from dagwire.pack.project import Project, find_uv_settings, is_generated, read_toml, read_uv_table


class Installer:
    def __init__(self, project: Project, uv: Uv, temporary_directory: Path) -> None:
        self._project = project
        self.uv = uv
        self._temporary_directory = temporary_directory
        self._extras = [f"--extra={name}" for name in project.extras]
        self._selection_arguments = [*self._extras, *(f"--group={name}" for name in project.groups)]

    def install_dependencies(self, prefix: Path) -> None:
        project, source = self._project, self._project.dependencies
        if source and _is_uv_lock(source):
            self.install_exported_lock(self.export_lock(source, "--no-default-groups", "--no-emit-project"), prefix)
        elif source and _is_pylock(source):
            lock = _resolve_lock_paths(read_toml(source), source.parent)
            self._install_lock(lock, prefix, self.uv, *self._selection_arguments)
            self._check_lock_is_current(source, prefix)
        elif arguments := self._get_requirement_arguments(source):
            # As in uv, a relative path in a file that the command line names is resolved from the working directory.
            if project.has_requirements_option:
                uv = replace(self.uv, working_directory=Path.cwd())
            else:
                uv = self._configure_uv(source)
            uv.install_packages(prefix, *arguments, *self._get_override_arguments())
            if source and not project.has_requirements_option and (project.foreign_lock or is_generated(source)):
                self._check_lock_is_current(source, prefix)
        if project.foreign_lock:
            check_locked_versions(project, project.foreign_lock, self.list_distributions(prefix))
        directories = []
        for package in self.list_distributions(prefix):
            if "dir_info" in (origin := json.loads(package.read_text("direct_url.json") or "{}")):
                directory = Path(unquote(urlsplit(origin["url"]).path))
                # An export often lists the project itself, which is packed separately and without its secrets.
                if project.is_package and directory.resolve() == project.root:
                    self.uv.run_command(
                        "pip", "uninstall", "--prefix", str(prefix), "--python", self.uv.python, package.name
                    )
                else:
                    directories.append(directory)
        if directories:
            self.install_directories(directories, prefix)

    def install_exported_lock(self, lock: dict[str, Any], prefix: Path) -> None:
        """Install the pylock document `lock` from `export_lock` into `prefix`, with the settings of `uv sync`."""
        self._install_lock(lock, prefix, self._configure_uv(self._project.dependencies))

    def install_directories(self, directories: list[Path], prefix: Path) -> None:
        with ThreadPoolExecutor(os.cpu_count()) as executor:
            outputs = executor.map(self._build_wheel, directories)
            wheels = [str(wheel) for output in outputs for wheel in output.glob("*.whl")]
        self.uv.install_packages(prefix, "--no-deps", "--reinstall", *wheels)

    def _build_wheel(self, directory: Path) -> Path:
        """Build a wheel from `directory`, and return the output directory.

        The build uses an sdist if possible, since uv's cache and setuptools' build/ could both supply stale code.
        """
        output_directory = tempfile.mkdtemp(dir=self._temporary_directory)
        build_arguments = ["build", str(directory), "--out-dir", output_directory, "--python", self.uv.python]
        try:
            self.uv.run_command(*build_arguments)
        except KilledError:
            raise
        except PackError:  # for example, the wheel uses files outside `directory`
            self.uv.run_command(*build_arguments, "--wheel")
        return Path(output_directory)

    def add_requirements(self, prefix: Path, requirements: list[str]) -> None:
        """Install `requirements` into `prefix` without changing any installed version."""
        pins = "\n".join(f"{package.name}=={package.version}" for package in self.list_distributions(prefix))
        constraints = Path(self._write_temporary_file("pins.txt", pins)).as_uri()
        uv = self._configure_uv(self._project.dependencies)
        uv.install_packages(prefix, *requirements, "--constraints", constraints)

    def list_distributions(self, prefix: Path) -> list[metadata.Distribution]:
        return list(metadata.distributions(path=[str(self.uv.get_site_packages(prefix))]))

    def is_satisfied(self) -> bool:
        """Return whether the environment of `uv.python` satisfies the project's declared dependencies.

        A lock counts only if the project declares its dependencies nowhere else.
        """
        project, source = self._project, self._project.dependencies
        if source and (_is_uv_lock(source) or _is_pylock(source) or is_generated(source)):
            if project.is_script:
                source = project.entry
            elif project.pyproject.get("project", {}).get("dependencies") or _is_uv_lock(source):
                source = project.root / "pyproject.toml" if "project" in project.pyproject else None
            elif _is_pylock(source):
                pylock = self._write_pylock(_resolve_lock_paths(read_toml(source), source.parent))
                return pylock is None or self.uv.find_unsatisfied("-r", pylock, *self._selection_arguments) is None
        if not (arguments := self._get_requirement_arguments(source)):
            return True
        return self._configure_uv(source).find_unsatisfied(*arguments, *self._get_override_arguments()) is None

    def _get_requirement_arguments(self, source: Path | None) -> list[str]:
        project = self._project
        pyproject = project.root / "pyproject.toml"
        if self._selection_arguments and (source == project.entry or not pyproject.is_file()):
            raise PackError("extras and groups come from a pyproject.toml, and this project's dependencies do not")
        files = dict.fromkeys(filter(None, [source, pyproject if project.extras else None]))
        return [
            *(f"--requirements={self._convert_requirements(path)}" for path in files),
            *self._extras,
            *(f"--group={self._convert_requirements(pyproject)}:{name}" for name in project.groups),
        ]

    def _convert_requirements(self, path: Path) -> Path:
        """Return `path`, or an equivalent pyproject.toml if not every supported uv can read `path`.

        That applies to a PEP 723 block, and to a `[project]` table without a version, which Poetry allows.
        """
        project, table = self._project, self._project.pyproject.get("project", {})
        has_version = "version" in table or "version" in table.get("dynamic", ())
        is_incomplete = path == project.root / "pyproject.toml" and table and not has_version
        if path != project.entry and not is_incomplete:
            return path
        settings = project.uv_settings if project.is_script else read_uv_table(project.root) or {}
        document = {
            "project": {"name": "dagwire-entry", "version": "0", "dependencies": []}
            | {key: table[key] for key in table.keys() & {"name", "dependencies", "optional-dependencies"}},
            "dependency-groups": project.pyproject.get("dependency-groups", {}),
            "tool": {"uv": {key: settings[key] for key in settings.keys() & {"sources", "index"}}},
        }
        return Path(self._write_temporary_file("requirements/pyproject.toml", tomli_w.dumps(document)))

    def _get_override_arguments(self, *overrides: str) -> list[str]:
        """Return arguments that apply `overrides` and drop dagwire, since the bundle contains the running copy."""
        path = self._write_temporary_file("overrides.txt", "\n".join(['dagwire; sys_platform == "none"', *overrides]))
        # The option replaces the variable, and splits its value at spaces, which a URI does not contain.
        return [f"--overrides={file}" for file in (*os.environ.get("UV_OVERRIDE", "").split(), Path(path).as_uri())]

    def _configure_uv(self, source: Path | None) -> Uv:
        """Return a Uv whose `pip install` has the settings that `uv sync` would use for `source`.

        `uv pip install` does not read a script's `[tool.uv]`, or the indexes of workspace members. Without an index's
        name, uv does not look for its credentials in UV_INDEX_NAME_PASSWORD.
        """
        settings = self._project.get_sync_settings(source)
        if settings == find_uv_settings(self._project.root):
            return self.uv
        # Unlike uv.toml, a pyproject.toml may hold every setting. The user's own configuration still applies.
        settings = {key: value for key, value in settings.items() if key not in ("workspace", "sources")}
        path = self._write_temporary_file("settings/pyproject.toml", tomli_w.dumps({"tool": {"uv": settings}}))
        return replace(self.uv, working_directory=Path(path).parent)

    def _check_lock_is_current(self, lock: Path, prefix: Path) -> None:
        """Raise PackError unless the packages that `lock` installed in `prefix` satisfy the `[project]` table."""
        project = self._project
        if not project.pyproject.get("project", {}).get("dependencies"):
            return
        source = project.entry if project.is_script else project.root / "pyproject.toml"
        # A lock spells a URL or a path differently from the requirement, so for those only the name is compared.
        direct = [package.name for package in self.list_distributions(prefix) if package.read_text("direct_url.json")]
        arguments = [*self._get_requirement_arguments(source), *self._get_override_arguments(*direct)]
        options = ["--no-deps", "--no-index", "--no-sources", "--no-config"]
        if report := self.uv.find_unsatisfied(*arguments, *options, prefix=prefix):
            raise PackError(
                f"{lock} is out of date: its packages do not satisfy {source.name}. Lock or export the project "
                f"again. With only those packages available, uv reports:\n{report}"
            )

    def export_lock(self, source: Path, *project_scope: str) -> dict[str, Any]:
        """Export the uv lock `source` as a pylock document. uv rejects a lock that is out of date.

        `project_scope` are the options of `uv export` that select a project's packages. A script ignores them.
        """
        scope = list(project_scope)
        if source.name != "uv.lock":
            scope = ["--script", str(source.with_suffix(""))]
        elif self._project.has_requirements_option:
            scope += ["--project", str(source.parent)]
        locked_packages = read_toml(source).get("package", [])
        prune = ["--prune", "dagwire"] if any(package["name"] == "dagwire" for package in locked_packages) else []
        export = ["export", "--locked", "--format", "pylock.toml", "--no-editable", "--python", self.uv.python]
        try:
            lock = tomllib.loads(self.uv.run_command(*export, *scope, *prune, *self._selection_arguments))
        except PackError as error:
            raise PackError(f"{error}\nIf {source} is out of date, lock the project again with `uv lock`") from None
        # The base of an export's paths depends on uv's version. The lock's paths are relative to its directory.
        source_paths = {
            (locked_package["name"], kind == "path"): str(source.parent / locked_package["source"][kind])
            for locked_package in locked_packages
            for kind in locked_package["source"].keys() & {"editable", "directory", "path"}
        }
        for package in lock.get("packages", ()):
            for key in ("directory", "archive"):
                source_path = source_paths.get((package["name"], key == "archive"))
                if source_path and "path" in package.get(key, ()):
                    package[key]["path"] = source_path
        return dict(_resolve_lock_paths(lock, source.parent, self._project.root))

    def _install_lock(self, lock: dict[str, Any], prefix: Path, uv: Uv, *selection_arguments: str) -> None:
        if pylock := self._write_pylock(lock):
            uv.install_packages(prefix, "-r", pylock, *selection_arguments)

    def _write_pylock(self, lock: dict[str, Any]) -> str | None:
        """Write `lock` without dagwire and return its path, or None if no package remains."""
        packages: list[dict[str, Any]] = lock.get("packages", [])
        # A lock that lists dagwire lists uv too, which would be most of the bundle's size.
        excluded = {"dagwire", "uv"} if any(package["name"] == "dagwire" for package in packages) else set()
        packages = [package for package in packages if package["name"] not in excluded]
        if not packages:
            return None
        return self._write_temporary_file("pylock.toml", tomli_w.dumps({**lock, "packages": packages}))

    def _write_temporary_file(self, name: str, text: str) -> str:
        path = self._temporary_directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return str(path)


def _is_uv_lock(path: Path) -> bool:
    return path.name == "uv.lock" or path.name.endswith(".py.lock")


def _is_pylock(path: Path) -> bool:
    return re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name) is not None


def _resolve_lock_paths(data: Any, *directories: Path) -> Any:
    """Return `data` with each `path` made absolute against the first of `directories` that contains it.

    The paths in a lock are relative, and its copy is written to another directory.
    """
    if isinstance(data, list):
        return [_resolve_lock_paths(item, *directories) for item in data]
    if not isinstance(data, dict):
        return data
    resolved = {key: _resolve_lock_paths(item, *directories) for key, item in data.items()}
    if isinstance(path := data.get("path"), str):
        candidates = [directory / path for directory in directories]
        resolved["path"] = str(next(filter(Path.exists, candidates), candidates[0]))
    return resolved
