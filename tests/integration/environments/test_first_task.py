"""The work that a first task omits, or does while uv runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dagwire.environments import probing, runtime_files
from dagwire.environments.entries import LeasedEnvironment
from dagwire.environments.environment import lease_environment
from dagwire.environments.installation import bytecode, compile_imports
from dagwire.environments.interpreters import inspect_interpreter
from dagwire.environments.spec import EnvironmentSpec
from tests.support.wheels import write_wheel


def test_the_running_interpreter_is_described_as_by_the_probe_without_a_subprocess(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    expected = probing.probe_interpreter(sys.executable) | {"import_paths": []}
    monkeypatch.setattr(probing, "probe_interpreter", None)
    assert probing.describe_base_interpreter(sys.executable) == expected


def test_a_prefetched_runtime_is_leased_without_a_build(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    interpreter, spec = inspect_interpreter(sys.executable, print), EnvironmentSpec()
    monkeypatch.setattr(runtime_files, "find_interpreter", lambda *_: interpreter)
    with runtime_files.prefetch_runtime(spec, print):
        pass
    lease = runtime_files.lease_runtime(LeasedEnvironment(sys.executable, interpreter), spec, None)
    os.close(lease.lock)
    assert Path(lease.files_directory, "packages/dagwire/__init__.py").is_file()


def test_a_runtime_for_another_abi_is_prefetched_with_bytecode(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "cache"))
    interpreter, spec = (
        inspect_interpreter(sys.executable, print)._replace(extension_suffix=".other"),
        EnvironmentSpec(),
    )
    monkeypatch.setattr(runtime_files, "find_interpreter", lambda *_: interpreter)
    monkeypatch.setattr(runtime_files, "_install_msgspec", lambda *_: None)
    monkeypatch.setattr(bytecode, "_TIMEOUT_SECONDS", 60)
    with runtime_files.prefetch_runtime(spec, print):
        pass
    lease = runtime_files.lease_runtime(LeasedEnvironment(f"{tmp_path}/bin/python", interpreter), spec, None)
    os.close(lease.lock)
    assert [*Path(lease.files_directory).glob("packages/dagwire/runtime/inline/__pycache__/body.*.pyc")] != []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import a.b as c, d  # e", ["a.b", "d"]),
        ("from . import (\n    a,  # b\n    c as d,\n)", ["top.sub.a", "top.sub.c"]),
        ("from ..a import *", ["top.a"]),
        ("try:\n    import a\nexcept ImportError:\n    import b", ["a"]),
        ("if TYPE_CHECKING:\n    import a\nelse:\n    import b", ["b"]),
        ("def load_module():\n    import a", []),
    ],
)
def test_only_the_imports_that_run_with_a_module_are_followed(source: str, expected: list[str]) -> None:
    assert [*compile_imports.iterate_imports(source, "top.sub")] == expected


def test_a_build_compiles_the_imports_of_a_requirement_without_executing_them(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("DAGWIRE_CACHE", str(tmp_path / "caché dir"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setattr(bytecode, "_TIMEOUT_SECONDS", 60)
    files = {
        "zq_alpha.py": "import zqparts.invalid, zqparts.used",
        "zqparts/__init__.py": "raise SystemExit",
        "zqparts/invalid.py": "print 1",
        "zqparts/used.py": "",
        "zqparts/inner/__init__.py": "",
    }
    write_wheel(tmp_path / "wheels", "zq_alpha", files=files)
    options = ("--no-index", f"--find-links={tmp_path}/wheels")
    spec = EnvironmentSpec(("ZQ-Alpha==1.0",), install_options=options, install_method="uv")
    os.close(lease_environment(spec, print).leases[0].lock)
    os.close((lease := lease_environment(spec, None).leases[0]).lock)  # this verifies the entry
    names = sorted(path.name.partition(".")[0] for path in Path(lease.files_directory).rglob("*.pyc"))
    assert names == ["__init__", "used", "zq_alpha"]


def test_compilation_stops_if_the_builder_has_exited(tmp_path: Path) -> None:
    (tmp_path / "zqalpha.py").touch()
    subprocess.run([sys.executable, "-IS", compile_imports.__file__, "-1", tmp_path, "zqalpha"], check=True)
    assert [*tmp_path.rglob("*.pyc")] == []
