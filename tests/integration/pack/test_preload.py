"""Preloading: a module is preloaded only if the process is fork-safe after the import."""

import sys
import zipfile

import pytest

from dagwire.pack.analysis.source_scan import SourceScan
from dagwire.pack.errors import PackError
from tests.support.packed import run_code
from tests.support.packing import build_pyproject, pack_project
from tests.support.scripts import Scripts
from tests.support.warm import run_tasks

SCRIPTS = Scripts(__file__)
pytestmark = pytest.mark.usefixtures("cache_directory")
GET_PRELOAD_STATE = SCRIPTS.get_preload_state()


@pytest.fixture
def preload_packer(project_factory, tmp_path):
    """A function that packs a project that preloads `names`. `library` is extra code for its dependency `sample`."""

    def pack_project_with_preload(library="", files=None, names=("sample",), dependencies=()):
        wheel = tmp_path / "sample-1-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("sample.py", SCRIPTS.record_import_state() + library)
            archive.writestr("tuner.py", SCRIPTS.set_level_variable())
            archive.writestr("sample-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1\n")
            archive.writestr(
                "sample-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            archive.writestr("sample-1.dist-info/RECORD", "")
        settings = build_pyproject(
            f"sample @ {wheel.as_uri()}", *dependencies, extra_toml=f"[tool.dagwire]\npreload = {list(names)}"
        )
        return pack_project(project_factory({"pyproject.toml": settings, **(files or {})}))

    return pack_project_with_preload


def test_a_value_whose_type_depends_on_a_preloaded_library_is_the_same_in_a_cold_task(preload_packer):
    code = SCRIPTS.get_nanosecond_type_module()
    cold_result, warm_results, reasons = run_tasks(preload_packer("import numpy", dependencies=["numpy"]), code)
    assert [cold_result, *warm_results] == ["numpy"] * 3
    assert reasons == []


def test_a_failed_preload_import_is_treated_as_not_imported(preload_packer):
    code = SCRIPTS.is_pandas_unloaded()
    assert run_code(preload_packer("raise RuntimeError"), code).result is True


def test_forked_tasks_share_the_import_but_not_the_random_state(preload_packer):
    files = {"other.py": SCRIPTS.set_unrelated_variable()}
    bundle = preload_packer(files=files, names=["sample", "numpy.random"], dependencies=["numpy"])
    code = GET_PRELOAD_STATE + SCRIPTS.append_random_numbers()
    cold_result, (first_result, second_result), reasons = run_tasks(bundle, code, SHOP_TOKEN="unrelated")
    assert cold_result[0] is False
    assert first_result[0] is True
    assert second_result[0] is True
    assert reasons == []
    assert first_result[2] != second_result[2]
    assert first_result[3] != second_result[3]
    run_code(
        bundle, GET_PRELOAD_STATE + SCRIPTS.create_file(path=str(bundle.with_name("ran")))
    )  # launched as by the stock coordinator
    assert bundle.with_name("ran").exists()


@pytest.mark.parametrize(
    ("library", "files", "expected_message"),
    [
        (SCRIPTS.start_thread(), {}, "sample starts threads"),
        (SCRIPTS.open_socket_pair(), {}, "sample opens a socket"),
        (
            "",
            {"late.py": "import os\ndef configure_environment(): os.environ['LEVEL_KEY'] = '1'"},
            "late.py:2 sets LEVEL_KEY",
        ),
        ("", {"late.py": "def configure_environment(): load_dotenv()"}, "late.py:1 sets variables"),
    ],
)
def test_a_fork_unsafe_preload_starts_cold_and_logs_the_reason(preload_packer, library, files, expected_message):
    cold_result, later_results, (reason, *_) = run_tasks(preload_packer(library, files), GET_PRELOAD_STATE)
    assert later_results == [cold_result, cold_result]
    assert expected_message in reason


def test_a_preloaded_library_reads_the_workers_secret_variables(preload_packer):
    _, later_results, reasons = run_tasks(preload_packer(), GET_PRELOAD_STATE, LEVEL_KEY="secret-value")
    assert later_results == [[True, "secret-value"]] * 2
    assert reasons == []


def test_a_variable_set_by_a_dependency_is_detected(preload_packer, project_factory):
    entry = "import tuner\n" + (project_factory() / "app.py").read_text()
    _, later_results, (reason, *_) = run_tasks(preload_packer(files={"app.py": entry}), GET_PRELOAD_STATE)
    assert later_results == [[False, "tuned"]] * 2
    assert "tuner sets LEVEL_KEY" in reason


@pytest.mark.parametrize(
    ("name", "expected_message"), [("absent", "none of the"), ("app", "own module"), ("a-b", "you import")]
)
def test_only_dependencies_can_be_preloaded(preload_packer, name, expected_message):
    with pytest.raises(PackError, match=expected_message):
        preload_packer(names=[name])


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("from os import environ as e; e.setdefault('A', '1')", "A"),
        ("env = os.environ; env.update({'A': '1'}, B='2')", "A B"),
        ("for name in ('A', 'B'): os.environ[name] = '1'", "A B"),
        ("os.environ[f'SHOP_{x}'] = '1'; os.putenv('A', '1')", "A SHOP_*"),
        ("name = 'A'\ndef set_variable(name): os.environ[name] = '1'", "* A"),
        ("os.environ |= settings", "*"),
        ("env = os.environ.copy(); env['A'] = os.environ['B']", ""),
    ],
)
def test_the_scan_finds_assigned_environment_variables(tmp_path, source, names):
    (tmp_path / "a.py").write_text(source)
    scan = SourceScan(sys.executable, "{}.{}".format(*sys.version_info), ["."])
    scan.add_files({"a.py": tmp_path / "a.py"})
    assert sorted(scan.get_assignments()) == names.split()
