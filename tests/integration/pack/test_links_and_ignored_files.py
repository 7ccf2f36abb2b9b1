"""Reporting of the symbolic links and ignored files that `pack` excludes from a bundle."""

import os
import subprocess

import pytest

from dagwire.pack.errors import PackError
from dagwire.pack.files.selection import FileSelector
from dagwire.pack.project import find_project
from tests.support.cli import run_cli
from tests.support.packed import run_code
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, pack_project
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


def select_files(directory):
    return FileSelector(find_project(directory / "app.py"), directory / "out").select_files()


@pytest.mark.parametrize(
    ("link", "target", "problem"),
    [
        ("shop", "../sibling/shop", "is outside the project"),
        ("ignored_shop", "../sibling/shop", "is outside the project"),
        ("rates.csv", "../sibling/rates.csv", "is outside the project"),
        ("shop", "generated/shop", "Git ignores"),
        ("shop", "../missing", "does not resolve"),
        ("shop", "shop", "does not resolve"),
        ("shop", ".", "contains the link"),
        ("shop", "..", "contains the link"),
    ],
)
def test_an_unfollowed_symlink_is_rejected_unless_excluded(project_factory, link, target, problem):
    project_factory({"shop/__init__.py": "", "rates.csv": ""}, "sibling")
    directory = project_factory({".gitignore": "generated/\nignored_shop", "generated/shop/__init__.py": ""})
    (directory / link).symlink_to(target)
    with pytest.raises(PackError, match=f"{link} is a symbolic link to {target}, which {problem}"):
        select_files(directory)
    (directory / "pyproject.toml").write_text(f'[tool.dagwire]\nexclude = ["/{link}"]')
    assert sorted(select_files(directory).files) == ["app.py", "pyproject.toml"]


def test_a_symlink_cycle_between_directories_is_rejected(project_factory):
    directory = project_factory({"a/one.py": "", "b/two.py": ""})
    (directory / "a/b").symlink_to("../b")
    (directory / "b/a").symlink_to("../a")
    with pytest.raises(PackError, match=r"a/b/a is a symbolic link to \.\./a, which contains the link"):
        select_files(directory)


def test_an_included_link_to_the_projects_package_is_followed(project_factory):
    sibling = project_factory({"shop/__init__.py": "VALUE = 7", "rates.csv": "1,2"}, "sibling")
    (sibling / "shop/rates.csv").symlink_to("../rates.csv")
    directory = project_factory(
        {"pyproject.toml": build_pyproject(extra_toml=HATCH_BUILD_SYSTEM + '[tool.dagwire]\ninclude = ["/shop"]')}
    )
    (directory / "shop").symlink_to("../sibling/shop")
    code = SCRIPTS.read_linked_package()
    assert run_code(pack_project(directory), code).result == [7, "1,2"]


@pytest.mark.parametrize("has_repository", [True, False])
@pytest.mark.parametrize("include", ["[]", '["models/small.bin"]'])
def test_ignored_files_are_listed(project_factory, has_repository, include):
    ignored = ["data/été.csv", "models/large.bin", "models/small.bin", "scratch/a/b.txt"]
    unlisted = [".cache/x", "build/x", "old/__pycache__/x.pyc", "venv/pyvenv.cfg"]
    files = {".gitignore": "*.csv\nmodels/\nscratch/\nbuild/\nvenv/\n__pycache__/\nlogs", "data/kept.json": ""}
    directory = project_factory(dict.fromkeys(ignored + unlisted, "") | files)
    (directory / "pyproject.toml").write_text(f"[tool.dagwire]\ninclude = {include}")
    (directory / "logs").symlink_to("../missing")
    if has_repository:
        subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    models = "models/" if include == "[]" else "models/large.bin"
    assert select_files(directory).ignored == ["data/été.csv", "logs", models, "scratch/"]


def test_pack_prints_ignored_files_grouped_by_extension(project_factory, tmp_path):
    logs = {f"{number}.log": "" for number in range(11)}
    directory = project_factory({".gitignore": "*.log\n*.csv", "data/kept.sql": "", "data/rates.csv": "", **logs})
    output = run_cli("pack", "app.py", "-o", tmp_path / "out", cwd=directory).stdout
    assert "Left out as ignored by Git: *.log (11 files), data/rates.csv (" in output


@pytest.mark.parametrize("subcommand", ["check-ignore", "ls-files"])
def test_pack_fails_if_the_git_process_is_killed(project_factory, tmp_path, monkeypatch, subcommand):
    directory = project_factory({".git/HEAD": "", "helper.py": ""})
    (tmp_path / "git").write_text(f'#!/bin/sh\n[ "$1" = {subcommand} ] && kill -9 $$\nexit 1\n')
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(PackError, match="exit code -9"):
        select_files(directory)


def test_a_directory_with_airflow_cfg_is_listed_and_can_be_included(project_factory):
    directory = project_factory({"config/airflow.cfg": "", "config/rates.yml": "vat: 20"})
    selection = select_files(directory)
    assert list(selection.files) == ["app.py"]
    assert "config/" in selection.secrets
    (directory / "pyproject.toml").write_text('[tool.dagwire]\ninclude = ["config/"]')
    selection = select_files(directory)
    assert "config/rates.yml" in selection.files
    assert selection.secrets == ["config/airflow.cfg"]


def test_hidden_files_that_a_task_might_read_are_listed(project_factory):
    names = [".dlt/config.toml", "sql/.sqlfluff", ".github/ci.yml", ".python-version", ".local/state"]
    directory = project_factory(dict.fromkeys(names, "") | {".gitignore": ".local/"})
    assert select_files(directory).hidden == [".dlt/", "sql/.sqlfluff"]
    (directory / "pyproject.toml").write_text('[tool.dagwire]\ninclude = [".dlt/config.toml"]')
    assert select_files(directory).hidden == ["sql/.sqlfluff"]


def test_no_lock_file_with_an_index_password_is_packed(project_factory):
    names = ["poetry.lock", "pdm.lock", "Pipfile", "Pipfile.lock", "requirements.lock", "tools/uv.lock", "pgpass"]
    files = dict.fromkeys(names, 'url = "https://ci:hunter@index.test/simple"')
    files["alembic.ini"] = "sqlalchemy.url = driver://user:pass@localhost/dbname"
    assert sorted(select_files(project_factory(files)).files) == ["alembic.ini", "app.py"]


def test_exclude_and_include_apply_to_a_wheel_that_is_built_from_a_subdirectory(project_factory):
    files = {"shop/__init__.py": "", "shop/customers.csv": "", "shop/profiles.yml": "password: hunter"}
    settings = '[tool.dagwire]\nexclude = ["/lib/shop/customers.csv"]\ninclude = ["/lib/shop/profiles.yml"]'
    directory = project_factory({f"lib/{name}": text for name, text in files.items()} | {"pyproject.toml": settings})
    selector = FileSelector(find_project(directory / "app.py"), directory / "out")
    selection = selector.select_files()
    selector.add_wheel_files({name: directory / "lib" / name for name in files})
    assert [name for name in selection.files if name.startswith("shop/")] == ["shop/__init__.py", "shop/profiles.yml"]
