"""Validation of requirements exported from other tools' lock files, and removal of index passwords from metadata."""

import json

import pytest

from dagwire.pack.errors import PackError
from tests.integration.pack.test_dependency_sources import PASSWORD, TOML_LOCK, install_dependencies
from tests.support.packed import run_code
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, pack_project
from tests.support.scripts import Scripts
from tests.support.wheels import serve_private_index, write_wheel

SCRIPTS = Scripts(__file__)
POETRY_TABLE = """
[tool.poetry.dependencies]
python = "^3.11"
six = "*"
colorama = { version = "*", platform = "win32" }
"""
PIPENV_PACKAGES = {"six": {"version": "==1.14.0"}, "colorama": {"version": "==0.4.6", "markers": "os_name == 'nt'"}}


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": POETRY_TABLE, "poetry.lock": TOML_LOCK},
        {"Pipfile.lock": json.dumps({"default": PIPENV_PACKAGES})},
    ],
)
def test_an_export_without_a_required_package_is_rejected(project_factory, files):
    with pytest.raises(PackError, match=r"requirements\.txt lacks six, which"):
        install_dependencies(project_factory(files | {"requirements.txt": "idna"}))
    assert install_dependencies(project_factory({"requirements.txt": "six==1.14.0"})) == {"six": "1.14.0"}


def test_a_poetry_source_is_not_replaced_by_the_default_index(project_factory):
    table = '[tool.poetry.dependencies]\nsix = { source = "private" }'
    with pytest.raises(PackError, match="poetry export"):
        install_dependencies(project_factory({"pyproject.toml": build_pyproject("six", extra_toml=table)}))


def test_a_requirements_lock_txt_determines_the_versions(project_factory):
    directory = project_factory({"pyproject.toml": build_pyproject("six"), "requirements-lock.txt": "six==1.14.0"})
    assert install_dependencies(directory) == {"six": "1.14.0"}


def test_the_password_of_a_direct_reference_is_removed_from_metadata(project_factory, tmp_path):
    wheel = write_wheel(tmp_path / "index", "private")
    settings = HATCH_BUILD_SYSTEM + "[tool.hatch.metadata]\nallow-direct-references = true"
    with serve_private_index(wheel.parent, "ci", PASSWORD) as url:
        requirement = f"private @ {url.replace('://', f'://ci:{PASSWORD}@')}{wheel.name}"
        bundle = pack_project(
            project_factory(
                {"pyproject.toml": build_pyproject(requirement, extra_toml=settings), "shop/__init__.py": ""}
            )
        )
    code = SCRIPTS.get_declared_requirements()
    assert run_code(bundle, code).result == [f"private @ {url}{wheel.name}"]
