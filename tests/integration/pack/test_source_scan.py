"""Detection of a project's imports in one pass over its syntax trees."""

import sys

import pytest

from dagwire.pack.analysis.source_scan import SourceScan
from tests.integration.pack.conftest import write_tree
from tests.support.packed import run_code
from tests.support.packing import pack_project
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
CURRENT_VERSION = "{}.{}".format(*sys.version_info)


def scan_files(directory, names, target_version=CURRENT_VERSION):
    scan = SourceScan(sys.executable, target_version, [".", "src"])
    scan.add_files({name: directory / name for name in names})
    return scan


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.py": "import os; import pendulum"}, {"pendulum"}),
        ({"a.py": "try: import jinja2\nexcept ImportError: pass"}, {"jinja2"}),
        (
            {"a.py": "import os, \\\n anyio.abc as b\ndef import_tz(): from dateutil import tz"},
            {"anyio", "python-dateutil"},
        ),
        ({"a.py": "import importlib\nimportlib.import_module('croniter'); __import__('anyio')"}, {"croniter", "anyio"}),
        ({"a.py": '"""\nimport pendulum\n"""\nfrom . import jinja2\nfrom .anyio import x'}, set()),
        ({"a.py": "import pendulum, jinja2", "pendulum.py": "", "src/jinja2/__init__.py": ""}, set()),
        ({"a.py": "import pendulum, jinja2", "util/pendulum.py": "", "jinja2/filters.py": ""}, {"pendulum", "jinja2"}),
        ({"template.py": "import pendulum\n{% if x %}"}, set()),
    ],
)
def test_implicit_dependencies_are_found(tmp_path, files, expected):
    assert scan_files(write_tree(tmp_path, files), files).get_implicit_dependencies() == expected


@pytest.mark.parametrize(("encoding", "header"), [("utf-8-sig", ""), ("latin-1", "# coding: latin-1\n")])
def test_sources_are_decoded_as_python_decodes_them(tmp_path, encoding, header):
    (tmp_path / "été.py").write_text(f"{header}import pendulum as é\n", encoding=encoding, newline="\r\n")
    assert scan_files(tmp_path, ["été.py"]).get_implicit_dependencies() == {"pendulum"}


def test_libraries_are_detected_in_a_file_that_no_installed_python_can_parse(tmp_path):
    (tmp_path / "a.py").write_text("newkeyword import pendulum\nParam(1)")
    scan = scan_files(tmp_path, ["a.py"], target_version="3.99")
    assert scan.get_implicit_dependencies() == {"pendulum"}
    assert scan.get_runtime_libraries() == {"jsonschema"}


def test_a_packed_task_can_import_its_implicit_dependencies(project_factory):
    helper = SCRIPTS.import_libraries()
    code = SCRIPTS.get_imported_names()
    assert run_code(pack_project(project_factory({"helper.py": helper})), code).result == ["pendulum", "jinja2"]
