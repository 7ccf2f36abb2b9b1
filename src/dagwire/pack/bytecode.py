"""Bytecode for the modules that a bundle's tasks are likely to import.

Compiling them would dominate a cold start. Bytecode for other modules would only make the bundle larger.
"""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dagwire.launcher import launcher
from dagwire.pack.analysis.probe import LIBRARIES_DIRECTORY
from dagwire.pack.errors import PackError

_IMPORT_TIMEOUT_SECONDS = 120  # for each import statement
_COMPILER_COUNT = 2  # fixed, since a process's earlier compilations can affect its output
_RUN_PATH = [
    f"dagwire.{name}"
    for name in (
        "runtime.bootstrap.startup runtime.api.bundle runtime.bootstrap.entry_script runtime.cache.lease_manager "
        "runtime.task.operator_handler runtime.task.arguments runtime.task.results runtime.api.client "
        "authoring.decorator_types values.introspection.stub_binding runtime.task.templates.rendering"
    ).split()
]
# Each header records a source time of 0, which the unpacker replaces with the time of the extracted source.
_COMPILE_SCRIPT = """
import json, os, py_compile, sys, zipfile
archive = zipfile.ZipFile(sys.argv[2])
for name in json.load(sys.stdin):
    path = os.path.join(sys.argv[1], name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(archive.read(name))
    os.utime(path, (0, 0))
    try:
        py_compile.compile(path, dfile=name, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    except py_compile.PyCompileError as error:
        if not isinstance(error.exc_value, (SyntaxError, ValueError, RecursionError)):
            raise
"""


def find_loaded_files(environment: Path, app: Path, imports: list[tuple[str, ...]], libraries: set[str]) -> set[str]:
    """Return the paths of the source files that dagwire's `libraries` and the project's `imports` load.

    Raises PackError if an import crashes or times out, since a partial result would change the bundle's bytes.
    """
    library_modules = sorted(libraries) + ["jinja2.ext"] * ("jinja2" in libraries)
    statements = [[[module] for module in library_modules], [*([module] for module in _RUN_PATH), *imports]]
    result_path, log_path = app.with_name("modules.json"), app.with_name("imports.log")
    log_path.write_text("dagwire\n")
    (empty_directory := app.with_name("importing")).mkdir()
    # The user's settings would change what is loaded, and a library such as Airflow writes into the home directory.
    variables = {"HOME": str(empty_directory), "PATH": os.defpath, "PYTHONHASHSEED": "0"} | _get_linker_variables()
    script = Path(__file__).with_name("analysis") / "loaded_modules.py"
    process = subprocess.run(
        [environment / "bin/python", "-P", script, result_path, log_path, str(_IMPORT_TIMEOUT_SECONDS)],
        input=json.dumps(statements).encode(),
        env=launcher.build_environment_variables(variables, str(environment), str(app.with_name(LIBRARIES_DIRECTORY))),
        cwd=empty_directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=False,
    )
    if process.returncode or not result_path.exists():
        module = log_path.read_text(encoding="utf-8").split()[-1]
        raise PackError(
            f"importing {module} to select its bytecode crashed, ran out of a resource or exceeded "
            f"{_IMPORT_TIMEOUT_SECONDS} s (exit code {process.returncode}). If the machine is overloaded, pack again. "
            f'If {module} cannot be imported here, load it with importlib.import_module("{module}"), '
            "which `pack` does not run"
        )
    return set(json.loads(result_path.read_bytes()))


def compile_sources(archive: Path, names: list[str], interpreter: str) -> dict[str, Path]:
    """Compile `names` with `interpreter`, and return the .pyc files by name.

    The sources come from `archive`, since the original files may have changed.
    """
    output_directory = archive.with_suffix(".compiled")

    def compile_batch(index: int) -> None:
        batch = json.dumps(sorted(names)[index::_COMPILER_COUNT]).encode()
        command = [interpreter, "-S", "-P", "-W", "ignore", "-c", _COMPILE_SCRIPT, str(output_directory), str(archive)]
        variables = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"} | _get_linker_variables()
        process = subprocess.run(command, input=batch, env=variables, stderr=subprocess.PIPE, check=False)
        if process.returncode:
            stderr = process.stderr.decode(errors="replace").strip()
            raise PackError(f"{interpreter} exited with code {process.returncode} while compiling bytecode:\n{stderr}")

    with ThreadPoolExecutor(_COMPILER_COUNT) as executor:
        list(executor.map(compile_batch, range(_COMPILER_COUNT)))
    return {path.relative_to(output_directory).as_posix(): path for path in output_directory.rglob("*.pyc")}


def _get_linker_variables() -> dict[str, str]:
    """Return the library path variables, which an interpreter may need to find libpython."""
    return {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
