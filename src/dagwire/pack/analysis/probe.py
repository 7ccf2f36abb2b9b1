"""Discovery of a project's Dags and handlers, by importing the entry script as a worker would. No task body runs."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from msgspec import msgpack

from dagwire.launcher import launcher
from dagwire.pack.archive import list_files, read_change_times
from dagwire.pack.dependencies.relocation import copy_files
from dagwire.pack.errors import PackError
from dagwire.pack.files.selection import FileSelection
from dagwire.runtime.cache.pool import remove_directory
from dagwire.runtime.parse.inputs import REPORT_VARIABLE, read_inputs
from dagwire.values.comparison import find_difference

_IMPORT_TIME_LINE = re.compile(r"^import time: +(\d+|self \[us\]) \| +(\w+) \|( +)(.+)\n?", re.MULTILINE)
_BASELINE_PACKAGES = {"dagwire", "msgspec", *sys.stdlib_module_names}
_IMPORT_TIMEOUT_SECONDS = 180
_RESULT_FILE = "description.json"
# The directory of dagwire's private libraries, a sibling of the project's directory.
LIBRARIES_DIRECTORY = "libraries"
# Two hash seeds reveal a dependence on set order. Time zones 26 hours apart reveal a use of the current date.
_FIRST_IMPORT_VARIABLES = {"PYTHONHASHSEED": "1", "TZ": "<-12>12"}
# The second import has cached bytecode, so its import time report shows the cost to every task and parse.
_SECOND_IMPORT_VARIABLES = {"PYTHONHASHSEED": "2", "TZ": "<+14>-14", "PYTHONPROFILEIMPORTTIME": "1"}
# Runs a script, and records each variable that a dependency changes, with the dependency's name. A line with no name
# records an import hook. The hooks of six and setuptools serve only their own modules.
_AUDIT_SCRIPT = """
import os, runpy, sys
report = open(sys.argv.pop(1), "w", buffering=1)
def record_change(event, arguments):
    if event in ("os.putenv", "os.unsetenv"):
        frame, package = sys._getframe(), None
        while frame:
            name = frame.f_globals.get("__name__", "").partition(".")[0]
            if frame.f_code.co_filename.startswith(sys.prefix) and name not in ("dagwire", "__main__"):
                package = name
                if frame.f_code.co_name == "<module>":
                    break
            frame = frame.f_back
        if package:
            print(os.fsdecode(arguments[0]), package, sep="=", file=report)
sys.addaudithook(record_change)
del sys.argv[0]
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    for finder in sys.meta_path:
        parts = str(getattr(finder, "__module__", "")).split(".")
        if parts[0] not in {"dagwire", "_distutils_hack", *sys.stdlib_module_names} and parts[-1] != "six":
            print("=" + parts[0], file=report)
"""


# The descriptions of two imports that differ in hash seed and time zone.
Descriptions: TypeAlias = tuple[dict[str, Any], dict[str, Any]]


class ScriptError(PackError):
    """A failure of the entry script itself, as opposed to a timeout or a signal."""


class EntryScript(NamedTuple):
    """The bundle config, the directories and the environment variables with which the entry script is imported."""

    config: dict[str, Any]
    environment: Path
    app: Path
    extra_variables: Mapping[str, str]


class DependencyEffects(NamedTuple):
    """The changes that dependencies make to the process while the entry script is imported."""

    changed_variables: dict[str, str]
    """The name of each changed environment variable, with the package that changed it first."""
    has_import_hook: bool


def describe_project(script: EntryScript, root: Path, selection: FileSelection) -> dict[str, Any]:
    """Copy the files of `selection` to `script.app`, import the entry script twice, and return its description.

    Raises PackError if the script fails, or if a Dag differs between the two parses.
    """
    config, environment, app, extra_variables = script
    pristine_change_times = None

    def import_script(settings: Mapping[str, str], unset_names: Collection[str]) -> dict[str, Any]:
        nonlocal pristine_change_times
        if pristine_change_times is None or read_change_times(list_files(app)) != pristine_change_times:
            if app.exists():  # a parse must not see the files that the previous one wrote
                remove_directory(str(app))
            copy_files(selection.files, app)
            pristine_change_times = read_change_times(list_files(app))
        process = _run_entry_script(script, settings, unset_names=unset_names)
        result_path = app.with_name(_RESULT_FILE)
        description = json.loads(result_path.read_bytes()) if result_path.exists() else {"missing": {}}
        if process.returncode or "missing" in description:
            text = _IMPORT_TIME_LINE.sub("", process.stderr).strip().replace(str(app), str(root))
            text = text or f"it exited with code {process.returncode} before serve()"
            hint = _format_missing_hint(description.get("missing", {}), config["paths"], app, root, selection)
            error_type = ScriptError if process.returncode >= 0 else PackError
            raise error_type(f"{config['entry']} cannot be loaded:\n{text}{hint}")
        return dict(description, stderr=process.stderr)

    def describe_script(unset_names: Collection[str]) -> Descriptions:
        (report := app.with_name("inputs")).write_bytes(b"")
        description = import_script({**_FIRST_IMPORT_VARIABLES, REPORT_VARIABLE: str(report)}, unset_names)
        return description | {"inputs": read_inputs(str(report))}, import_script(_SECOND_IMPORT_VARIABLES, unset_names)

    first, second = describe_script(())
    for key in ("dags", "manifest"):
        if difference := _describe_difference(first[key], second[key]):
            raise PackError(
                f"the bundle differs from one parse to the next, at {difference}. Airflow would make a new Dag "
                "version each time. Replace values such as datetime.now(), random numbers or the order of a set "
                "with fixed ones, or compute them inside a task"
            )
    if not first["manifest"]["dags"]:
        raise PackError("the bundle is empty; pass its Dags and handlers to bundle.register() before serve()")
    sources = [name for name in selection.files if name.endswith(".py")]
    project_packages = {part.removesuffix(".py") for name in sources for part in name.split("/")}
    project_packages -= {path.stem for path in (environment / config["packages"]).iterdir()}
    variable_names = {*os.environ, *extra_variables, *_FIRST_IMPORT_VARIABLES}
    handlers_part = _build_handlers_part((first, second), describe_script, variable_names, app.parent)
    import_seconds = _sum_import_times(second["stderr"], project_packages)
    return first | {"import_seconds": import_seconds, "handlers_part": handlers_part}


def find_dependency_effects(script: EntryScript) -> DependencyEffects:
    """Import `script` again, and return the changes that its dependencies make."""
    report_path = script.app.with_name("variables")
    if _run_entry_script(script, {}, ["-c", _AUDIT_SCRIPT, str(report_path)]).returncode:
        raise PackError(f"{script.config['entry']} failed when it was loaded once more, to see which variables it sets")
    packages = dict(line.split("=", 1) for line in reversed(report_path.read_text().splitlines()))
    has_import_hook = packages.pop("", None) is not None
    return DependencyEffects(packages, has_import_hook)


def _run_entry_script(
    script: EntryScript, settings: Mapping[str, str], options: Sequence[str] = (), unset_names: Collection[str] = ()
) -> "subprocess.CompletedProcess[str]":
    config, environment, app, extra_variables = script
    result_path = app.with_name(_RESULT_FILE)
    result_path.unlink(missing_ok=True)
    argv = [config["entry"], "--airflow-metadata", f"--describe-to={result_path}"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    merged = {**inherited, **extra_variables, **settings}
    variables = {name: value for name, value in merged.items() if name not in unset_names}
    working_directory = app.with_name("cwd")  # a worker's cwd has none of the project's files either
    working_directory.mkdir(exist_ok=True)
    python, *arguments = launcher.build_command({**config, "build": ""}, str(environment), str(app), argv, {}, {})
    try:
        return subprocess.run(
            [python, *options, *arguments],
            env=launcher.build_environment_variables(
                variables, str(environment), str(app.with_name(LIBRARIES_DIRECTORY))
            ),
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=_IMPORT_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise PackError(
            f"{config['entry']} did not finish importing in {_IMPORT_TIMEOUT_SECONDS} s; move its work into tasks"
        ) from None


def _sum_import_times(stderr: str, project_packages: Container[str]) -> Counter[str]:
    """Return the import time of each package from the report in `stderr`.

    A dependency's time includes its imports, but that of one of `project_packages` does not.
    """
    seconds: Counter[str] = Counter()
    charged_depth = sys.maxsize
    # A module's line follows those of its imports, which are indented further.
    for self_time, cumulative_time, indent, module in reversed(_IMPORT_TIME_LINE.findall(stderr)):
        package = module.partition(".")[0]
        if len(indent) <= charged_depth and self_time.isdecimal():
            charged_depth = sys.maxsize if package in project_packages else len(indent)
            if package in project_packages or package not in _BASELINE_PACKAGES:
                seconds[package] += int(self_time if package in project_packages else cumulative_time) / 1e6  # type: ignore[assignment]
    return seconds


def _format_missing_hint(
    missing: dict[str, str], import_paths: list[str], app: Path, root: Path, selection: FileSelection
) -> str:
    """Explain why the `missing` module or file is not in the bundle, if the project has it."""
    names = [os.path.relpath(app / missing["file"], app)] if "file" in missing else []
    if module := missing.get("module", "").replace(".", "/"):
        names = [os.path.normpath(f"{path}/{module}{suffix}") for path in import_paths for suffix in (".py", "")]
    for name in names:
        if name.startswith("..") or not os.path.exists(root / name):
            continue
        if not (app / name).exists():
            reason = " as a secret" if name in selection.secrets else ""
            return f'\n{name} was left out{reason}. To pack it, add include = ["{name}"] under [tool.dagwire].'
        if not module:
            return "\nThe working directory is the worker's, so open the project's files relative to __file__."
    return "\nA bundle holds only the project's own files and the dependencies that it declares." if module else ""


def _describe_difference(first: Any, second: Any) -> str | None:
    """Return the path and values of the first difference between two JSON values, or None if they are equal."""
    if first == second:
        return None
    labels: list[str] = []
    for step in reversed(find_difference(first, second) or []):
        if isinstance(first, dict):
            first, second = first.get(step), second.get(step)
        elif len(first) == len(second):
            first, second = first[step], second[step]
        else:
            break
        if step not in ("__var", "dag"):
            is_task = labels[-1:] == ["tasks"] and isinstance(step, int) and isinstance(first, dict)
            labels.append(first["__var"]["task_id"] if is_task else str(step))
    return f"{' > '.join(labels)}: {first!r:.80}, then {second!r:.80}"


def _build_handlers_part(
    descriptions: Descriptions,
    describe_script: Callable[[Collection[str]], Descriptions],
    variable_names: Collection[str],
    temporary_directory: Path,
) -> bytes:
    """Return the bundle's `handlers` part: the response to a parse and its validity condition, or else no bytes.

    The stored response comes from an import in which every environment variable that it reads is unset, so the part
    contains no value of this machine's `variable_names`. `describe_script` imports the script again with the named
    variables unset.
    """
    unset_names: set[str] = set()
    while names := descriptions[0]["inputs"].variables.intersection(variable_names) - unset_names:
        unset_names |= names
        try:
            descriptions = describe_script(unset_names)
        except ScriptError:  # the script requires one of them
            return b""
    first, second = descriptions
    inputs = first["inputs"]
    if inputs.is_volatile or inputs.iterates_environment or inputs.paths or first["handlers"] is None:
        return b""
    temporary_path_text = json.dumps(str(temporary_directory))[1:-1]
    _drop_unstable_defaults(first["handlers"], second["handlers"], temporary_path_text)
    text = json.dumps(first["handlers"])
    if text != json.dumps(second["handlers"]) or temporary_path_text in text:
        return b""
    encoded = {
        form: {dag_id: msgpack.encode(declarations).hex() for dag_id, declarations in handlers.items()}
        for form, handlers in first["handlers"].items()
    }
    part = {"unset_variables": sorted(inputs.variables), "has_dags": bool(first["dags"]), **encoded}
    return json.dumps(part).encode()


def _drop_unstable_defaults(first: Any, second: Any, temporary_path_text: str) -> None:
    """Remove each parameter's `default` that differs between imports, such as a time or a path under `__file__`."""
    if isinstance(first, dict) and isinstance(second, dict):
        if "exact_name" in first and "default" in first and "default" in second:
            text = json.dumps(first["default"])
            if text != json.dumps(second["default"]) or temporary_path_text in text:
                del first["default"], second["default"]
        first, second = list(first.values()), list(second.values())
    if isinstance(first, list) and isinstance(second, list):
        for pair in zip(first, second, strict=False):
            _drop_unstable_defaults(*pair, temporary_path_text)
