"""Airflow's private names exist in each supported version, and only `dagwire.airflow.adapter` uses them."""

import ast
import json
import os
import re
import subprocess

import pytest

from harness.airflow import ROOT, get_host_bin
from tests.support.scripts import Scripts

SCRIPTS = Scripts(__file__)
VERSIONS = os.environ.get("AIRFLOW_VERSIONS", "3.1.8 3.4.1").split()
PACKAGE = ROOT / "src/dagwire/airflow"
ADAPTER_PATHS = sorted((PACKAGE / "adapter").glob("*.py"))
OTHER_PATHS = sorted(set(PACKAGE.rglob("*.py")) - set(ADAPTER_PATHS))
PRIVATE_MODULE = re.compile(r"airflow\.(sdk\.execution_time|(.*\.)?_(?!_))")
# Two names that the standard library documents, and the end of f"on_{event}_callback".
PUBLIC_UNDERSCORE_NAMES = {"_exit", "_replace", "_callback"}
COORDINATOR_MODULES = {"coordinator", "supervisor"}

RUNTIME = "airflow.sdk.execution_time"
# The first version in which the adapter uses the names, their owner, and the names. "operator" and "partial" are instances.
PRIVATE_NAMES = [
    ((3, 1), "operator", "_pre_execute_hook _post_execute_hook _BaseOperator__from_mapped"),
    ((3, 1), "partial", "_expand _expand_called"),
    ((3, 1), "airflow.sdk._shared.secrets_masker", "_secrets_masker"),
    ((3, 1), "airflow.sdk.bases.decorator", "_TaskDecorator"),
    ((3, 1), "airflow.sdk.bases.decorator._TaskDecorator", "_expand"),
    ((3, 1), "airflow.sdk.definitions.mappedoperator.MappedOperator", "_get_specified_expand_input"),
    ((3, 1), f"{RUNTIME}.comms", "CommsDecoder ErrorResponse ResendLoggingFD StartupDetails XComResult"),
    ((3, 1), f"{RUNTIME}.comms.CommsDecoder", "send socket"),
    ((3, 1), f"{RUNTIME}.context", "_set_variable _delete_variable _process_connection_result_conn"),
    ((3, 1), f"{RUNTIME}.lazy_sequence", "LazyXComSequence"),
    ((3, 1), f"{RUNTIME}.supervisor", "ensure_secrets_backend_loaded"),
    ((3, 1), f"{RUNTIME}.task_runner", "SUPERVISOR_COMMS _serialize_rendered_fields _xcom_push"),
    ((3, 1), f"{RUNTIME}.task_runner.RuntimeTaskInstance", "_ti_context_from_server"),
    ((3, 1), f"{RUNTIME}.xcom", "XCom"),
    ((3, 2), "airflow._shared.module_loading", "find_path_from_directory"),
    ((3, 2), "airflow.sdk.serde", "_convert _deserializers"),
    ((3, 3), f"{RUNTIME}.context", "AssetStateStoreAccessor NEVER_EXPIRE"),
    ((3, 4), "airflow.sdk._shared.module_loading.file_discovery", "find_path_from_directory"),
    ((3, 4), "airflow.sdk.api.datamodels._generated", "BundleInfo"),
    ((3, 4), "airflow.sdk.bases.xcom", "_is_legacy_xcom_backend"),
    ((3, 4), "airflow.sdk.coordinators._subprocess", "_set_close_on_exec_above_stderr"),
    ((3, 4), "airflow.sdk.coordinators.executable.coordinator", "_Bundle"),
    (
        (3, 4),
        "airflow.sdk.coordinators.executable.ExecutableCoordinator",
        "_is_native_dag_file _get_scan_roots _build_bundle_command _build_execute_task_command",
    ),
    ((3, 4), f"{RUNTIME}.bundles", "initialize_ti_bundle"),
    ((3, 4), f"{RUNTIME}.coordinator", "BaseCoordinator TaskLaunchError _warm_shutdown_signals"),
    ((3, 4), f"{RUNTIME}.schema", "get_schema_version_migrator"),
    (
        (3, 4),
        f"{RUNTIME}.supervisor",
        "SERVER_TERMINATED NeverRaised _fork_main _CHILD_EXEC_PRELUDE _task_process_uses_exec",
    ),
    (
        (3, 4),
        f"{RUNTIME}.supervisor.ActivitySubprocess",
        "_register_pipe_readers _on_child_started _monitor_subprocess _deserialize_request _handle_set_task_state_store",
    ),
    (
        (3, 4),
        f"{RUNTIME}.supervisor.ActivitySubprocess",
        "_open_sockets _process _exit_code _process_exit_monotonic _terminal_state _subprocess_schema_version",
    ),
    (
        (3, 4),
        f"{RUNTIME}.task_runner",
        "set_current_team_name get_hostname _clear_task_state_store_on_success _send_error_email_notification",
    ),
    ((3, 4), f"{RUNTIME}.xcom.XCom", "_load"),
]
# The serializer's location before Airflow 3.2.
LEGACY_REFERENCES = ["airflow.serialization.serde._convert", "airflow.serialization.serde._deserializers"]


def walk_nodes(paths):
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def find_underscore_names(nodes):
    """Return the underscore names in `nodes` that are attributes, imports from Airflow, or string constants."""
    names = set()
    for node in nodes:
        match node:
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                names.add(name)
            case ast.ImportFrom(module=module) if module.startswith("airflow"):
                names.update(alias.name for alias in node.names)
    return {name for name in names if re.fullmatch(r"_[A-Za-z]\w*[^_]", name)} - PUBLIC_UNDERSCORE_NAMES


def find_defined_names(nodes):
    """Return the names of the functions, variables and `self` attributes that `nodes` define."""
    names = set()
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                names.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                names.add(name)
    return names


def list_private_names():
    return {name for _, _, names in PRIVATE_NAMES for name in names.split() if name.startswith("_")}


@pytest.mark.parametrize("version", VERSIONS)
def test_private_names_exist(version, tmp_path):
    release = tuple(map(int, version.split(".")[:2]))
    references = [
        f"{owner}.{name}" for since, owner, names in PRIVATE_NAMES if since <= release for name in names.split()
    ]
    references += LEGACY_REFERENCES if release < (3, 2) else []
    modules = {path.stem for path in ADAPTER_PATHS} - (COORDINATOR_MODULES if release < (3, 4) else set())
    source = SCRIPTS.print_missing_names(references=references, adapter_modules=sorted(modules - {"__init__"}))
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    output = subprocess.check_output([get_host_bin(version) / "python", "-c", source], env=environment, text=True)
    assert json.loads(output.splitlines()[-1]) == []


def test_private_name_table_lists_every_underscore_name_in_the_adapter():
    assert find_underscore_names(walk_nodes(ADAPTER_PATHS)) - list_private_names() == set()


def test_other_modules_import_no_private_module():
    modules = set()
    for node in walk_nodes(OTHER_PATHS):
        match node:
            case ast.Import():
                modules.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                modules.update(f"{node.module}.{alias.name}" for alias in node.names)
            case ast.Constant(value=str(text)):
                modules.add(text)
    assert set(filter(PRIVATE_MODULE.match, modules)) == set()


def test_other_modules_use_only_underscore_names_that_they_define():
    nodes = walk_nodes(OTHER_PATHS)
    assert find_underscore_names(nodes) - find_defined_names(nodes) == set()


def test_other_modules_override_no_private_method():
    methods = {node.name for node in walk_nodes(OTHER_PATHS) if isinstance(node, ast.FunctionDef)}
    assert methods & list_private_names() == set()
