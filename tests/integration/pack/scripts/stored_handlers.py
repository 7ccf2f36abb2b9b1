def serve_bundle():
    import os
    from datetime import datetime
    from pathlib import Path

    from dagwire import Bundle, TaskHandler, get_client

    if log := os.environ.get("IMPORT_LOG"):
        with open(log, "a") as file:
            file.write("x")
    source = os.environ.get("HANDLER_SOURCE", "fixed")
    if source == "variable":
        source = get_client().get_variable("handler_name")
    elif source.startswith("/"):
        source = Path(source).read_text() if Path(source).exists() else "absent"

    def compute_score(
        count: int = 3, model: str = str(Path(__file__).with_name("model")), since: str = str(datetime.now())
    ): ...

    TEMPLATE = "{{ ds }}"
    bundle = Bundle()
    bundle.register(TaskHandler("sales", source, compute_score), TaskHandler("*", "größe", compute_score))
    bundle.serve()


def track_import_inputs(project_directory, prefix):
    import runpy
    import sys

    from dagwire.runtime.ipc import transport
    from dagwire.runtime.parse.inputs import track_inputs

    transport.project_directory, sys.prefix = project_directory, prefix
    sys.path[0] = sys.prefix
    track_inputs("report")
    runpy.run_path(project_directory + "/app.py")


def access_untracked_files():
    open(__file__).read()  # noqa: SIM115
    open("/dev/null", "w")  # noqa: SIM115
    import logging  # noqa: F401
    import tempfile  # noqa: F401


def read_environment_variables(os):
    os.getenv("A")
    _ = "B" in os.environ
    os.environb.get(b"C")


def read_variables_in_library(os):
    read = os.getenv
    os.getenv("PATH")
    os.getenv("A")


def list_entry_points():
    import importlib.metadata

    importlib.metadata.entry_points(group="a")


def check_path_access(os):
    os.access("/etc/a", os.R_OK)
    os.path.islink("/etc/b")


def resolve_script_path():
    import pathlib

    pathlib.Path(__file__).resolve()


def search_missing_directory():
    import importlib.util
    import sys

    sys.path.append("/absent")
    importlib.util.find_spec("site_settings")


def read_host_name():
    import platform

    platform.node()


def run_subprocess():
    import subprocess

    subprocess.run("/bin/true")


def read_airflow_variable():
    import dagwire

    dagwire.get_client().get_variable("a", None)
