"""The environment of `project=`, compared with `uv run --locked --no-dev`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import tomli_w
from uv import find_uv_bin

from dagwire.environments.environment import lease_environment
from dagwire.environments.projects.build import check_project_lock
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from tests.support.scripts import Scripts
from tests.support.wheels import serve_private_index, write_wheel

SCRIPTS = Scripts(__file__)
BACKENDS = {
    "uv_build": "uv_build",
    "hatchling": "hatchling.build",
    "setuptools": "setuptools.build_meta",
    "flit_core": "flit_core.buildapi",
    "poetry-core": "poetry.core.masonry.api",
    "pdm-backend": "pdm.backend",
}


def write_package(directory, name, *, backend="uv_build", source_root="src", project=(), **tables):
    """Write the package `name`, whose `VALUE` is "old". `project` and `tables` extend its pyproject.toml."""
    (directory / source_root / name).mkdir(parents=True)
    (directory / source_root / name / "__init__.py").write_text(SCRIPTS.define_package(value="old"))
    metadata = {"name": name, "version": "1.2", "description": "", "requires-python": ">=3.11"} | dict(project)
    document = {"project": {key: value for key, value in metadata.items() if value is not None}, **tables}
    if backend:
        document["build-system"] = {"requires": [backend], "build-backend": BACKENDS[backend]}
    (directory / "pyproject.toml").write_text(tomli_w.dumps(document))
    (directory / ".python-version").write_text("{}.{}\n".format(*sys.version_info))
    return directory


def run_uv(directory, *arguments):
    return subprocess.check_output([find_uv_bin(), "--quiet", *arguments], cwd=directory, text=True)


def run_in_project(directory, source, *, can_build=True, **fields):
    """Run `source` in the environment of the project in `directory`, and return its output."""
    spec = EnvironmentSpec(project=str(directory), system_site_packages=False, **fields)
    environment = lease_environment(spec, print if can_build else None)
    try:
        command = [environment.python, "-P", "-c", source]
        return subprocess.check_output(command, env=os.environ | dict(environment.variables), text=True).strip()
    finally:
        for lease in environment.leases:
            os.close(lease.lock)


def edit_file(path, old_text, new_text):
    path.write_text(path.read_text().replace(old_text, new_text))


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(scope="module")
def workspace_template(tmp_path_factory):
    root = tmp_path_factory.mktemp("workspace") / "template"
    for name in ("dagwire_pinned", "dagwire_development"):
        write_wheel(root / "wheels", name)
    settings = {"workspace": {"members": ["packages/*"]}, "find-links": ["wheels"], "no-index": True}
    write_package(
        root,
        "dagwire_sales",
        project={"dependencies": ["dagwire_member", "dagwire_pinned"], "scripts": {"sales": "dagwire_sales:main"}},
        tool={"uv": settings | {"sources": {"dagwire_member": {"workspace": True}}}},
        **{"dependency-groups": {"dev": ["dagwire_development"]}},
    )
    write_package(root / "packages/member", "dagwire_member")
    run_uv(root, "lock")
    write_wheel(root / "wheels", "dagwire_pinned", "2.0")
    return root


@pytest.fixture
def workspace(workspace_template, tmp_path):
    return shutil.copytree(workspace_template, tmp_path / "les données")


def test_workspace_matches_uv_run(workspace):
    output = run_in_project(workspace, SCRIPTS.report_project())
    expected_output = run_uv(workspace, "run", "--locked", "--no-dev", "python", "-c", SCRIPTS.report_project())
    assert json.loads(output) == json.loads(expected_output)


def test_build_and_import_write_nothing_into_the_project(workspace):
    expected_tree = read_tree(workspace)
    run_in_project(workspace, SCRIPTS.report_project())
    assert read_tree(workspace) == expected_tree


def test_edited_checkout_at_another_path_needs_no_build(workspace, tmp_path):
    run_in_project(workspace, SCRIPTS.print_value())
    checkout = shutil.copytree(workspace, tmp_path / "next commit")
    for name in ("src/dagwire_sales", "packages/member/src/dagwire_member"):
        edit_file(checkout / name / "__init__.py", "old", "new")
    values, _, _, script_output, _ = json.loads(run_in_project(checkout, SCRIPTS.report_project(), can_build=False))
    assert (values, script_output) == (["new", "new"], "new\n")
    assert run_in_project(workspace, SCRIPTS.print_value(), can_build=False) == "old"


def test_ready_environment_needs_no_packer_or_subprocess(workspace):
    run_in_project(workspace, SCRIPTS.print_value())
    command = [sys.executable, "-c", SCRIPTS.list_imported_modules(project=str(workspace))]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_workspace_member_uses_the_lock_of_its_workspace(workspace):
    output = run_in_project(workspace / "packages/member", "import dagwire_member as member; print(member.VALUE)")
    assert output == "old"


def test_missing_lock_fails_with_the_remedy(workspace):
    (workspace / "uv.lock").unlink()
    with pytest.raises(DagwireError, match=r"has no uv\.lock.*Run `uv lock`"):
        run_in_project(workspace, "")


def test_outdated_lock_fails_after_the_environment_was_built(workspace):
    run_in_project(workspace, "")
    edit_file(workspace / "packages/member/pyproject.toml", '"1.2"', '"1.3"')
    with pytest.raises(DagwireError, match=f"If {workspace}/uv.lock is out of date.*`uv lock`"):
        run_in_project(workspace, "")


def test_lock_check_reports_only_an_outdated_lock(workspace):
    check_project_lock(str(workspace))
    edit_file(workspace / "pyproject.toml", '"dagwire_pinned"', '"dagwire_pinned>=2"')
    with pytest.raises(DagwireError, match=r"uv\.lock is out of date"):
        check_project_lock(str(workspace))


@pytest.mark.parametrize(
    ("backend", "source_root"),
    [
        (None, "."),
        ("setuptools", "."),
        *(pytest.param(backend, "src", marks=pytest.mark.long) for backend in (None, *BACKENDS)),
        *(pytest.param(backend, ".", marks=pytest.mark.long) for backend in ("hatchling", "poetry-core")),
    ],
)
def test_each_backend_imports_from_the_current_checkout(tmp_path, backend, source_root):
    project = write_package(tmp_path / "first", "dagwire_sales", backend=backend, source_root=source_root)
    run_uv(project, "lock")
    expected_tree = read_tree(project)
    run_in_project(project, SCRIPTS.print_value())
    checkout = shutil.copytree(project, tmp_path / "second")
    edit_file(checkout / source_root / "dagwire_sales/__init__.py", "old", "new")
    assert run_in_project(checkout, SCRIPTS.print_value(), can_build=False) == "new"
    assert read_tree(project) == expected_tree


def test_non_editable_dependency_is_built_again_after_an_edit(tmp_path):
    library = write_package(tmp_path / "library", "dagwire_sales")
    project = write_package(
        tmp_path / "job",
        "dagwire_job",
        project={"dependencies": ["dagwire_sales"]},
        tool={"uv": {"sources": {"dagwire_sales": {"path": "../library", "editable": False}}}},
    )
    run_uv(project, "lock")
    run_in_project(project, SCRIPTS.print_value())
    edit_file(library / "src/dagwire_sales/__init__.py", "old", "new")
    assert run_in_project(project, SCRIPTS.print_value()) == "new"


def test_dynamic_version_and_generated_module_follow_an_edit(tmp_path):
    hatch = {
        "version": {"path": "src/dagwire_sales/about.py"},
        "build": {"hooks": {"version": {"path": "src/dagwire_sales/generated.py"}}},
    }
    metadata = {"version": None, "dynamic": ["version"]}
    project = write_package(tmp_path, "dagwire_sales", backend="hatchling", project=metadata, tool={"hatch": hatch})
    (version_file := project / "src/dagwire_sales/about.py").write_text('__version__ = "1.0"')
    run_uv(project, "lock")
    (project / "src/dagwire_sales/generated.py").unlink(missing_ok=True)
    run_in_project(project, "")
    edit_file(version_file, "1.0", "2.0")
    assert run_in_project(project, SCRIPTS.print_generated_version()) == "2.0 2.0"


@pytest.mark.parametrize("credential_source", ["variables", "index_urls"])
def test_private_index_of_the_project_gets_its_credentials(tmp_path, monkeypatch, credential_source):
    write_wheel(tmp_path / "index/dagwire-private", "dagwire_private")
    write_wheel(tmp_path / "public/dagwire-public", "dagwire_public")
    with serve_private_index(tmp_path / "index", "user", "secret") as url:
        (tmp_path / "public/dagwire-public/index.html").write_text(
            '<a href="dagwire_public-1.0-py3-none-any.whl">.</a>'
        )
        indexes = [
            {"name": "private", "url": url, "explicit": True},
            {"name": "public", "url": (tmp_path / "public").as_uri(), "default": True},
        ]
        project = write_package(
            tmp_path / "job",
            "dagwire_job",
            project={"dependencies": ["dagwire_private", "dagwire_public"]},
            tool={"uv": {"index": indexes, "sources": {"dagwire_private": {"index": "private"}}}},
        )
        monkeypatch.setenv("UV_NO_CACHE", "1")
        monkeypatch.setenv("UV_INDEX_PRIVATE_USERNAME", "user")
        monkeypatch.setenv("UV_INDEX_PRIVATE_PASSWORD", "secret")
        run_uv(project, "lock")
        index_urls = None
        if credential_source == "index_urls":
            monkeypatch.delenv("UV_INDEX_PRIVATE_USERNAME")
            monkeypatch.delenv("UV_INDEX_PRIVATE_PASSWORD")
            index_urls = (url.replace("//", "//user:secret@"),)
        source = "import dagwire_private; print(dagwire_private.VERSION)"
        assert run_in_project(project, source, index_urls=index_urls) == "1.0"
