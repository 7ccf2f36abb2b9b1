"""`pack` chooses the modules that a fork server imports for each task."""

import sys

import pytest

from dagwire.host.preload_table import PreloadTable, TaskReference, encode_preload_table
from dagwire.pack.analysis.automatic_preload import PreloadAnalysis, TaskFunction
from dagwire.pack.analysis.probe import DependencyEffects
from dagwire.pack.analysis.source_facts import read_source_facts
from tests.integration.pack.conftest import write_tree

PACKAGES = {
    "numpy/__init__.py": "LEVEL = environ.get('ARRAY_DEBUG_LEVEL')",
    "pandas/__init__.py": "",
    "scipy/__init__.py": "",
    "scipy/stats.py": "",
    "untested.py": "",
}
NO_EFFECTS = DependencyEffects({}, has_import_hook=False)
TASK = TaskReference("dag", "task")


@pytest.fixture
def module_finder(tmp_path):
    """A function that returns the modules for a task that first imports pandas, in a project with `entry_lines`."""

    def find_modules(entry_lines, files=None, effects=NO_EFFECTS, packages=PACKAGES, body_lines=(0, -1)):
        sources = {"app.py": "\n".join(entry_lines), **(files or {})}
        project = write_tree(tmp_path / "project", sources)
        version = "{}.{}".format(*sys.version_info)
        facts = read_source_facts({name: str(project / name) for name in sources}, version, [])
        analysis = PreloadAnalysis(facts, "app.py", ["."], write_tree(tmp_path / "packages", packages))
        function = TaskFunction("app.py", *body_lines, ["pandas.DataFrame"])
        table = analysis.build_table([function], {"dag": {"task": 0}}, [], lambda: effects)
        return PreloadTable(table).find_modules(TASK)

    return find_modules


@pytest.mark.parametrize(
    ("entry_lines", "expected"),
    [
        ([], ("pandas",)),
        (["from scipy import stats", "import numpy"], ("scipy.stats", "numpy", "pandas")),
        (["x = 1", "import untested", "import numpy"], ("numpy", "pandas")),
        (["with open(__file__): import numpy"], ("numpy", "pandas")),
        (["if False: import numpy"], ("pandas",)),
        (["def load(): import numpy"], ("pandas",)),
        (["import duckdb"], ("pandas",)),
        (["import os", "os.environ['REPORT_TITLE'] = 'x'", "import numpy"], ("numpy", "pandas")),
    ],
)
def test_unconditional_imports_of_installed_tested_modules_are_preloaded(module_finder, entry_lines, expected):
    assert module_finder(entry_lines) == expected


def test_imports_are_followed_through_project_modules(module_finder):
    files = {"etl/__init__.py": "from . import frames", "etl/frames.py": "import numpy", "unused.py": "import scipy"}
    assert module_finder(["import etl"], files) == ("numpy", "pandas")


@pytest.mark.parametrize(
    "statement",
    [
        "os.environ['OMP_NUM_THREADS'] = '1'",
        "os.environ['ARRAY_DEBUG_LEVEL'] = '1'",
        "os.environ['PANDAS_' + name] = '1'",
        "os.environ[name] = '1'",
        "load_dotenv()",
        "sys.path.insert(0, 'vendor')",
        "sys.path[:0] = ['vendor']",
        "sys.path += ['vendor']",
        "sys.modules['pyarrow'] = None",
        "from sys import path as search_path; search_path.append('vendor')",
        "warnings.simplefilter('error')",
        "logging.config.dictConfig({})",
        "os.getcwd = str",
    ],
)
def test_hazard_leaves_only_the_imports_that_precede_all_other_code(module_finder, statement):
    assert module_finder(["import os, sys", "import scipy", statement, "import numpy"]) == ("scipy",)


def test_hazard_in_a_conditionally_imported_module_counts(module_finder):
    files = {"settings.py": "import sys; sys.path.append('vendor')"}
    assert module_finder(["if PRODUCTION: import settings"], files) == ()


def test_hazard_in_a_file_that_is_never_imported_is_ignored(module_finder):
    assert module_finder([], {"tools/debug.py": "import sys; sys.path.append('vendor')"}) == ("pandas",)


def test_hazard_in_a_task_function_is_ignored(module_finder):
    entry_lines = ["def run_task():", "    import pandas", "    warnings.simplefilter('error')"]
    assert module_finder(entry_lines, body_lines=(2, 3)) == ("pandas",)


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (DependencyEffects({"OMP_NUM_THREADS": "untested"}, has_import_hook=False), ()),
        (DependencyEffects({}, has_import_hook=True), ()),
        (DependencyEffects({"OPENBLAS_MAIN_FREE": "numpy"}, has_import_hook=False), ("numpy", "pandas")),
    ],
)
def test_effects_of_untested_dependencies_are_hazards(module_finder, effects, expected):
    assert module_finder(["import untested", "import numpy"], effects=effects) == expected


def test_installed_gevent_is_a_hazard(module_finder):
    assert module_finder(["import gevent.monkey", "import numpy"], packages=PACKAGES | {"gevent/monkey.py": ""}) == ()


@pytest.mark.parametrize("file", ["calendar.py", "untested/__init__.py"])
def test_project_that_shadows_a_module_preloads_nothing(module_finder, file):
    assert module_finder(["import numpy"], {file: ""}) == ()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (TaskReference("dag", "task_9999"), ("numpy", "scipy")),
        (TaskReference("dag", "task_0", "clean"), ("numpy",)),
        (TaskReference("other", "task_1", "clean"), ("numpy", "pandas")),
        (TaskReference("other", "task_1"), ("numpy",)),
    ],
)
def test_table_prefers_the_task_then_the_any_dag_handler_then_the_script(task, expected):
    modules_by_task = {("dag", f"task_{index}"): ("numpy", "scipy")[: index % 2 + 1] for index in range(10_000)}
    table = encode_preload_table(("numpy",), modules_by_task | {("*", "clean"): ("numpy", "pandas")})
    assert PreloadTable(table).find_modules(task) == expected
