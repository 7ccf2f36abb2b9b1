import atexit
import os
import pathlib
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import __main__


def define_file_edit_helpers():
    import marshal

    PROJECT_DIRECTORY = pathlib.Path(__main__.__file__).parent
    sys.path.append(str(PROJECT_DIRECTORY / "data/z/z"))
    import croniter  # noqa: F401
    import deep  # noqa: F401

    def edit_file(path):
        status = os.stat(path)
        with open(path, "r+") as file:
            file.write("VALUE=2#")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def overwrite_bytecode(module):
        with open(module.__spec__.cached, "r+b") as file:
            file.seek(16)
            file.write(marshal.dumps(compile("VALUE = 2", "", "exec")))


def collect_file_state(PROJECT_DIRECTORY, deep, croniter):
    result = [
        deep.VALUE,
        getattr(croniter, "VALUE", 1),
        os.listdir(PROJECT_DIRECTORY / "__pycache__"),
        (PROJECT_DIRECTORY.parent / "x").exists(),
    ]
    for directory in (PROJECT_DIRECTORY, pathlib.Path(croniter.__file__).parent):
        paths = [path for path in directory.rglob("*") if path.parent.name != "__pycache__"]
        result.append({str(path.relative_to(directory)): path.lstat().st_mode for path in paths})
    result.append(sorted(os.listdir(os.path.dirname(croniter.__path__[0]))))


def get_path_and_change_times(PROJECT_DIRECTORY, deep, croniter):
    result = [str(PROJECT_DIRECTORY), os.stat(deep.__file__).st_ctime_ns, os.stat(croniter.__file__).st_ctime_ns]


def kill_current_process():
    os.kill(os.getpid(), signal.SIGKILL)


def edit_project_module(edit_file, deep):
    edit_file(deep.__file__)


def change_file_modes(PROJECT_DIRECTORY, deep):
    os.chmod(deep.__file__, 0o700)
    os.chmod(PROJECT_DIRECTORY / "data/z", 0o500)


def replace_module_with_symlink(PROJECT_DIRECTORY, deep):
    os.unlink(deep.__file__)
    os.symlink(PROJECT_DIRECTORY / "app.py", deep.__file__)


def overwrite_bytecode_and_exit(overwrite_bytecode, deep):
    overwrite_bytecode(deep)
    os._exit(0)


def edit_module_at_exit(edit_file, deep):
    atexit.register(edit_file, deep.__file__)


def edit_module_in_finalizer(edit_file, deep):
    class FinalizingWriter:
        def __del__(self):
            edit_file(deep.__file__)

    __main__.writer = FinalizingWriter()


def insert_rows_and_edit_dependency(PROJECT_DIRECTORY, edit_file, croniter):
    with sqlite3.connect(PROJECT_DIRECTORY / "work.db") as database:
        database.executemany("insert into t values (?)", [["x" * 50]] * 2000)
    edit_file(croniter.__file__)


def count_rows_and_check_edit(PROJECT_DIRECTORY, croniter):
    row_count = sqlite3.connect(PROJECT_DIRECTORY / "work.db").execute("select count(*) from t").fetchone()[0]
    result = [row_count, pathlib.Path(croniter.__file__).read_text().startswith("VALUE=2#")]


def spawn_orphan_process(command, module_name):
    module_path = sys.modules[module_name].__file__
    # Resetting RLIMIT_LOCKS hides the orphan from the watchdog, which would otherwise terminate it.
    resource.setrlimit(10, (-1, -1))
    subprocess.run(["sh", "-c", command, module_path], start_new_session=True)


def start_daemon_thread():
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()


def assert_first_import():
    with open(os.path.dirname(__file__) + "/count", "a+") as file:
        file.write("x")
        assert file.tell() == 1


def import_jinja2_in_subprocess():
    subprocess.run([sys.executable, "-c", "import jinja2"])


def register_path_dag(bundle):
    from dagwire import Dag

    bundle.register(Dag("paths", description=__file__))
