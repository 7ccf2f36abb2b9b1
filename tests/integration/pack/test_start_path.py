"""The modules that a task imports at startup. Each adds latency to every task, so a new one must be listed here."""

import ast
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from dagwire.pack.build import pack_entry_script
from tests.support.peer import build_startup, run_bundle
from tests.support.scripts import Scripts

pytestmark = pytest.mark.smoke

SCRIPTS = Scripts(__file__)
ENTRY = SCRIPTS.serve_bundle()
STARTUP_MODULES = """
authoring authoring.arguments authoring.config authoring.dag authoring.edge_resolution authoring.edges authoring.graph
authoring.handler authoring.kinds authoring.kinds.base authoring.kinds.function authoring.registry authoring.task
bundle_format clock errors limits optional_libraries protocol protocol.framing protocol.inline protocol.message
protocol.outcomes protocol.startup protocol.state_machine protocol.tracing runtime runtime.api runtime.api.backend_checks
runtime.api.bundle runtime.api.context runtime.api.context_var runtime.api.task_state runtime.bootstrap
runtime.bootstrap.bytecode_snapshot runtime.bootstrap.entry_script runtime.bootstrap.startup runtime.cache
runtime.cache.bytecode_index runtime.cache.image runtime.cache.integrity runtime.cache.lease_manager
runtime.cache.pool runtime.cache.procfs runtime.ipc runtime.ipc.channel runtime.ipc.dispatcher runtime.ipc.transport
runtime.ipc.trio_support runtime.log runtime.log.records runtime.log.sink runtime.log.stdlib_adapter
runtime.log.structlog_adapter runtime.log.writer runtime.process runtime.process.cancellation
runtime.process.descendants runtime.process.orphans runtime.process.session runtime.process.shutdown
runtime.process.libc runtime.process.signals runtime.process.threads runtime.task
runtime.task.isolation runtime.task.lookup runtime.task.outcome runtime.task.runner runtime.task.services settings
values values.conversion values.conversion.convert values.introspection values.introspection.annotations
values.introspection.signature values.masking values.wire_format version
"""
ARGUMENT_MODULES = """
protocol.data runtime.api.calls runtime.api.calls.lookup runtime.api.calls.xcoms runtime.task.arguments
values.encoding values.encoding.decode values.encoding.encode values.encoding.encoder values.encoding.size_limits
values.key_validation values.loaded_libraries
"""
SLOW_TO_IMPORT = {"json", "dataclasses", "pathlib", "urllib", "zipfile", "hashlib", "random"}


@pytest.mark.parametrize("task_id", ["t", "with_argument"])
def test_a_no_op_task_imports_only_the_listed_modules(tmp_path, task_id):
    (tmp_path / "app.py").write_text(ENTRY)
    pack_entry_script(tmp_path / "app.py", tmp_path / "app")
    run_bundle([str(tmp_path / "app")], build_startup())
    loaded_modules = run_bundle([str(tmp_path / "app")], build_startup(task_id)).stdout.split()
    expected_modules = STARTUP_MODULES if task_id == "t" else STARTUP_MODULES + ARGUMENT_MODULES
    packages = {name.partition(".")[0] for name in loaded_modules}
    assert {name.removeprefix("dagwire.") for name in loaded_modules if name.startswith("dagwire.")} == set(
        expected_modules.split()
    )
    baseline_output = subprocess.check_output([sys.executable, "-ISc", SCRIPTS.print_asyncio_modules()], text=True)
    added_packages = packages - set(baseline_output.split())
    assert added_packages - sys.stdlib_module_names <= {"dagwire", "msgspec"}
    assert not added_packages & SLOW_TO_IMPORT


INTERPRETER_STATE_ENTRY = SCRIPTS.report_interpreter_state()


def test_a_task_has_the_same_stdlib_modules_and_gc_settings_as_plain_python(tmp_path):
    (tmp_path / "app.py").write_text(INTERPRETER_STATE_ENTRY)
    pack_entry_script(tmp_path / "app.py", tmp_path / "app")
    baseline_output = subprocess.check_output([sys.executable, tmp_path / "app.py", "plain"], text=True)
    for _ in ("cold", "warm"):
        assert run_bundle([str(tmp_path / "app")], build_startup()).result == ast.literal_eval(baseline_output)


@pytest.mark.parametrize(
    ("library", "code"),
    [
        ("sniffio", SCRIPTS.define_anyio_handler()),
        (
            "gevent",
            SCRIPTS.define_gevent_handler(),
        ),
    ],
    ids=["sniffio", "gevent"],
)
def test_a_task_succeeds_with_libraries_that_introspect_or_patch_the_process(script, tmp_path, library, code):
    (tmp_path / "requirements.txt").write_text(library)
    pack_entry_script(Path(script(code)[-1]), tmp_path / "app")
    assert run_bundle([str(tmp_path / "app")], build_startup()).result == 1


def test_a_project_file_does_not_shadow_a_standard_module(run, tmp_path):
    for name in ("array", "asyncio", "concurrent", "copy", "linecache", "token", "traceback"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    transcript = run(SCRIPTS.define_failing_async_handler())
    assert transcript.get_record("KeyError: 'own'")["exception"]


def test_a_truncated_bytecode_snapshot_is_rewritten(tmp_path):
    (tmp_path / "app.py").write_text(ENTRY)
    pack_entry_script(tmp_path / "app.py", tmp_path / "app")
    run_task = partial(
        run_bundle, [str(tmp_path / "app")], build_startup(), env={"DAGWIRE_CACHE": str(tmp_path / "cache")}
    )
    run_task()
    run_task()
    (snapshot,) = (tmp_path / "cache").rglob("start.snapshot")
    for length in (0, 2, 100, -100):
        snapshot.write_bytes(truncated_bytes := snapshot.read_bytes()[:length])
        assert run_task().state == "success"
        assert snapshot.read_bytes() != truncated_bytes


def test_a_dag_that_a_packed_task_registers_is_validated(script, tmp_path):
    source = SCRIPTS.register_cyclic_dag()
    pack_entry_script(Path(script(source)[-1]), tmp_path / "app")
    assert run_bundle([str(tmp_path / "app")], build_startup()).get_record("a cycle: a -> b -> a")
