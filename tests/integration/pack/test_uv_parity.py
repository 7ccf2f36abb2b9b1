"""The packed environment matches the one that uv creates for the project."""

import sys

import pytest

from dagwire.host.bundle_metadata import read_bundle
from dagwire.pack.build import pack_entry_script
from dagwire.pack.errors import PackError
from tests.support.cli import run_cli
from tests.support.packed import run_code
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, pack_project, run_uv
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
EXTRAS_AND_GROUPS = """
[project.optional-dependencies]
fast = ["idna==3.7"]
unused = ["pytz"]
[dependency-groups]
jobs = ["sqlparse==0.5.0"]
dev = ["iniconfig"]
"""


def read_versions(bundle):
    dependencies = read_bundle(bundle).about["dependencies"]
    return {name: version for name, version in dependencies.items() if name != "msgspec"}


@pytest.mark.parametrize("is_locked", [False, True])
def test_extras_and_groups_are_selected_by_flag_and_in_pyproject(project_factory, is_locked):
    directory = project_factory(
        {
            "pyproject.toml": build_pyproject(
                "six==1.16.0", extra_toml=EXTRAS_AND_GROUPS + '[tool.dagwire]\nextras = ["fast"]'
            )
        }
    )
    if is_locked:
        run_uv("lock", cwd=directory)
    assert run_cli("pack", "app.py", "-o", "out", "--group", "jobs", cwd=directory).returncode == 0
    assert read_versions(directory / "out") == {"six": "1.16.0", "idna": "3.7", "sqlparse": "0.5.0"}
    with pytest.raises(PackError, match="misspelt"):
        pack_project(directory, extras=["misspelt"])


def test_uv_detects_an_outdated_lock(project_factory):
    directory = project_factory({"pyproject.toml": build_pyproject("requests-toolbelt==1.0.0", "urllib3")})
    run_uv("lock", cwd=directory)
    (directory / "pyproject.toml").write_text(build_pyproject("requests-toolbelt==1.0.0", "urllib3[socks]"))
    with pytest.raises(PackError, match="is out of date"):
        pack_project(directory)


def test_a_script_lock_determines_the_versions(project_factory):
    directory = project_factory()
    source = (directory / "app.py").read_text()

    def write_script_block(requirement):
        (directory / "app.py").write_text(
            f'# /// script\n# requires-python = ">=3.11"\n# dependencies = ["{requirement}"]\n# ///\n{source}'
        )

    write_script_block("six==1.14.0")
    run_uv("lock", "--script", "app.py", cwd=directory)
    write_script_block("six")
    run_uv("lock", "--script", "app.py", cwd=directory)
    assert read_versions(pack_project(directory)) == {"six": "1.14.0"}
    write_script_block("idna")
    with pytest.raises(PackError, match="is out of date"):
        pack_project(directory)


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_workspace_dependency_resolves_at_any_depth(project_factory, tmp_path, is_locked):
    library = {"pyproject.toml": build_pyproject("six==1.16.0", name="lib", extra_toml=HATCH_BUILD_SYSTEM)}
    project_factory(library | {"src/lib/__init__.py": "N = 'workspace'"}, "w/libs/lib")
    project_factory(library | {"src/lib/__init__.py": "N = 'another checkout'"}, "libs/lib")
    project_factory({"pyproject.toml": build_pyproject("idna", name="other")}, "w/libs/other")
    sources = "[tool.uv.sources]\nlib = { workspace = true }"
    directory = project_factory(
        {"pyproject.toml": build_pyproject("lib", name="job", extra_toml=sources)}, "w/teams/a/job"
    )
    (tmp_path / "w/pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["libs/*", "teams/*/job"]')
    if is_locked:
        run_uv("lock", cwd=directory)
    pack_entry_script(directory / "app.py", tmp_path / "out")
    assert read_versions(tmp_path / "out") == {"lib": "1.2", "six": "1.16.0"}
    assert run_code(tmp_path / "out", "from lib import N as result").result == "workspace"


def test_a_path_in_a_requirements_file_is_relative_to_the_working_directory(project_factory, tmp_path):
    project_factory({"pyproject.toml": build_pyproject(name="lib", extra_toml=HATCH_BUILD_SYSTEM), "lib.py": ""}, "lib")
    project_factory({"list.txt": "./lib"})
    assert run_cli("pack", "project/app.py", "-r", "project/list.txt", "-o", "out", cwd=tmp_path).returncode == 0
    assert read_versions(tmp_path / "out") == {"lib": "1.2"}


def test_the_python_patch_version_applies_to_markers_and_requires_python(project_factory):
    minor, patch = "{}.{}".format(*sys.version_info), sys.version_info.micro
    pyproject_text = build_pyproject(f"six; python_full_version >= '{minor}.{patch}'")
    directory = project_factory({"pyproject.toml": pyproject_text.replace(">=3.11", f">={minor}.{patch}")})
    assert run_code(pack_project(directory), SCRIPTS.import_six()).result == 1
    (directory / "pyproject.toml").write_text(pyproject_text.replace(">=3.11", f">={minor}.{patch + 1}"))
    with pytest.raises(PackError, match=f"--python {minor}.{patch + 1}"):
        pack_project(directory)
    assert (
        f"needs Python {minor}.{patch + 1} or later"
        in run_code(pack_project(directory, python=f"{minor}.{patch + 1}")).stderr
    )


def test_data_files_and_scripts_are_installed_under_the_prefix(project_factory):
    def build_package_files(name, *dependencies):
        extra_toml = f'[project.scripts]\n{name} = "{name}:main"\n{HATCH_BUILD_SYSTEM}[tool.hatch.build.targets.wheel.shared-data]\n"data" = "share/{name}"'
        extra_toml += '\n[tool.uv.sources]\nlib = { path = "../lib" }' * len(dependencies)
        return {
            "pyproject.toml": build_pyproject(*dependencies, name=name, extra_toml=extra_toml),
            f"{name}.py": "def main(): print('ran')",
            "data/a.txt": name,
        }

    project_factory(build_package_files("lib"), "lib")
    code = SCRIPTS.read_data_and_run_scripts()
    bundle = pack_project(project_factory(build_package_files("shop", "lib")))
    assert run_code(bundle, code).result == ["lib", "shop", "ran\n", "ran\n"]


def test_a_script_with_a_future_import_runs_under_the_bundles_python(project_factory):
    code = SCRIPTS.run_xlrd_script()
    assert run_code(pack_project(project_factory({"requirements.txt": "xlrd==2.0.1"})), code).result == 0
