"""Merging of a package that both the project and a dependency provide, as in a virtual environment."""

import json
import subprocess
import sys

from tests.support.packed import run_code
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, list_archive_members, pack_project, run_uv
from tests.support.scripts import Scripts
from tests.support.wheels import write_wheel

SCRIPTS = Scripts(__file__)
PKGUTIL = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
# For each package, the `__init__.py` of the dependency and that of the project.
INITIALIZERS = {
    "dependency_regular": ("OWNER = 'dependency'", None),
    "project_regular": (None, "OWNER = 'project'"),
    "both_regular": ("OWNER = 'dependency'", "OWNER = 'project'"),
    "native": (None, None),
    "dependency_pkgutil": (PKGUTIL, None),
    "both_pkgutil": (PKGUTIL, PKGUTIL),
    "outer/nested": ("OWNER = 'dependency'", None),
}
REPORT = SCRIPTS.print_package_report(package_names=[name.replace("/", ".") for name in INITIALIZERS])


def test_a_task_and_its_children_import_the_same_packages_as_in_a_venv(project_factory, tmp_path):
    dependency_files, project_files = {}, {}
    for package, (dependency_initializer, project_initializer) in INITIALIZERS.items():
        dependency_files[f"{package}/core.py"] = "VALUE = 7"
        project_files[f"src/{package}/billing/__init__.py"] = "from ..core import VALUE"
        project_files[f"src/{package}/billing/rates.csv"] = "1,2"
        if dependency_initializer:
            dependency_files[f"{package}/__init__.py"] = dependency_initializer
        if project_initializer:
            project_files[f"src/{package}/__init__.py"] = project_initializer
    wheel = write_wheel(tmp_path, "core", files=dependency_files)
    build_settings = f'[tool.uv.sources]\ncore = {{ path = "{wheel}" }}\n'
    build_settings += '[tool.hatch.build.targets.wheel]\nonly-include = ["src"]\nsources = ["src"]\n'
    directory = project_factory(
        project_files | {"pyproject.toml": build_pyproject("core", extra_toml=HATCH_BUILD_SYSTEM + build_settings)}
    )

    python = tmp_path / "venv/bin/python"
    run_uv("venv", "--python", sys.executable, "venv", cwd=tmp_path)
    for requirement in (wheel, directory):
        run_uv("pip", "install", "--python", python, "--no-deps", requirement, cwd=tmp_path)
    expected = json.loads(subprocess.check_output([python, "-I", "-c", REPORT]))

    bundle = pack_project(directory)
    code = REPORT + SCRIPTS.add_child_report(code=REPORT)
    assert run_code(bundle, code).result == [expected, expected]
    merged_packages = {name.split("/")[3] for name in list_archive_members(bundle, "deps") if "/billing/" in name}
    assert merged_packages == {"dependency_regular", "project_regular", "both_regular", "outer"}


def test_a_project_without_a_wheel_merges_only_a_package_that_it_imports_from(project_factory, tmp_path):
    initializers = {f"{package}/__init__.py": "OWNER = 'dependency'" for package in ("northwind", "migrate", "utils")}
    files = {
        "requirements.txt": str(write_wheel(tmp_path, "core", files=initializers)),
        "helper.py": SCRIPTS.import_shared_packages(),
        "northwind/billing.py": "VALUE = 7",
        "migrate/env.py": "",
        "utils/__init__.py": "OWNER = 'project'",
    }
    bundle = pack_project(project_factory(files))
    code = SCRIPTS.get_package_owners()
    assert run_code(bundle, code).result == [7, "dependency", "project"]
    assert not any(name.endswith("migrate/env.py") for name in list_archive_members(bundle, "deps"))


def test_a_self_referencing_project_runs_from_the_project_directory(project_factory):
    files = {
        "pyproject.toml": build_pyproject(extra_toml=HATCH_BUILD_SYSTEM),
        "requirements.txt": "-e .",
        "shop/__init__.py": "",
        "a.sql": "1",
    }
    code = SCRIPTS.read_project_file()
    assert run_code(pack_project(project_factory(files)), code).result == "1"
