"""The start of an inline task's process in an existing environment."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import msgspec
import pytest

from dagwire.environments import runtime_files
from dagwire.environments.launch import prepare_launch
from dagwire.environments.spec import EnvironmentSpec
from dagwire.errors import DagwireError
from dagwire.version import VERSION
from harness.pythons import ensure_other_python, ensure_python
from tests.support.scripts import Scripts
from tests.support.wheels import serve_private_index, write_wheel

SCRIPTS = Scripts(__file__)
SHADOWED_NAMES = ["queue", "logging", "random", "decimal", "email", "warnings", "socket"]


@pytest.fixture
def environment(create_environment):
    return create_environment()


@pytest.fixture
def empty_index(tmp_path, monkeypatch):
    """Make a local index without packages the only index of uv's settings, and empty both caches."""
    with serve_private_index(tmp_path, "user", "password") as url:
        for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_DEFAULT_INDEX", url.replace("//", "//user:password@"))
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
        monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
        yield


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def write_distribution(site_packages, name, version):
    (site_packages / f"{name}.py").write_text(f"__version__ = {version!r}")
    (metadata_directory := site_packages / f"{name}-{version}.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def list_change_times(directory):
    return {path: path.lstat().st_ctime_ns for path in directory.rglob("*")}


def test_host_python_version_needs_no_index(environment, run_inline, empty_index):
    assert run_inline(SCRIPTS.print_private_library_use(), environment.python).value == ["3", []]


def test_environment_is_not_modified(environment, run_inline):
    change_times = list_change_times(environment.directory)
    assert run_inline(SCRIPTS.print_executable(), environment.python).value == [environment.python, None]
    assert list_change_times(environment.directory) == change_times


def test_other_python_version_has_the_private_libraries(create_environment, run_inline):
    environment = create_environment(ensure_other_python()[1])
    assert run_inline(SCRIPTS.print_private_library_use(), environment.python).value == ["3", []]


def test_other_python_version_without_an_index_fails_with_the_remedies(create_environment, run_inline, empty_index):
    environment = create_environment(ensure_other_python()[1])
    with pytest.raises(DagwireError, match=r"(?s)needs msgspec>=.*install it in the task's environment.*dagwire sync"):
        run_inline(SCRIPTS.print_version(), environment.python)


def test_other_python_version_needs_no_index_if_the_environment_has_msgspec(create_environment, run_inline, request):
    version, python = ensure_other_python()
    environment = create_environment(python)
    source = "import json, msgspec; print(json.dumps(msgspec.__file__))"
    fallback_directory = Path(run_inline(source, environment.python).value).parents[1]
    shutil.copytree(fallback_directory, environment.site_packages, dirs_exist_ok=True)
    request.getfixturevalue("empty_index")
    assert run_inline(SCRIPTS.print_version(), environment.python).value == [*map(int, version.split("."))]


@pytest.mark.parametrize(
    ("python", "message"),
    [("/missing/python", "does not exist"), ("/", "is not a regular file"), ("python", "is a relative path")],
)
def test_invalid_python_path_raises_value_error(python, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "python").symlink_to(sys.executable)
    with pytest.raises(ValueError, match=f"^python='{python}' {message}. Set python= to"):
        prepare_launch(EnvironmentSpec(python=python), {}, print).__enter__()


def test_python_below_the_minimum_version_fails_with_a_message(run_inline):
    with pytest.raises(DagwireError, match=r"needs Python 3.11 or later, and .* is Python 3.10"):
        run_inline(SCRIPTS.print_version(), ensure_python("3.10"))


def test_task_compiles_its_imports_if_the_host_has_another_python_version(create_environment, run_inline):
    python = create_environment(ensure_other_python()[1]).python
    with prepare_launch(EnvironmentSpec(python=python), {}, print):  # the entry stays in use, so no task verifies it
        bytecode_path = Path(run_inline(SCRIPTS.print_late_import_bytecode_path(), python).value)
        with prepare_launch(EnvironmentSpec(python=python), {}, print):  # deletes the untrusted bytecode
            assert bytecode_path.exists()


def test_wrapper_script_starts_the_task(environment, run_inline, tmp_path):
    wrapper = write_script(tmp_path / "wrapper", f'WRAPPED=yes exec "{environment.python}" "$@"')
    assert run_inline(SCRIPTS.print_executable(), wrapper).value == [environment.python, "yes"]


def test_unchanged_wrapper_script_may_select_another_python_version(run_inline, tmp_path):
    version, other_python = ensure_other_python()
    wrapper = write_script(tmp_path / "wrapper", f'exec "$(cat {tmp_path}/selection)" "$@"')
    versions = []
    for python in (sys.executable, other_python):
        (tmp_path / "selection").write_text(python)
        versions.append("{}.{}".format(*run_inline(SCRIPTS.print_version(), wrapper).value))
    assert versions == ["{}.{}".format(*sys.version_info), version]


def test_wrapper_script_that_closes_descriptors_fails_with_a_remedy(run_inline, tmp_path):
    code = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"
    wrapper = write_script(tmp_path / "wrapper", f'exec "{sys.executable}" -c "{code}" "$@"')
    assert "A wrapper script must keep them open" in run_inline(SCRIPTS.print_version(), wrapper).output


def test_msgspec_that_is_added_between_tasks_replaces_dagwires_copy(environment, run_inline):
    assert run_inline(SCRIPTS.print_msgspec_version(), environment.python).value == [msgspec.__version__] * 2
    package = shutil.copytree(Path(find_spec("msgspec").origin).parent, environment.site_packages / "msgspec")
    with (package / "__init__.py").open("a") as file:
        file.write("\n__version__ = '99.0'\n")
    assert run_inline(SCRIPTS.print_msgspec_version(), environment.python).value == ["99.0", "99.0"]


def test_task_gets_its_incompatible_msgspec_and_dagwire_gets_its_own(environment, run_inline):
    write_distribution(environment.site_packages, "msgspec", "0.1.0")
    assert run_inline(SCRIPTS.print_msgspec_version(), environment.python).value == ["0.1.0", msgspec.__version__]


@pytest.mark.parametrize(("version", "expected_module"), [("99.0", "pendulum"), ("1.0", "dagwire._private.pendulum")])
def test_dagwire_uses_the_environments_library_if_it_is_compatible(environment, run_inline, version, expected_module):
    write_distribution(environment.site_packages, "pendulum", version)
    assert run_inline(SCRIPTS.print_pendulum_module(), environment.python).value == expected_module


def test_complete_runtime_takes_precedence_over_the_environments_dagwire(environment, run_inline):
    write_distribution(environment.site_packages, "dagwire", "0.0.1")
    (environment.site_packages / "launch.pth").write_text("import dagwire")
    source = "import json, dagwire.host.spawn; print(json.dumps(dagwire.__version__))"
    assert run_inline(source, environment.python).value == VERSION


def test_only_the_task_gets_modules_that_shadow_standard_ones(environment, run_inline, dag_directory):
    for name in [*SHADOWED_NAMES, "typing"]:
        (dag_directory / f"{name}.py").write_text("ORIGIN = 'dag'")
    result = run_inline(SCRIPTS.print_shadowing_modules(names=SHADOWED_NAMES), environment.python)
    assert result.value == [["dag"], "[1] 2"]


def test_import_function_is_unchanged_if_no_module_is_shadowed(environment, run_inline, dag_directory):
    (dag_directory / "html").mkdir()
    (dag_directory / "sys.py").touch()
    assert run_inline(SCRIPTS.print_import_function_type(), environment.python).value == "builtin_function_or_method"


def test_child_process_imports_from_the_dag_directory(environment, run_inline, dag_directory):
    (dag_directory / "launch_library.py").write_text("VALUE = 'dag'")
    assert run_inline(SCRIPTS.print_child_import(), environment.python).value == "dag"


def test_pythonpath_precedes_the_dag_directory(environment, run_inline, dag_directory, tmp_path):
    (dag_directory / "launch_library.py").write_text("VALUE = 'dag'")
    (tmp_path / "launch_library.py").write_text("VALUE = 'variable'")
    variables = {"PYTHONPATH": str(tmp_path)}
    assert run_inline(SCRIPTS.print_library_value(), environment.python, variables).value == "variable"


def test_module_that_a_pth_file_imports_is_not_served_from_the_snapshot(environment, run_inline, empty_index):
    (environment.site_packages / "launch.pth").write_text("import launch_library")
    (environment.site_packages / "launch_library.py").write_text("VALUE = 'in the environment'")
    assert run_inline(SCRIPTS.print_library_value(), environment.python).value == "in the environment"
    (snapshot,) = Path(os.environ["DAGWIRE_CACHE"]).rglob("*.snapshot")
    assert b"launch_library" not in snapshot.read_bytes()


def test_second_start_uses_the_snapshot_under_pythondontwritebytecode(environment, run_inline, empty_index):
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    run_inline(SCRIPTS.print_loaders(), environment.python, variables)
    loaders = run_inline(SCRIPTS.print_loaders(), environment.python, variables).value
    assert loaders == ["_SnapshotLoader", "_SnapshotLoader", "SourceFileLoader"]


def test_built_environment_gets_bytecode_under_pythondontwritebytecode(run_inline, tmp_path):
    requirements = (str(write_wheel(tmp_path, "launch_library")),)
    source, variables = SCRIPTS.print_library_bytecode_path(), {"PYTHONDONTWRITEBYTECODE": "1"}
    assert Path(run_inline(source, None, variables, requirements=requirements).value).exists()


def test_missing_optional_library_has_a_remedy_for_inline_tasks(environment, run_inline):
    source = "from dagwire.optional_libraries import import_library; import_library('yaml')"
    assert 'Add "pyyaml" to the task' in run_inline(source, environment.python).output


def test_edit_to_dagwires_source_selects_another_runtime(tmp_path, monkeypatch):
    (package := tmp_path / "dagwire/runtime").mkdir(parents=True)
    monkeypatch.setattr(runtime_files, "_PACKAGE_DIRECTORY", str(package.parent))
    scripts = set()
    for source in ("VALUE = 1", "VALUE = 2", "VALUE = 2"):
        (package / "module.py").write_text(source)
        with prepare_launch(EnvironmentSpec(python=sys.executable), {}, print) as launch_spec:
            scripts.add(launch_spec.command[1])
    assert len(scripts) == 2
