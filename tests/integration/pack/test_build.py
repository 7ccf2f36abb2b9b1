import json
import os
import re
import shutil
import subprocess

import pytest

from dagwire.host.bundle_metadata import read_bundle
from dagwire.pack.build import pack_entry_script
from dagwire.pack.errors import PackError
from harness.airflow import ROOT
from tests.support.airflow_schema import run_in_airflow
from tests.support.cli import run_cli
from tests.support.packed import run_code
from tests.support.packing import (
    HATCH_BUILD_SYSTEM,
    build_pyproject,
    list_archive_members,
    list_project_files,
    pack_project,
    run_uv,
)
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)


@pytest.mark.parametrize("name", ["pyproject.toml", "requirements.txt", "app.py"])
def test_dependency_files_with_a_bom_and_crlf_are_read(project_factory, name):
    directory = project_factory(name="projet d'été")
    requirements = ["six==1.15.0", "dagwire>=99"]
    text = {
        "pyproject.toml": build_pyproject(*requirements),
        "requirements.txt": "\n".join(requirements),
        "app.py": f"# /// script\n# dependencies = {requirements}\n# ///\n{(directory / 'app.py').read_text()}",
    }[name]
    (directory / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_code(pack_project(directory), SCRIPTS.get_six_version()).result == "1.15.0"


@pytest.mark.parametrize("lock", ["uv.lock", "pylock.toml"])
def test_a_lock_pins_exact_versions_and_may_list_dagwire(project_factory, lock):
    source = f'[tool.uv.sources]\ndagwire = {{ path = "{ROOT}" }}'
    directory = project_factory(
        {"pyproject.toml": build_pyproject("six==1.14.0", "structlog==25.1.0", "dagwire", extra_toml=source)}
    )
    run_uv("lock", cwd=directory)
    if lock == "pylock.toml":
        run_uv("export", "-o", lock, cwd=directory)
        (directory / "uv.lock").unlink()
    versions = read_bundle(pack_project(directory)).about["dependencies"]
    assert (versions["six"], versions["structlog"]) == ("1.14.0", "25.1.0")
    assert not {"dagwire", "uv"} & versions.keys()
    (directory / "pyproject.toml").write_text(build_pyproject("six>=1.16; python_version > '3'"))
    with pytest.raises(PackError, match="is out of date"):
        pack_project(directory)


def test_pack_applies_the_index_settings_in_uv_toml(project_factory):
    directory = project_factory({"requirements.txt": "six", "uv.toml": "no-index = true"})
    with pytest.raises(PackError, match="index lookups were disabled"):
        pack_project(directory)


def test_a_src_layout_with_namespace_packages_and_entry_points_runs_and_is_reproducible(project_factory):
    entry_points = (
        '[project.scripts]\nshop-tool = "shop.tool:main"\n[project.entry-points.plugins]\nfirst = "shop.tool:main"\n'
    )
    sources = '[tool.uv.sources]\nlib = { path = "../lib" }\n'
    wheel_settings = (
        '[tool.hatch.build.targets.wheel]\npackages = ["space"]\nforce-include = { "hook.pth" = "hook.pth" }\n'
    )
    lib = {"space/one.py": "N = 1", "space/.env": "KEY=hunter22", "hook.pth": "import sys; sys.hooked = True"}
    project_factory(
        {"pyproject.toml": build_pyproject(name="lib", extra_toml=HATCH_BUILD_SYSTEM + wheel_settings), **lib}, "lib"
    )
    directory = project_factory(
        {
            "pyproject.toml": build_pyproject(
                "lib", "sqlparse", extra_toml=entry_points + sources + HATCH_BUILD_SYSTEM
            ),
            "sibling.py": "N = 3",
            "src/space/two.py": "N = 2",
            "src/shop/__init__.py": "",
            "src/shop/data/text.txt": "package data",
            "src/shop/tool.py": SCRIPTS.define_tool_module(),
        }
    )
    code = SCRIPTS.inspect_installed_layout()
    bundle = pack_project(directory)
    expected = [1, 2, 3, True, "package data", "1.2", "shop.tool:main", "tool ran", "SELECT 1"]
    assert run_code(bundle, code).result == expected
    assert any("space/.env" in name for name in list_archive_members(bundle, "deps"))
    copied_root = shutil.copytree(directory.parent, directory.parent.with_name(directory.parent.name + "-elsewhere"))
    os.utime(copied_root / "project/sibling.py", (1, 1))
    assert pack_project(copied_root / "project").read_bytes() == bundle.read_bytes()


def test_secrets_and_ignored_files_are_excluded(project_factory):
    settings = '[tool.dagwire]\ninclude = ["models/", "certs/test.key"]\nexclude = ["*.ipynb"]'
    excluded_paths = [
        ".env",
        "prod.env",
        "id_rsa",
        "certs/live.key",
        "models/.env",
        ".git/config",
        "env/pyvenv.cfg",
        "env/x.py",
    ]
    excluded_paths += [
        "scratch/big.csv",
        "sub/local.txt",
        "notes.ipynb",
        "dist/old",
        "connections.json",
        "airflow/airflow.cfg",
        "airflow/x",
    ]
    included_paths = ["certs/ca.pem", "certs/test.key", "models/m.onnx", "credentials/__init__.py", "sub/kept.txt"]
    files = {
        ".gitignore": "scratch/\nmodels/\n",
        "sub/.gitignore": "local.txt",
        "pyproject.toml": build_pyproject(extra_toml=settings),
    }
    directory = project_factory(
        dict.fromkeys(excluded_paths + included_paths, "")
        | files
        | {"account.json": '"-----BEGIN PRIVATE KEY-----"', "deps.in": "-i https://me:pw@index.test"}
    )
    process = run_cli("pack", "app.py", "-o", "out", cwd=directory)
    assert run_cli("pack", "app.py", "-o", "elsewhere/second", cwd=directory).returncode == 0
    assert sorted(list_project_files(directory / "elsewhere/second")) == sorted(
        [*included_paths, "app.py", "pyproject.toml"]
    )
    assert "Left out as secrets: .env, account.json" in process.stdout
    assert "Largest: " in process.stdout


@pytest.mark.parametrize(
    ("platform", "suffix"),
    [("linux-aarch64", "cpython-312-aarch64-linux-gnu.so"), ("macos-aarch64", "cpython-312-darwin.so")],
)
def test_pack_builds_for_another_python_and_platform(project_factory, platform, suffix):
    bundle = pack_project(project_factory(), python="3.12", platform=platform)
    assert f"lib/python3.12/site-packages/msgspec/_core.{suffix}" in list_archive_members(bundle, "deps")
    assert "this bundle needs Python 3.12 on" in run_code(bundle).stderr
    assert json.loads(subprocess.check_output([bundle, "--airflow-metadata"]))["dags"] == {"d": {"tasks": ["t"]}}


def test_pack_reports_a_dependency_with_no_wheel_for_the_target(project_factory):
    with pytest.raises(PackError, match="pywin32"):
        pack_project(project_factory({"requirements.txt": "pywin32"}), platform="linux-aarch64")
    setup_script = SCRIPTS.set_up_native_extension()
    project_factory({"setup.py": setup_script, "n.c": "int PyInit_n(void) { return 0; }"}, "native")
    with pytest.raises(PackError, match=r"native.part"):
        pack_project(project_factory({"requirements.txt": "../native"}), platform="macos-aarch64")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dag = Dag('d', start_date=datetime.now())", "differs from one parse to the next, at d > start_date"),
        (SCRIPTS.define_dag_with_date_argument(), "at d > tasks > t > op_args"),
        (SCRIPTS.define_dag_with_set_order(), "the order of a set"),
        (SCRIPTS.define_dag_with_function_argument(), "argument 'x' is a function"),
        ("import pytest", "the dependencies that it declares"),
        ("get_client().get_variable('needed')", "set AIRFLOW_VAR_NEEDED, or pass default="),
        ("", "the bundle is empty"),
    ],
)
def test_an_invalid_entry_script_is_rejected_and_the_output_file_is_unchanged(
    script, minimal_bundle, tmp_path, source, message
):
    shutil.copy(minimal_bundle, tmp_path / "out")
    process = run_cli("pack", script(source)[-1], "-o", tmp_path / "out")
    assert process.returncode == 1
    assert message in process.stderr
    assert (tmp_path / "out").read_bytes() == minimal_bundle.read_bytes()


def test_pack_overwrites_only_a_bundle(project_factory, minimal_bundle):
    directory = project_factory({"Makefile": "all:"})
    with pytest.raises(PackError, match="is not a bundle"):
        pack_entry_script(directory / "app.py", directory / "Makefile")
    (directory / "truncated").write_bytes(minimal_bundle.read_bytes()[:5000])
    pack_entry_script(directory / "app.py", directory / "truncated")
    assert (directory / "Makefile").read_text() == "all:"
    assert read_bundle(directory / "truncated").intact


def test_pack_reports_import_times_and_the_handler_count(project_factory):
    slow_library = project_factory(
        {
            "pyproject.toml": build_pyproject(name="slow", extra_toml=HATCH_BUILD_SYSTEM),
            "slow.py": SCRIPTS.delay_module_import(),
        },
        "slow",
    )
    directory = project_factory({"requirements.txt": str(slow_library), "helper.py": "import slow"})
    fast_output = run_cli("pack", "app.py", "-o", "out", cwd=directory).stdout
    (directory / "app.py").write_text("import helper\n" + (directory / "app.py").read_text())
    slow_output = run_cli("pack", "app.py", "-o", "out", cwd=directory).stdout
    assert re.search(r"to every task and parse: slow 0\.[3-9]", slow_output)
    assert "into the functions" in slow_output
    assert "slow 0." not in fast_output.partition("Largest")[2].partition("\n")[2]
    assert "Handlers: 1 handler for d" in slow_output
    assert "Dags:" not in slow_output


def test_an_import_time_write_to_a_package_is_not_packed(project_factory):
    module_source = SCRIPTS.modify_source_at_import()
    lib = project_factory(
        {"pyproject.toml": build_pyproject(name="lib", extra_toml=HATCH_BUILD_SYSTEM), "lib.py": module_source}, "lib"
    )
    directory = project_factory({"requirements.txt": str(lib)})
    (directory / "app.py").write_text("import lib\n" + (directory / "app.py").read_text())
    assert run_code(pack_project(directory), SCRIPTS.is_module_modified()).result is False


def test_an_output_name_with_a_dot_is_rejected(project_factory):
    with pytest.raises(PackError, match="only if its name has no dot"):
        pack_entry_script(project_factory() / "app.py", project_factory() / "app.pyz")


def test_airflows_bundle_reader_finds_each_dags_source(project_factory):
    files = {
        "dags/big.py": SCRIPTS.define_dag_module(dag_id="big") + "# é padding 😀\n" * 8000,
        "dags/small.py": SCRIPTS.define_dag_module(dag_id="small") + SCRIPTS.add_empty_tasks(),
        "app.py": SCRIPTS.define_dag_module(dag_id="own") + SCRIPTS.serve_dag_modules(),
    }
    bundle = pack_project(project_factory(files), schema_version="2026-10-30")
    sources = {"own": files["app.py"], "big": files["dags/big.py"], "small": files["dags/small.py"]}
    assert run_in_airflow("read_bundle.py", str(bundle)) == sources
    manifest = json.loads(subprocess.check_output([bundle, "--airflow-metadata"]))
    assert len(manifest["dags"]["small"]["tasks"]) == 101
    assert manifest["sdk"]["supervisor_schema_version"] == "2026-10-30"


def test_a_package_is_rebuilt_on_each_pack_without_its_ignored_files(project_factory):
    setuptools = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    lib = project_factory(
        {"pyproject.toml": build_pyproject(name="lib", extra_toml=setuptools), "src/lib/__init__.py": "N = 1"}, "lib"
    )
    files = {
        "pyproject.toml": build_pyproject(
            "lib", extra_toml='[tool.uv.sources]\nlib = { path = "../lib" }\n' + setuptools
        )
    }
    directory = project_factory(
        files | {".gitignore": "local.py", "src/shop/local.py": "", "src/shop/old.py": "", "src/shop/__init__.py": ""}
    )
    pack_project(directory)
    (directory / "src/shop/old.py").unlink()
    (lib / "src/lib/__init__.py").write_text("N = 2")
    bundle = pack_project(directory)
    assert [name for name in list_project_files(bundle) if name.startswith("src/shop/")] == ["src/shop/__init__.py"]
    assert run_code(bundle, "from lib import N as result").result == 2
