"""Installation of a uv project from a temporary mirror, into files that contain no checkout's path."""

import ast
import hashlib
import marshal
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet

from dagwire.environments.installation.uv import open_uv
from dagwire.environments.lock_files import iterate_sources
from dagwire.environments.projects import site_hook
from dagwire.environments.projects.inputs import (
    DEPENDENCIES_DIGEST_FILE,
    LocalPackage,
    ProjectInputs,
    iterate_source_files,
    read_project_inputs,
    read_pyproject,
)
from dagwire.environments.projects.mirror import ProjectMirror, open_mirror
from dagwire.environments.spec import EnvironmentSpec, Interpreter, OutputHandler
from dagwire.errors import DagwireError
from dagwire.pack.archive import list_files
from dagwire.pack.dependencies.install import Installer
from dagwire.pack.dependencies.relocation import copy_files, make_relocatable
from dagwire.pack.dependencies.uv import Uv, find_python
from dagwire.pack.errors import PackError
from dagwire.pack.project import Project, find_uv_settings, read_toml
from dagwire.pack.target import choose_target

_BUILD_SETTINGS = {"config-settings", "config-settings-package", "extra-build-dependencies", "extra-build-variables"}


class ProjectBuilder:
    def __init__(self, inputs: ProjectInputs, mirror: ProjectMirror, uv: Uv, temporary_directory: Path) -> None:
        """Export the lock of `inputs` as `uv run --locked --no-dev` selects it. `uv` must run in `mirror`."""
        self._inputs, self._mirror = inputs, mirror
        root, lock_path = mirror.get_copy_path(inputs.directory), mirror.get_copy_path(inputs.lock_path)
        self._project = Project(root / "pyproject.toml", root, read_pyproject(str(root)), lock_path)
        self._installer = Installer(self._project, uv, temporary_directory)
        editable_uv = replace(uv, unset_variables=[*uv.unset_variables, "UV_NO_EDITABLE"])
        self._editable_installer = Installer(self._project, editable_uv, temporary_directory)
        self._lock = self._installer.export_lock(lock_path, "--no-dev")
        entries = self._lock.get("packages", [])
        self._local_entries = [entry for entry in entries if "directory" in entry]
        self._dependency_entries = [entry for entry in entries if "directory" not in entry]
        self._copy_external_files(temporary_directory)

    def install_packages(self, directory: str) -> None:
        """Install the project's own packages into `directory`, with the manifest that `site_hook` reads."""
        prefix, uv, mirror = Path(directory), self._installer.uv, self._mirror
        packages = {package.directory: package for package in self._inputs.packages}
        editable_packages = []
        for entry in self._local_entries:
            package = packages[mirror.get_original_path(entry["directory"]["path"])]
            entry["directory"] |= {
                "path": str(mirror.get_copy_path(package.directory)),
                "editable": package.is_editable,
            }
            editable_packages += [package] if package.is_editable else []
        self._editable_installer.install_exported_lock(self._lock | {"packages": self._local_entries}, prefix)
        make_relocatable(prefix, uv)
        site_packages = prefix / uv.target.site_packages
        import_paths = [path for file in sorted(site_packages.glob("*.pth")) for path in self._extract_paths(file)]
        for file in site_packages.glob("*.py"):
            self._relocate_module(file)
        # `uv run python` in the project's directory imports from it, even if the project is not a package.
        import_paths += [".", "src"] if packages[self._inputs.directory].is_virtual else ["."]
        manifest = {
            "site_packages": uv.target.site_packages,
            "import_paths": import_paths,
            "source_directories": [*map(self._get_relative_path, packages), *import_paths],
            "generated_modules": self._copy_generated_modules(editable_packages, prefix),
        }
        (prefix / site_hook.MANIFEST_FILE).write_bytes(marshal.dumps(manifest, 2))
        (prefix / DEPENDENCIES_DIGEST_FILE).write_text(self._compute_dependencies_digest(prefix), encoding="ascii")
        if read_project_inputs(self._inputs.directory).digest != self._inputs.digest:
            raise DagwireError(f"the project {self._inputs.directory} changed during its installation. Retry the task")

    def install_dependencies(self, directory: str, packages_directory: str) -> None:
        """Install the locked dependencies into `directory`, with the scripts and data in `packages_directory`."""
        prefix, uv = Path(directory), self._installer.uv
        self._installer.install_exported_lock(self._lock | {"packages": self._dependency_entries}, prefix)
        copy_files(_list_data_files(Path(packages_directory)), prefix)
        make_relocatable(prefix, uv)
        uv.run_command("venv", "--quiet", "--no-project", "--allow-existing", "--python", uv.python, directory)
        site_packages = prefix / uv.target.site_packages
        shutil.copyfile(site_hook.__file__, site_packages / f"{site_hook.MODULE_NAME}.py")
        (site_packages / f"{site_hook.MODULE_NAME}.pth").write_text(f"import {site_hook.MODULE_NAME}\n")

    def _copy_external_files(self, temporary_directory: Path) -> None:
        """Replace each of `external_files` in the exported lock by a copy in `temporary_directory`.

        uv's cache would otherwise supply the content that the path had before the file was rebuilt.
        """
        for source in (source for entry in self._dependency_entries for source in iterate_sources(entry)):
            url = urlsplit(source.get("url", ""))
            path = unquote(url.path) if url.scheme == "file" else source.get("path", "")
            if path in self._inputs.external_files and os.path.isfile(path):
                source.pop("url", None)
                source["path"] = shutil.copy(path, tempfile.mkdtemp(dir=temporary_directory))

    def _get_relative_path(self, path: str) -> str:
        return os.path.relpath(self._mirror.get_original_path(path), self._inputs.directory)

    def _extract_paths(self, pth_file: Path) -> list[str]:
        """Remove the mirror's paths from `pth_file`, and return them relative to the project's directory."""
        lines = pth_file.read_text(encoding="utf-8").splitlines()
        paths = [line for line in lines if line.startswith(self._mirror.prefix)]
        remaining_text = "".join(f"{line}\n" for line in lines if line not in paths)
        if self._mirror.prefix in remaining_text or not all(
            map(os.path.exists, map(self._mirror.get_original_path, paths))
        ):
            raise self._build_editable_error(f"its editable build refers to a build directory in {pth_file.name}")
        pth_file.write_text(remaining_text, encoding="utf-8")
        return [*map(self._get_relative_path, paths)]

    def _relocate_module(self, module_file: Path) -> None:
        """Replace each path of the mirror in the editable finder `module_file` with a call of `resolve_path`."""
        source, prefix, get_relative_path = module_file.read_bytes(), self._mirror.prefix, self._get_relative_path
        if os.fsencode(prefix) not in source:
            return

        class MirrorPathTransformer(ast.NodeTransformer):
            def visit_Constant(self, node: ast.Constant) -> ast.AST:
                if not (isinstance(node.value, str) and node.value.startswith(prefix)):
                    return node
                call = f"__import__({site_hook.MODULE_NAME!r}).resolve_path({get_relative_path(node.value)!r})"
                return ast.parse(call, mode="eval").body

        module_file.write_text(ast.unparse(MirrorPathTransformer().visit(ast.parse(source))), encoding="utf-8")

    def _copy_generated_modules(self, packages: list[LocalPackage], prefix: Path) -> dict[str, str]:
        """Copy the modules that the builds of the editable `packages` wrote in the mirror into `prefix`.

        Return the path of each copy relative to `prefix`, by the module's path relative to the project's directory.
        """
        built_directories = tuple(
            f"{self._mirror.get_copy_path(package.directory)}/"
            for package in self._inputs.packages
            if not (package.is_editable or package.is_virtual)
        )
        copies: dict[str, str] = {}
        for root in (self._mirror.get_copy_path(package.directory) for package in packages):
            nested_directories = tuple(path for path in built_directories if path.startswith(f"{root}/"))
            for path in (root / name for name in iterate_source_files(str(root))):
                if str(path).startswith(nested_directories) or not self._mirror.is_build_output(path):
                    continue
                if path.suffix in (".so", ".dylib"):
                    raise self._build_editable_error(f"its editable build compiles {path.name}")
                if path.suffix == ".py":
                    name = f"generated/{len(copies)}/{path.name}"
                    copies[self._get_relative_path(str(path))] = name
                    copy_files({name: path}, prefix)
        return copies

    def _compute_dependencies_digest(self, packages_prefix: Path) -> str:
        """Return the hash of everything that `install_dependencies` installs."""
        settings = self._project.uv_settings
        digest = hashlib.sha256(Path(site_hook.__file__).read_bytes())
        for name in sorted(_BUILD_SETTINGS & settings.keys()):
            digest.update(ascii((name, settings[name])).encode())
        text = ascii(self._dependency_entries)
        for source in (source for entry in self._dependency_entries for source in iterate_sources(entry)):
            if "path" in source:  # the lock has no hash for a file from `find-links`
                content_digest = hashlib.sha256(Path(source["path"]).read_bytes()).hexdigest()
                text = text.replace(ascii(source["path"]), content_digest)
        digest.update(text.encode())
        for name, path in sorted(_list_data_files(packages_prefix).items()):
            digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()

    def _build_editable_error(self, cause: str) -> DagwireError:
        return DagwireError(
            f"a package of the project {self._inputs.directory} cannot be imported from its sources, since {cause}. "
            "Make it a path dependency with `editable = false`, which is built again whenever its files change"
        )


@contextmanager
def open_project_builder(
    spec: EnvironmentSpec, inputs: ProjectInputs, interpreter: Interpreter, report_output: OutputHandler
) -> Iterator[ProjectBuilder]:
    report_output(f"Installing the project {inputs.directory}")
    with open_mirror(inputs) as mirror, tempfile.TemporaryDirectory(prefix="dagwire-") as temporary_directory:
        mirror_spec = spec._replace(project=str(mirror.get_copy_path(inputs.directory)))
        with open_uv(mirror_spec, interpreter, report_output) as uv:
            if spec.index_urls and find_uv_settings(Path(inputs.directory)).get("index"):
                # The task's indexes then supply only credentials. As indexes, they would make the lock out of date.
                uv = replace(uv, unset_variables=["UV_DEFAULT_INDEX", "UV_INDEX"])
            yield ProjectBuilder(inputs, mirror, uv, Path(temporary_directory))


def check_project_lock(directory: str) -> None:
    """Raise DagwireError if the uv.lock of the project in `directory` is missing or out of date. No index is used."""
    inputs = read_project_inputs(directory)
    with open_mirror(inputs) as mirror:
        uv = Uv(choose_target(None, None), sys.executable, mirror.get_copy_path(inputs.directory))
        try:
            uv.run_command("lock", "--check", "--offline", *_select_compatible_python(inputs.lock_path))
        except PackError as error:
            report = str(error).partition("\n")[2].replace(mirror.prefix, "")
            raise DagwireError(
                f"{inputs.lock_path} is out of date. Run `uv lock` in {inputs.directory}. With no index, uv reports:\n"
                f"{report}"
            ) from None


def _select_compatible_python(lock_path: str) -> list[str]:
    """Return uv's option for any installed Python that `lock_path` allows. The workers' Python may be absent here."""
    specifier = SpecifierSet(read_toml(Path(lock_path)).get("requires-python", ""))
    versions = (f"3.{minor}" for minor in (sys.version_info.minor, *range(11, 20)))
    pythons = filter(None, (find_python(version) for version in versions if f"{version}.0" in specifier))
    return [f"--python={python}" for python in islice(pythons, 1)]


def _list_data_files(prefix: Path) -> dict[str, Path]:
    """Return the scripts and the data files of the packages in `prefix`."""
    excluded_names = ("lib/python", "generated/", site_hook.MANIFEST_FILE, DEPENDENCIES_DIGEST_FILE)
    return {name: path for name, path in list_files(prefix).items() if not name.startswith(excluded_names)}
