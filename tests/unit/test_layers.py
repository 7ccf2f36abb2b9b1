"""Tests of import layering, modules per directory and class name uniqueness."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from harness.airflow import ROOT

PACKAGE = ROOT / "src/dagwire"
MAX_MODULES_PER_DIRECTORY = 16
LAYERS = [
    {"errors", "optional_libraries", "limits", "settings", "bundle_format", "version"},
    {"connect", "protocol"},
    {"clock", "values"},
    {"authoring"},
    {"serialize"},
    {"runtime"},
    {"launcher"},
    {"host"},
    {"pack"},
    {"environments"},
    {"airflow"},
    {"local"},
    {"cli", "testing"},
    {"__init__", "__main__", "pytest_plugin"},
]
LAYER_INDEXES = {name: rank for rank, names in enumerate(LAYERS) for name in names}
# Packages that may import Airflow: the host's installation, or the one that a project imports for its hooks.
AIRFLOW_IMPORTERS = ("airflow/", "runtime/airflow_shim/")


def iterate_imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from [f"dagwire.{alias.name}" for alias in node.names] if node.module == "dagwire" else [node.module]


def test_no_module_imports_from_a_higher_layer_or_from_airflow():
    violations = set()
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE).as_posix()
        importer_layer = name.partition("/")[0].removesuffix(".py")
        for module in iterate_imports(ast.parse(path.read_text())):
            top_level_package, layer, *_ = *module.split("."), ""
            is_upward = (
                top_level_package == "dagwire" and layer and LAYER_INDEXES[layer] > LAYER_INDEXES[importer_layer]
            )
            imports_io_module = importer_layer == "protocol" and top_level_package in (
                "socket",
                "asyncio",
                "threading",
                "anyio",
            )
            if (
                is_upward
                or imports_io_module
                or (importer_layer == "airflow" and module.startswith("dagwire.pack"))  # only a build needs the packer
                or (top_level_package == "airflow" and not name.startswith(AIRFLOW_IMPORTERS))
            ):
                violations.add((name, module))
    assert violations == set()


def test_import_graph_has_no_cycle_including_local_and_type_only_imports():
    source = ROOT / "src"
    paths = {".".join(path.relative_to(source).with_suffix("").parts): path for path in source.rglob("*.py")}
    modules = {name.removesuffix(".__init__"): ast.parse(path.read_text()) for name, path in paths.items()}
    graph = {name: set() for name in modules}
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                submodules = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[name] |= {target if target in modules else node.module for target in submodules}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError, which names the modules
    assert order.index("dagwire.runtime.api.context") < order.index("dagwire.runtime.task.runner")


def test_no_directory_exceeds_the_module_limit():
    module_counts = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert {directory for directory, count in module_counts.items() if count > MAX_MODULES_PER_DIRECTORY} == set()


def test_class_names_are_unique():
    nodes = (node for path in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(path.read_text())))
    name_counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert {name for name, count in name_counts.items() if count > 1} == set()
