"""dagwire's private libraries, which never constrain the project's versions and are packed only if usable."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dagwire.host.bundle_metadata import read_bundle
from dagwire.optional_libraries import DISTRIBUTIONS
from dagwire.pack.dependencies.runtime_dependencies import get_requirement
from dagwire.pack.errors import PackError
from harness.airflow import ROOT
from tests.support.cli import run_cli, run_dag_as_json
from tests.support.packed import run_code
from tests.support.packing import HATCH_BUILD_SYSTEM, build_pyproject, list_archive_members, pack_project, run_uv
from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
OLDEST_PYTHON = "3.11"  # old releases have no wheels for later Pythons
ALL_LIBRARIES_ENTRY = SCRIPTS.serve_bundle_using_all_libraries()
RUN_ARGUMENTS = ["--logical-date", "2026-03-04", "--conf", '{"n": 2}', "--var", "note=[prod] nightly"]
EXPECTED_RESULT = ["2026-03-05", "March 4 2 [prod] nightly"]
CRON_ENTRY = SCRIPTS.define_cron_dag() + SCRIPTS.add_constant_task() + SCRIPTS.serve_dag()


def build_templated_entry(template):
    return SCRIPTS.define_cron_dag() + SCRIPTS.add_templated_task(template=template) + SCRIPTS.serve_dag()


def list_private_libraries(bundle):
    top_level_names = (name.partition("/")[0] for name in list_archive_members(bundle, "libraries"))
    return set(top_level_names) & DISTRIBUTIONS.keys()


@pytest.mark.parametrize(
    ("pins", "expected_libraries"),
    [
        ("", "croniter dateutil jinja2 jsonschema pendulum"),
        (
            "anyio==3.7.1 structlog==24.4.0 Jinja2==3.1.4 msgspec==0.20.0 jsonschema==4.23.0 pendulum==3.1.0 croniter==2.0.7",
            "",
        ),
        (
            "jsonschema==2.6.0 Jinja2==2.11.3 MarkupSafe==2.0.1 attrs==19.3.0 python-dateutil==2.5.3 croniter==0.3.37",
            "croniter dateutil jinja2 jsonschema pendulum",
        ),
    ],
)
def test_params_crons_and_templates_are_evaluated_with_any_pinned_versions(project_factory, pins, expected_libraries):
    constraints = f"[tool.uv]\nconstraint-dependencies = {pins.split()}"
    bundle = pack_project(
        project_factory(
            {"app.py": ALL_LIBRARIES_ENTRY, "pyproject.toml": build_pyproject(*pins.split(), extra_toml=constraints)}
        )
    )
    assert run_dag_as_json(bundle, *RUN_ARGUMENTS)[1]["read_row"]["return_value"] == EXPECTED_RESULT
    assert {f"{name}=={version}" for name, version in read_bundle(bundle).about["dependencies"].items()} >= set(
        pins.split()
    )
    assert list_private_libraries(bundle) == set(expected_libraries.split())


def test_a_private_library_is_not_importable_by_the_project(project_factory):
    code = SCRIPTS.inspect_importable_libraries()
    transcript = run_code(pack_project(project_factory({"requirements.txt": "jsonschema==2.6.0"})), code)
    assert transcript.result == ["1 is not of type 'string'", "2.6.0", None, ["jsonschema", "msgspec"]]


def test_adding_private_libraries_does_not_change_the_deps_part(project_factory):
    bundles = (pack_project(project_factory({"app.py": code})) for code in (CRON_ENTRY, ALL_LIBRARIES_ENTRY))
    parts_before, parts_after = (read_bundle(bundle).config["parts"] for bundle in bundles)
    assert parts_before["deps"][2] == parts_after["deps"][2]
    assert parts_before["libraries"][2] != parts_after["libraries"][2]


def test_the_libraries_part_does_not_depend_on_how_the_project_uses_them(project_factory):
    templated_entry = build_templated_entry("{{ ds }}")
    bundles = (pack_project(project_factory({"app.py": code})) for code in (CRON_ENTRY + "# {{", templated_entry))
    assert len({read_bundle(bundle).config["parts"]["libraries"][2] for bundle in bundles}) == 1


def test_private_libraries_load_after_the_script_clears_its_environment(project_factory):
    assert (
        run_dag_as_json(pack_project(project_factory({"app.py": SCRIPTS.clear_environment() + CRON_ENTRY})))[0]
        == "success"
    )


def test_a_cold_start_compiles_neither_private_libraries_nor_the_project(project_factory, cache_directory):
    audit_hook = SCRIPTS.print_compiled_files()
    code = build_templated_entry("{{ logical_date.year }}")
    bundle = pack_project(project_factory({"app.py": audit_hook + "import helper\n" + code, "helper.py": "VALUE = 1"}))
    transcript = run_bundle([str(bundle)], build_startup())
    assert transcript.state == "success"
    assert "compiled <template>" in transcript.stdout
    assert not re.findall(r"compiled .*/(?:helper|jinja2/\w+|pendulum/datetime)\.py", transcript.stdout)


@pytest.mark.parametrize("transport", ["tcp", "warm"])
def test_a_change_to_a_private_library_does_not_affect_later_tasks(minimal_bundle, cache_directory, transport):
    code = SCRIPTS.edit_private_library()
    assert [run_code(minimal_bundle, code, transport=transport).result for _ in range(2)] == [False, False]


def test_a_spawned_child_imports_a_private_library(project_factory):
    code = SCRIPTS.validate_param_in_spawned_child()
    helper = SCRIPTS.define_validation_helper()
    assert run_code(pack_project(project_factory({"helper.py": helper})), code).result == "1 is not of type 'string'"


def test_unused_libraries_are_omitted_and_a_dynamic_cron_is_validated_at_parse_time(project_factory):
    bundle = pack_project(
        project_factory(
            {"app.py": SCRIPTS.define_environment_cron_dag() + SCRIPTS.add_constant_task() + SCRIPTS.serve_dag()}
        )
    )
    assert list_private_libraries(bundle) == {"croniter", "dateutil"}
    assert run_dag_as_json(bundle)[0] == "success"
    assert "not a cron expression that ever fires" in run_cli("run", bundle, env={"CRON": "0 0 30 2 *"}).stderr


def test_an_omitted_library_error_reports_the_dependency_to_add(minimal_bundle):
    transcript = run_code(minimal_bundle, SCRIPTS.validate_param())
    assert "Add jsonschema to the project's dependencies" in transcript.failure


def test_dagwires_dependencies_can_be_imported_without_declaring_them(project_factory):
    bundle = pack_project(project_factory({"helper.py": SCRIPTS.define_structlog_helper()}))
    assert run_code(bundle, SCRIPTS.call_structlog_helper()).result == "structlog"


def test_a_msgspec_version_conflict_is_attributed_to_dagwire(project_factory):
    with pytest.raises(PackError, match=r"dagwire itself needs msgspec.*override-dependencies"):
        pack_project(project_factory({"requirements.txt": "msgspec==0.15.1"}), python=OLDEST_PYTHON)


def test_the_lowest_allowed_versions_pack_and_run(project_factory, tmp_path):
    run_uv("venv", "--python", OLDEST_PYTHON, "lowest", cwd=tmp_path)
    run_uv("pip", "install", "--python", "lowest/bin/python", "--resolution", "lowest-direct", "-e", ROOT, cwd=tmp_path)

    def run_command_in_lowest_venv(*arguments):
        process = subprocess.run(
            [tmp_path / "lowest/bin" / arguments[0], *arguments[1:]], cwd=directory, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    def get_minimum_pin(name):
        return str(get_requirement(name)).replace(">=", "==")

    pins = [get_minimum_pin(name) for name in ("msgspec", "structlog", "referencing", *DISTRIBUTIONS.values())]
    project_factory(
        {"pyproject.toml": build_pyproject(name="lib", extra_toml=HATCH_BUILD_SYSTEM), "lib.py": ""}, "w/lib"
    )
    sources = "[tool.uv.sources]\nlib = { workspace = true }"
    files = {
        "app.py": "import lib, structlog\n" + ALL_LIBRARIES_ENTRY,
        "pyproject.toml": build_pyproject("lib", *pins, extra_toml=sources),
    }
    directory = project_factory(files, "w/job")
    (tmp_path / "w/pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["job", "lib"]')
    assert run_command_in_lowest_venv("uv", "--version").startswith(get_minimum_pin("uv").replace("==", " "))
    run_command_in_lowest_venv("uv", "lock")
    run_command_in_lowest_venv("dagwire", "pack", "app.py", "-o", "out")
    assert list_private_libraries(directory / "out") == set()
    assert str(EXPECTED_RESULT).replace("'", '"') in run_command_in_lowest_venv(
        "dagwire", "run", "out", "--json", *RUN_ARGUMENTS
    )


def test_every_library_that_dagwire_imports_is_declared():
    table = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirement_lines = [
        *table["dependencies"],
        *(line for extra in table["optional-dependencies"].values() for line in extra),
    ]
    declared = {canonicalize_name(Requirement(line).name) for line in requirement_lines}
    imported = {*DISTRIBUTIONS, "referencing"}
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.update(
                    name.partition(".")[0]
                    for name in ([node.module] if hasattr(node, "module") else [alias.name for alias in node.names])
                )
    distributions_by_module = metadata.packages_distributions()
    third_party_modules = imported - sys.stdlib_module_names - {"dagwire", "annotationlib"}
    undeclared = {
        name
        for name in third_party_modules
        if not declared & set(map(canonicalize_name, distributions_by_module.get(name, [name])))
    }
    # These are imported only inside Airflow, or for a value, a path or an event loop that the user's code requests.
    assert undeclared <= {
        "airflow",
        "lazy_object_proxy",
        "pydantic",
        "attr",
        "numpy",
        "pandas",
        "polars",
        "pyarrow",
        "upath",
        "trio",
    }
